"""How a search sees a model: through the first two derivatives of its numbers.

Evaluating a point takes three programs. Only `expand`, which is small, knows the model. The search
for equilibria and the likelihood see its simplest form, so they are compiled for shapes: a gamma
and a uniform share both, and every fit, profile, bootstrap and test of one model shares all three.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from quantal import lanes
from quantal.agents.charts import Vector
from quantal.arrays import fetched, rows_of
from quantal.behaviour.model import Model
from quantal.compiling import compiled, is_large
from quantal.data.sample import Counts, Sample, Stack
from quantal.equilibrium.solution import Found
from quantal.estimation import likelihood
from quantal.estimation.coordinates import Coordinates, reported
from quantal.jax_internals import is_tracing

WIDTH = 32
"""The lanes of one call of a program: enough that calling costs little beside the work."""
# The coordinates of two types. With as many, a single λ shares their likelihood too.
_SHARED_SIZE = 4


class Expansion(NamedTuple):
    """A tree of arrays to second order. The derivatives have the coordinates as last axes."""

    value: PyTree
    slopes: PyTree
    curvature: PyTree

    @staticmethod
    def of(fn: Callable, at: Vector) -> tuple[Expansion, Any]:
        """`fn` returns the tree, and anything else that it has to tell."""

        def twice(point: Vector) -> tuple:
            value, more = fn(point)
            return value, (value, more)

        def first_order(point: Vector) -> tuple:
            slopes, (value, more) = jax.jacfwd(twice, has_aux=True)(point)
            return slopes, (value, slopes, more)

        curvature, (value, slopes, more) = jax.jacfwd(first_order, has_aux=True)(at)
        return Expansion(value, slopes, curvature), more

    def after(self, step: Vector) -> PyTree:
        """Taylor's polynomial, which has the exact derivatives at a `step` of 0."""

        def moved(value: Array, slopes: Array, curvature: Array) -> Array:
            along = jnp.broadcast_to(step, curvature.shape)
            return value + ((slopes + (curvature * along).sum(-1) / 2) * along[..., 0, :]).sum(-1)

        return jax.tree.map(moved, *self)

    def resized(self, size: int) -> Expansion:
        """Cut to so many coordinates, or filled up with ones that change nothing."""

        def fitted(array: Array, axes: int) -> np.ndarray:
            kept = np.asarray(array)[(..., *[slice(size)] * axes)]
            return np.pad(kept, [(0, 0)] * (kept.ndim - axes) + [(0, size - kept.shape[-1])] * axes)

        return Expansion(
            *(
                jax.tree.map(functools.partial(fitted, axes=n), a) if n else a
                for n, a in enumerate(self)
            )
        )

    def origin(self) -> Vector:
        slopes = jax.tree.leaves(self.slopes)[0]
        return jnp.zeros(slopes.shape[-1], slopes.dtype)


class LocalModel(NamedTuple):
    """A model near one point."""

    moving: Expansion
    held: Model

    def after(self, step: Vector) -> Model:
        return eqx.combine(self.moving.after(step), self.held)


class Expanded(NamedTuple):
    searched: Model
    """In its simplest form."""
    model: LocalModel
    report: Expansion
    """The reported parameters, and how far the sets of weights are from summing to 1."""
    in_order: Vector
    normalised: Vector


class Evaluated(NamedTuple):
    expanded: Expanded
    found: list[Found]
    loglik: Expansion
    log_prob_slopes: Float[Array, "slots d"]
    log_probs: Float[Array, " slots"]


def slack(coordinates: Coordinates, theta: Vector) -> Float[Array, ""]:
    """Times the number of choices, this penalty pins the sum of each set of weights to 1."""
    return ((coordinates.weight_sets(theta) @ theta - 1) ** 2).sum() / 2


