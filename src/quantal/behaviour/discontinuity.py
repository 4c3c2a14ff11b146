"""Detects play that jumps between the nodes of a density, where differentiation misses the jump.

Along a density's nodes, each change in a probability should equal its mean derivative times the
spacing. The weighted sum of the differences estimates the part of the derivative that is missed.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from quantal.agents.distributions import Distribution, Types
from quantal.agents.kinds import Kinds
from quantal.agents.tastes import ByType, crossed
from quantal.behaviour import prediction
from quantal.behaviour.behaviour import Behaviour, Situation

# In probability for each standard deviation by which the density shifts. Smooth play gives at
# most a few thousandths, from the finite differences.
_MAX_MISSED_DERIVATIVE = 0.01


def _is_density(distribution: Distribution | None) -> bool:
    return distribution is not None and not isinstance(distribution, Types | ByType)


def detect_missed_jump(behaviour: Behaviour, context: Situation) -> Bool[Array, ""]:
    """Return whether derivatives of the population's play in this game omit a jump."""
    if not behaviour.may_jump:
        return jnp.array(False)
    behaviour, context = jax.tree.map(
        lambda leaf: lax.stop_gradient(leaf) if eqx.is_array(leaf) else leaf, (behaviour, context)
    )
    if behaviour.locates_jumps(context.game):
        return ~context.found.gaps.is_complete  # type: ignore[attr-defined]
    lam_kinds = Kinds.of(prediction.nodes_by_role(behaviour, context.game.payoff_ranges().max()))
    tastes = context.game.tastes
    shape = (lam_kinds.values.shape[1], *(taste.num_nodes for taste in tastes))
    is_continuous = [any(map(_is_density, behaviour.populations)), *map(_is_density, tastes)]
    if not any(is_continuous):
        return jnp.array(False)
    kinds = crossed(lam_kinds, tastes)

    def compute_probabilities(values: Array) -> Float[Array, "... actions"]:
        by_kind = prediction.log_probs(behaviour, context, kinds._replace(values=values))[1]
        return jnp.exp(jnp.concatenate(by_kind, -1)).reshape(*shape, -1)

    probabilities, differentiate = jax.linearize(compute_probabilities, kinds.values)
    weights = kinds.shares.mean(0).reshape(shape)
    missed = []
    for axis in np.flatnonzero(is_continuous).tolist():
        spacing = jnp.gradient(kinds.values.reshape(-1, *shape), axis=axis + 1)
        derivatives = differentiate(jnp.reshape(jnp.asarray(spacing), kinds.values.shape))
        arrays = (jnp.moveaxis(array, axis, 0) for array in (weights, probabilities, derivatives))
        missed.append(_estimate_missed_derivative(*arrays))
    return jnp.stack(missed).max() > _MAX_MISSED_DERIVATIVE


def _estimate_missed_derivative(
    weights: Float[Array, "nodes ..."],
    probabilities: Float[Array, "nodes ... actions"],
    derivatives: Float[Array, "nodes ... actions"],
) -> Float[Array, ""]:
    """`derivatives` are with respect to the index along the first axis."""
    mismatch = jnp.diff(probabilities, axis=0) - (derivatives[1:] + derivatives[:-1]) / 2
    per_node = jnp.tensordot((weights[1:] + weights[:-1]) / 2, mismatch, weights.ndim)
    marginal = weights.reshape(len(weights), -1).sum(1)
    index = jnp.arange(len(weights), dtype=weights.dtype)
    deviation = jnp.sqrt(marginal @ (index - marginal @ index) ** 2)
    return abs(per_node).max() * deviation


@jax.custom_jvp
def invalidate_derivatives(value: Array, is_invalid: Bool[Array, ""]) -> Array:
    """Return `value`, whose derivatives are NaN if `is_invalid`."""
    return value


@invalidate_derivatives.defjvp
def _invalidate_derivatives_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, is_invalid = primals
    return value, tangents[0] * jnp.where(is_invalid, jnp.nan, 1).astype(value.dtype)
