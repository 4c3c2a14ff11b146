"""Stored programs give the same answers, and a bad one is compiled afresh. These run optimised."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import sys, jax, numpy as np, quantal as q
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: compiled.append(event.endswith("backend_compile_duration"))
)
q.keep_compiled_code()
{change}
# So many strategies take LAPACK, which a loaded program must find.
game = q.SymmetricGame(np.random.default_rng(0).random((14, 14)))
print(round(q.solve(game, response).probs.tolist()[0], 12), sum(compiled))
"""
LOGIT = "response = q.Logit(5.0)"


def run(folder, change=LOGIT, **more):
    kept = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    environment = kept | {"XDG_CACHE_HOME": str(folder)} | more
    command = [sys.executable, "-c", SCRIPT.format(change=change)]
    done = subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
    share, compiled = done.stdout.split()
    return float(share), int(compiled)


def test_a_damaged_or_foreign_entry_is_never_used(tmp_path):
    share, compiled = run(tmp_path)
    (entry,) = tmp_path.glob("quantal/*")
    assert compiled == 1
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:])
    assert run(tmp_path) == (share, 1) and run(tmp_path) == (share, 0)
    elsewhere = f"q.jax_internals.machine = lambda: b'another processor'\n{LOGIT}"
    assert run(tmp_path, elsewhere) == (share, 1)


def test_code_of_the_users_own_is_never_stale(tmp_path):
    own = "def response(payoffs): return jax.nn.softmax({} * payoffs)"
    assert run(tmp_path, own.format(0))[0] == pytest.approx(1 / 14)
    assert run(tmp_path, own.format(5))[0] != pytest.approx(1 / 14)


@pytest.mark.slow
def test_beside_the_cache_of_jax_itself(tmp_path):
    both = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    share, _ = run(tmp_path, f"q.cache._folder = None\n{LOGIT}", **both)
    assert run(tmp_path, **both)[0] == run(tmp_path, **both)[0] == share


def test_nothing_is_loaded_that_another_user_could_have_written(tmp_path):
    directory = tmp_path / "programs"
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(directory),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    share, _ = run(tmp_path, **settings)
    (entry,) = directory.glob("*.program")
    entry.chmod(0o666)
    assert run(tmp_path, **settings) == (share, 1)
    assert entry.stat().st_mode & 0o777 == 0o600

    directory.chmod(0o777)
    report_reads = "sys.addaudithook(lambda event, args: event == 'open' and reads.append(args[0]))"
    check_reads = f"assert not [path for path in reads if {str(directory)!r} in str(path)]"
    solve = "jax.jit(q.solve)(q.SymmetricGame(np.eye(2)), response); compiled.clear()"
    script = "\n".join(["reads = []", report_reads, LOGIT, solve, check_reads])
    assert run(tmp_path, script, **settings) == (share, 1)
    assert len(list(tmp_path.glob("quantal/*.program"))) == 1