def expand(shared: tuple[Coordinates, tuple[Stack, ...], bool], theta: Vector) -> Expanded:
    coordinates, stacks, is_panel = shared
    constants = set(map(id, jax.tree.leaves(coordinates.model)))

    def numbers(theta: Vector) -> tuple:
        model = coordinates.decode(theta)
        simplest = likelihood.simplest_form(model, stacks)
        # A panel places its own nodes. A held number may have an infinite derivative, so gets none.
        moving, held = eqx.partition(
            model if is_panel else simplest, lambda a: id(a) not in constants
        )
        report = (
            reported(coordinates.decode(coordinates.in_order(theta))),
            slack(coordinates, theta),
        )
        return (moving, report), (simplest, held)

    both, (simplest, held) = Expansion.of(numbers, theta)
    moving, report = (Expansion(*each) for each in zip(*both, strict=True))
    sets = coordinates.weight_sets(theta)
    sums = jnp.where(sets.any(0), sets.T @ sets @ theta + jnp.finfo(theta.dtype).tiny, 1)
    return Expanded(
        simplest, LocalModel(moving, held), report, coordinates.in_order(theta), theta / sums
    )


def _loglik(
    sample: Sample, own: tuple[LocalModel, list[Found], Counts]
) -> tuple[Expansion, Array, Array]:
    """Also the population's log-probabilities and their slopes, which come free with it."""
    model, found, counts = own
    sample = sample._replace(counts=counts)

    def at(step: Vector) -> tuple[Array, Array]:
        predicted = likelihood.predict(model.after(step), sample, found)
        return likelihood.total(predicted, sample), predicted.log_probs

    def first_order(step: Vector) -> tuple:
        (value, log_probs), gradient = jax.value_and_grad(at, has_aux=True)(step)
        return (gradient, log_probs), (value, gradient, log_probs)

    changes, values = jax.jacfwd(first_order, has_aux=True)(model.moving.origin())
    value = jnp.where(likelihood.all_found(found), values[0], -jnp.inf)
    return Expansion(value, values[1], changes[0]), changes[1], values[2]


@compiled
def _first_few(fn: Callable, shared: PyTree, block: PyTree, count: Array) -> PyTree:
    return lanes.first_few(lambda own: fn(shared, own), count, block)


def in_block(count: int) -> Callable[..., PyTree]:
    """Calls `fn(shared, own)` as a program of its own, for `count` lanes of a block of `WIDTH`."""
    return lambda fn, shared, block, repeated=False: _first_few(
        fn, shared, block, np.int32(count), repeated=repeated, large=repeated and is_large(shared)
    )


def directly(fn: Callable, shared: PyTree, own: PyTree, repeated: bool = False) -> PyTree:
    """The same for one lane, within a larger program."""
    return fn(shared, own)


def in_blocks(fn: Callable[[Callable, PyTree], PyTree], batch: PyTree) -> PyTree:
    """`fn(call, lane)` for any number of lanes, where `call` is `directly` or an `in_block`."""
    if is_tracing():
        return jax.vmap(lambda lane: fn(directly, lane))(batch)
    total, results = len(jax.tree.leaves(batch)[0]), []
    for rows in np.split(np.arange(total), range(WIDTH, total, WIDTH)):
        block = fn(in_block(len(rows)), rows_of(batch, np.resize(rows, WIDTH)))
        results.append(rows_of(fetched(block), slice(len(rows))))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *results)


def expanded(coordinates: Coordinates, sample: Sample, call: Callable, theta: Array) -> Expanded:
    return call(expand, (coordinates, sample.stacks, sample.panel is not None), theta)


def searched(sample: Sample, call: Callable, simplest: Model) -> list[Found]:
    return call(likelihood.search, sample.stacks, simplest, repeated=True)


def evaluated(
    coordinates: Coordinates, sample: Sample, call: Callable, theta: Array, counts: Counts
) -> Evaluated:
    local = expanded(coordinates, sample, call, theta)
    found, moving = searched(sample, call, local.searched), local.model.moving
    is_widened = len(coordinates.axes) == 1 and not is_tracing()
    model = local.model._replace(moving=moving.resized(_SHARED_SIZE)) if is_widened else local.model
    height, slopes, log_probs = call(_loglik, sample, (model, found, counts), repeated=True)
    if is_widened:
        height, slopes = height.resized(1), np.asarray(slopes)[..., :1]
    return Evaluated(local, found, height, slopes, log_probs)
