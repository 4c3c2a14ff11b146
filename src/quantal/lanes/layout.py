"""A `vmap` that keeps the lane axis last in every intermediate value.

XLA vectorises along the last axis. `jax.vmap` moves the lane axis to the front at the first
broadcast, which leaves an inner loop of two or three strategies. This module evaluates the
function's jaxpr instead, one operation at a time, and hands to `jax.vmap` whatever it has no
rule for. Nothing here is differentiated, so custom derivative rules are skipped.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn, Literal
from jaxtyping import Array, PyTree

from quantal.arrays import SHORT_SUM
from quantal.jax_internals import apply_equation

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
_COMBINERS = {
    "reduce_sum": lax.add,
    "reduce_prod": lax.mul,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}
# Operations that address axes by number or not at all, and so ignore one more at the end.
_AXIS_BLIND = {
    *("unstack", "split", "squeeze", "rev", "optimization_barrier"),
    *_COMBINERS,
}
_ELEMENTWISE = {
    *("add", "add_any", "sub", "mul", "div", "neg", "abs", "sign", "max", "min", "pow", "square"),
    *("integer_pow", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "logistic", "is_finite"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor", "not", "select_n", "clamp"),
    *("convert_element_type", "stop_gradient"),
}


class _Value(NamedTuple):
    array: Any
    has_lanes: bool
    factors: tuple = ()
    """If it is a product. XLA would store all of that for a sum that takes it slice by slice."""


def map_lanes_last(fn: Callable, width: int, args: PyTree, has_lanes: PyTree) -> PyTree:
    """`fn(*args)` for `width` lanes, which run along the last axis of the marked leaves."""
    leaves, structure = jax.tree.flatten(args)
    values = [_Value(*pair) for pair in zip(leaves, jax.tree.leaves(has_lanes), strict=True)]
    one_lane = [
        jax.ShapeDtypeStruct(array.shape[:-1] if mapped else array.shape, array.dtype)
        for array, mapped, _ in values
    ]
    traced, shapes = jax.make_jaxpr(fn, return_shape=True)(*jax.tree.unflatten(structure, one_lane))
    results = [_spread(value, width) for value in _evaluate(traced, values, width)]
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _evaluate(traced: Any, args: Sequence[_Value], width: int) -> list[_Value]:
    jaxpr = traced.jaxpr
    known = dict(zip(jaxpr.invars, args, strict=True))
    known.update(zip(jaxpr.constvars, (_Value(c, False) for c in traced.consts), strict=True))

    def read(atom: Any) -> _Value:
        return _Value(atom.val, False) if isinstance(atom, Literal) else known[atom]

    for eqn in jaxpr.eqns:
        inputs = [read(atom) for atom in eqn.invars]
        if eqn.primitive.name in _CALLS:
            outputs = _evaluate(eqn.params[_CALLS[eqn.primitive.name]], inputs, width)
        else:
            mapped = any(value.has_lanes for value in inputs)
            result = (
                _apply(eqn, inputs, width)
                if mapped
                else apply_equation(eqn, *(v.array for v in inputs))
            )
            results = result if eqn.primitive.multiple_results else [result]
            factors = tuple(inputs) if mapped and eqn.primitive.name == "mul" else ()
            outputs = [_Value(array, mapped, factors) for array in results]
        known.update(zip(eqn.outvars, outputs, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _spread(value: _Value, width: int) -> Array:
    if value.has_lanes:
        return value.array
    shape = jnp.shape(value.array)
    return lax.broadcast_in_dim(value.array, (*shape, width), range(len(shape)))


def _expand(array: Array, shape: Sequence[int], axes: Sequence[int]) -> Array:
    """Broadcast to `shape`, with the array's own axes placed at `axes` and its lanes last."""
    return lax.broadcast_in_dim(array, (*shape, array.shape[-1]), (*axes, len(shape)))


