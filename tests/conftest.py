import gc
import os
from pathlib import Path

# Tests spend their time compiling, and never time anything.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_experimental_ynn_fusion_type="
)

# Tracing makes millions of lasting objects, which collections would scan in vain.
gc.set_threshold(1_000_000)

import jax
import pytest

import quantal  # turns on 64-bit mode before any test makes an array

quantal.compiling.OPTIONS["repeated"] = quantal.compiling.OPTIONS["once"]

SHARED = Path(__file__).resolve().parents[2] / "shared"

jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(autouse=True, scope="session")
def programs_of_this_run(tmp_path_factory):
    """Workers and their subprocesses share compiled programs, and leave the user's cache alone.

    Runs with the same `QUANTAL_TEST_CACHE` directory share their programs too.
    """
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", os.environ.get("QUANTAL_TEST_CACHE", str(folder)))
        quantal.keep_compiled_code()
        yield


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the shared folder of data and reference values is not beside the checkout")
    return SHARED


@pytest.fixture(autouse=True, scope="module")
def release_compiled_code():
    """Compiled functions pile up memory maps until the process runs out."""
    yield
    jax.clear_caches()


@pytest.fixture
def compilations():
    """A list that grows by one whenever XLA compiles."""
    seen, listening = [], True

    def listen(event, *_, **__):
        if listening and event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    listening = False
