"""What `jax_internals` assumes of JAX."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

import quantal as q
from quantal import jax_internals


def test_every_transformation_counts_as_tracing():
    seen = []

    def note(x):
        seen.append(jax_internals.is_tracing())
        return x.sum()

    for transform in (lambda fn: fn, jax.jit, jax.vmap, jax.grad):
        transform(note)(jnp.ones(2))
    assert seen == [False, True, True, True]


def test_a_batched_primitive_sees_the_whole_nest():
    seen = []

    def run(a, b, *, batch, **_):
        seen.append((batch, a.shape, b.shape))
        return [a + b]

    add = jax_internals.batched_primitive("add_for_a_test", run)

    def total(a, b):
        return add(a, b, shapes=(jax.ShapeDtypeStruct((), a.dtype),))[0]

    outer = jax.jit(jax.vmap(jax.vmap(total, (None, 0)), (0, None)))
    assert_allclose(outer(np.arange(2.0), np.arange(3.0)), [[0, 1, 2], [1, 2, 3]])
    assert seen == [((2, 3), (2, 1), (1, 3))]


def test_an_equation_can_be_applied_again():
    (equation,) = jax.make_jaxpr(lambda x: x**3)(1.0).eqns
    assert jax_internals.apply_equation(equation, 2.0) == 8


def test_one_kernel_may_hold_a_library_call():
    def squared_twice(matrix):
        return jax.lax.fori_loop(0, 2, lambda _, a: jnp.linalg.inv(a * a), matrix)

    program = jax.jit(jax_internals.as_one_kernel(squared_twice))
    assert_allclose(program(2 * np.eye(2)), 16 * np.eye(2))
    assert "xla_cpu_small_call" in program.lower(np.eye(2)).as_text()


def test_a_loop_declares_its_calls_to_lapack_typed():
    game = q.SymmetricGame(np.eye(20))
    traced = jax.jit(q.solve).trace(game, q.Logit(1.0))
    calls = re.findall("@lapack_.*", traced.lower(lowering_platforms=("cpu",)).as_text())
    assert calls
    assert all("api_version = 4" in call for call in calls)


def test_a_program_survives_being_stored():
    program = jax.jit(jnp.linalg.inv).lower(np.eye(2)).compile()
    dumped = jax_internals.dump_program(program)
    assert_allclose(jax_internals.load_program(dumped)(2 * np.eye(2)), np.eye(2) / 2)
    if jax.default_backend() == "cpu":
        assert b"lapack_" in dumped[0]
        assert re.search(rb"\+(sse2|neon)", jax_internals.machine())


def test_no_other_file_reaches_into_jax():
    for file in Path(jax_internals.__file__).parent.rglob("*.py"):
        if file.name != "jax_internals.py":
            assert not re.search(r"jax\._src|jax\.interpreters|from jaxlib", file.read_text()), file