def _apply(eqn: JaxprEqn, inputs: list[_Value], width: int) -> Any:
    name, params, first = eqn.primitive.name, eqn.params, inputs[0].array
    shape = getattr(eqn.outvars[0].aval, "shape", ())
    if name in _ELEMENTWISE:
        arrays = [_spread(value, width) for value in inputs]
        return apply_equation(eqn, *(_expand(a, shape, range(a.ndim - 1)) for a in arrays))
    if name == "broadcast_in_dim":
        return _expand(first, shape, params["broadcast_dimensions"])
    if name == "reshape" and params["dimensions"] is None:
        return first.reshape(*shape, width)
    if name == "slice":
        strides = params["strides"] and (*params["strides"], 1)
        starts, limits = params["start_indices"], params["limit_indices"]
        return lax.slice(first, (*starts, 0), (*limits, width), strides)
    if name == "transpose":
        return lax.transpose(first, (*params["permutation"], len(shape)))
    if name in _COMBINERS and 0 < first.size <= SHORT_SUM * width * math.prod(shape):
        factors = [_spread(value, width) for value in inputs[0].factors or inputs]
        whole = [_expand(a, first.shape[:-1], range(a.ndim - 1)) for a in factors]
        slices = zip(*(_terms(each, params["axes"]) for each in whole), strict=True)
        return functools.reduce(_COMBINERS[name], (functools.reduce(lax.mul, t) for t in slices))
    if name == "pad" and not inputs[1].has_lanes:
        return lax.pad(first, inputs[1].array, (*params["padding_config"], (0, 0, 0)))
    if name == "gather" and not inputs[1].has_lanes:
        numbers = params["dimension_numbers"]
        numbers = numbers._replace(offset_dims=(*numbers.offset_dims, len(shape)))
        sizes = (*params["slice_sizes"], width)
        return lax.gather(first, inputs[1].array, numbers, sizes, mode=params["mode"])
    if name in ("concatenate", "stack"):
        # Whatever XLA fuses into these, it no longer vectorises.
        parts = lax.optimization_barrier([_spread(value, width) for value in inputs])
        return apply_equation(eqn, *parts)
    if name in _AXIS_BLIND:
        return apply_equation(eqn, *(_spread(value, width) for value in inputs))
    if name == "dot_general":
        left, right = (_spread(value, width) for value in inputs)
        summed, _ = params["dimension_numbers"]
        terms = math.prod([left.shape[axis] for axis in summed[0]])
        if left.dtype == right.dtype and 0 < terms <= SHORT_SUM:
            return _unrolled_dot(left, right, params["dimension_numbers"], shape)
    axes = [-1 if value.has_lanes else None for value in inputs]
    return jax.vmap(functools.partial(apply_equation, eqn), axes, -1)(*(v.array for v in inputs))


def _terms(array: Array, axes: Sequence[int]) -> list[Array]:
    """Every slice of `array` across `axes`."""
    terms = []
    for position in itertools.product(*(range(array.shape[axis]) for axis in axes)):
        starts, limits = [0] * array.ndim, list(array.shape)
        for axis, index in zip(axes, position, strict=True):
            starts[axis], limits[axis] = index, index + 1
        terms.append(lax.squeeze(lax.slice(array, starts, limits), tuple(axes)))
    return terms


def _unrolled_dot(left: Array, right: Array, dimensions: Any, shape: Sequence[int]) -> Array:
    summed, paired = dimensions
    factors, next_free = [], len(paired[0])
    for array, its_summed, its_paired in zip((left, right), summed, paired, strict=True):
        free = [a for a in range(array.ndim - 1) if a not in (*its_summed, *its_paired)]
        ordered = lax.transpose(array, (*its_summed, *its_paired, *free, array.ndim - 1))
        axes = (*range(len(its_paired)), *range(next_free, next_free + len(free)))
        factors.append([_expand(t, shape, axes) for t in _terms(ordered, range(len(its_summed)))])
        next_free += len(free)
    return functools.reduce(lax.add, map(lax.mul, *factors, strict=True))
