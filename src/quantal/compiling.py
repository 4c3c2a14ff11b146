"""How code runs: as one compiled program, or as NumPy between the calls of several."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from quantal import cache
from quantal.jax_internals import is_tracing, varying_axes
from quantal.parameters import Domain, field
from quantal.user_code import discard_stale_programs, find_user_code

# With fewer numbers than this, LLVM's optimisations take far longer than they save.
_SMALL_INPUT = 20_000
# On arrays as small as ours, YNNPACK's kernels are twice as slow as XLA's own, and more numerous.
_LARGE = {"xla_cpu_experimental_ynn_fusion_type": ""}
# LLVM leaves AVX-512 unused unless asked. A processor without it is not affected.
BATCHED = _LARGE | {"xla_cpu_prefer_vector_width": 512}
# Threads cost more than they save on small arrays, and so does optimising code that runs once.
_SMALL = _LARGE | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
OPTIONS = {
    "default": None,
    "large": BATCHED | {"xla_backend_optimization_level": 2},
    "repeated": _SMALL | {"xla_backend_optimization_level": 1},
    "once": _SMALL | {"xla_backend_optimization_level": 0},
}
_NUMERIC = (jax.Array, np.ndarray, np.generic, float)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Static:
    value: Any


def freeze(tree: PyTree) -> PyTree:
    """`tree` with its functions, strings and Python integers hidden from JAX."""
    if all(isinstance(leaf, _NUMERIC) for leaf in jax.tree.leaves(tree)):
        return tree
    return jax.tree.map(lambda leaf: leaf if isinstance(leaf, _NUMERIC) else _Static(leaf), tree)


def thaw(tree: PyTree) -> PyTree:
    """Undo `freeze`."""
    return jax.tree.map(
        lambda leaf: leaf.value if isinstance(leaf, _Static) else leaf,
        tree,
        is_leaf=lambda node: isinstance(node, _Static),
    )


class _Closed(eqx.Module):
    jaxpr: Any = eqx.field(static=True)
    captured: list = field(Domain(kind="unchecked"))

    def __call__(self, *args: PyTree) -> Any:
        return jax.core.eval_jaxpr(self.jaxpr, self.captured, *jax.tree.leaves(args))[0]


def close(fn: Callable, *example: PyTree) -> Callable:
    """`fn`, which returns one array, as a pytree whose leaves are the values that it captured."""
    traced = jax.make_jaxpr(fn)(*example)
    return _Closed(traced.jaxpr, [jnp.asarray(value) for value in traced.consts])


def varying_like(tree: PyTree, others: PyTree) -> PyTree:
    """`tree`, marked to differ across devices if `others` do, as a loop's first state must be."""
    axes = varying_axes((tree, others))
    if not axes:
        return tree
    return jax.tree.map(
        lambda a: jax.lax.pcast(a, tuple(axes - varying_axes(a)), to="varying"), tree
    )


def _explicit_mesh(tree: PyTree) -> Any:
    """The mesh of traced inputs whose sharding is part of their type, as with `jax.make_mesh`."""
    traced = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.core.Tracer))
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in traced)
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)


def compiled(fn: Callable) -> Callable:
    """`jax.jit` for functions of any pytrees, whose programs the cache can keep.

    On a CPU, a direct call is compiled for its use: whether it is `repeated` many times, and
    whether it is `large`, which by default its inputs decide. JAX takes such options on the
    outermost `jit` only.
    """

    def flat(form: tuple, *numbers: Any) -> PyTree:
        given, (structure, statics) = iter(numbers), form
        leaves = [next(given) if each is None else each for each in statics]
        return freeze(fn(*jax.tree.unflatten(structure, leaves)))

    flat.__name__ = fn.__name__

    @functools.cache
    def jitted(use: str) -> Any:
        return jax.jit(flat, static_argnums=0, compiler_options=OPTIONS[use])

    @functools.wraps(fn)
    def call(*args: PyTree, repeated: bool = False, large: bool | None = None) -> PyTree:
        leaves, structure = jax.tree.flatten(args)
        numbers = [leaf for leaf in leaves if isinstance(leaf, _NUMERIC)]
        form = structure, tuple(None if isinstance(a, _NUMERIC) else a for a in leaves)
        if not (user_code := find_user_code(*form)):
            return dispatch(form, numbers, repeated, large)
        with discard_stale_programs(user_code):
            return dispatch(form, numbers, repeated, large)

    def dispatch(form: tuple, numbers: list, repeated: bool, large: bool | None) -> PyTree:
        if is_tracing():
            staged = functools.partial(jitted("default"), form)
            if (mesh := _explicit_mesh(numbers)) is None:
                return staged(*numbers)
            # JAX cannot infer the layout of every operation in a `vmap`, so leave it to XLA.
            with jax.sharding.use_abstract_mesh(mesh):
                return jax.sharding.auto_axes(staged, out_sharding=jax.P())(*numbers)
        large = is_large(numbers) if large is None else large
        use = "large" if large else "repeated" if repeated else "once"
        use = use if jax.default_backend() == "cpu" else "default"
        if not cache.is_on() or jax.config.jax_disable_jit:
            return jitted(use)(form, *numbers)
        key = form, tuple(map(_type_of, numbers)), use, jax.config.jax_enable_x64
        program = cache.kept(
            (fn.__module__, fn.__qualname__, key),
            lambda: jitted(use).lower(form, *numbers).compile(),
        )
        return program(*numbers)

    return call


def _type_of(number: Any) -> tuple:
    if type(number) is float:
        return (), "float", True
    return number.shape, number.dtype.str, getattr(number, "weak_type", False)


def is_large(tree: PyTree) -> bool:
    return sum(map(np.size, jax.tree.leaves(tree))) > _SMALL_INPUT


def optimised(fn: Callable) -> Callable:
    """For functions that users and searches call again and again."""
    return functools.partial(compiled(fn), repeated=True)


def on_host(fn: Callable) -> Callable:
    """For a function written in `xp`. Under a transformation it is compiled as one program."""
    staged = compiled(fn)

    @functools.wraps(fn)
    def call(*args: PyTree) -> PyTree:
        if is_tracing():
            return staged(*args)
        with np.errstate(all="ignore"):
            return fn(*args)

    return call
