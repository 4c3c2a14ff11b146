"""Timing helpers. Import this before JAX, so that `one_core` can take effect."""

import os
import subprocess
import sys
import time
from pathlib import Path

ROOT, RELEASE = Path(__file__).resolve().parents[1], "138b1e3"
# Gambit's quicker settings.
FASTER = {"first_step": 0.3, "max_accel": 2}

sys.path.append(str(ROOT / "tests"))


def one_core():
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}


def unpack_release(folder):
    """The source of release 0.1, which git unpacks into `folder`."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return Path(folder, "src")


def seconds(fn, *args):
    import jax

    start = time.perf_counter()
    jax.block_until_ready(fn(*args))
    return time.perf_counter() - start


def cold_and_warm(fn, *args, repeats=5):
    """The first call's time, compilation included, and the best of the next few."""
    return seconds(fn, *args), min(seconds(fn, *args) for _ in range(repeats))


def each(fn, items, repeats=2):
    """The mean time for one item, in the best of a few rounds."""
    return min(seconds(lambda: [fn(item) for item in items]) for _ in range(repeats)) / len(items)


def process(*arguments, cores=None):
    """Wall time, peak memory in MB and output of a new Python process."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=cores and (lambda: os.sched_setaffinity(0, cores)),
    ) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - start, usage.ru_maxrss / 1024, output.strip()


def show(*cells):
    print(
        "| "
        + " | ".join(
            f"{c:.3g}"
            if isinstance(c, float) and c < 1000
            else f"{c:,.0f}"
            if isinstance(c, float)
            else str(c)
            for c in cells
        )
        + " |",
        flush=True,
    )


def run_sections(sections):
    """Run the sections named on the command line, or all of them."""
    for section in sections:
        if section.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            print(f"\n## {section.__name__}\n", flush=True)
            section()
