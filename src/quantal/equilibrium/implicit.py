"""Derivatives of values that a search found, from the equations that define them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Bool, Float, PyTree

Vector = Float[Array, " n"]


def root(equations: Callable[[Vector], Vector], found: Vector, inverse: Any) -> Vector:
    """`found`, which solves `equations`, made differentiable to any order in what they close over.

    `inverse` is the inverse of their Jacobian there, or two factors of that less the identity.
    """
    if found.size == 0:
        return found

    factors = inverse if isinstance(inverse, tuple) else (inverse,)

    def times(matrices: Any, _: Any, vector: Vector) -> Vector:
        product = functools.reduce(lambda x, matrix: (matrix * x[None]).sum(1), matrices, vector)
        return product + vector if isinstance(inverse, tuple) else product

    def solve_linear(jacobian: Callable, vector: Vector) -> Vector:
        orders = factors[::-1], [each.T for each in factors]
        solvers = (functools.partial(times, each) for each in orders)
        return lax.custom_linear_solve(jacobian, vector, *solvers)

    return lax.custom_root(equations, found, lambda _, known: known, solve_linear)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def defined_by(
    definition: Callable, inputs: PyTree, found: PyTree, values: PyTree, ok: Bool[Array, ""] | None
) -> PyTree:
    """`values`, with the derivatives of `definition(inputs, found)` by `inputs`.

    The definition only runs when a derivative is asked for. Where `ok` is false the derivative
    is NaN, unless the lane is masked out, and then it is exactly zero.
    """
    return values


@functools.partial(defined_by.defjvp, symbolic_zeros=True)
def _defined_by_jvp(definition: Callable, primals: tuple, tangents: tuple) -> tuple:
    inputs, found, _, ok = primals
    leaves, structure = jax.tree.flatten(inputs)
    moving = {
        index: tangent
        for index, tangent in enumerate(jax.tree.leaves(tangents[0]))
        if not isinstance(tangent, SymbolicZero)
    }
    points = {index: leaves[index] for index in moving}

    def defined(changed: dict[int, Array]) -> PyTree:
        current = [changed.get(index, leaf) for index, leaf in enumerate(leaves)]
        return definition(jax.tree.unflatten(structure, current), found)

    if ok is None:
        return jax.jvp(defined, (points,), (moving,))

    def gated(changed: dict[int, Array]) -> PyTree:
        # Selects on both sides keep a failed lane's NaNs away from shared parameters.
        changed = {i: jnp.where(ok, a, lax.stop_gradient(a)) for i, a in changed.items()}
        return jax.tree.map(lambda a: jnp.where(ok, a, 0), defined(changed))

    _, changes = jax.jvp(gated, (points,), (moving,))
    spoilt = sum(a.sum() for a in _nan_unless_zero(ok, list(moving.values())))
    spread = jax.tree.map(
        lambda a: jnp.broadcast_to(jnp.asarray(spoilt, a.dtype), a.shape), changes
    )
    return defined_by(definition, *primals), jax.tree.map(
        jnp.add, changes, _nan_unless_zero(ok, spread)
    )


def _nan_unless_zero(ok: Bool[Array, ""], tangents: PyTree) -> PyTree:
    """NaN for each nonzero entry of a failed lane and 0 elsewhere, in reverse mode as well."""

    def spoil(_: Any, array: Array) -> Array:
        return jnp.where(ok | (array == 0), jnp.zeros_like(array), jnp.nan)

    # This is the one public way to give JAX a function with a transpose of one's own choosing.
    return jax.tree.map(
        lambda a: lax.custom_linear_solve(lambda x: x, a, spoil, symmetric=True), tangents
    )
