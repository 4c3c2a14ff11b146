"""Populations that look alike in one game and differ in another."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from quantal.agents.distributions import Types
from quantal.agents.responses import LamResponse
from quantal.bias.homogeneous import (
    Accuracy,
    Scalar,
    accuracy,
    increasing_root,
    lam_with,
    log_error,
)
from quantal.compiling import compiled
from quantal.games.tables import SymmetricGame
from quantal.parameters import NONNEGATIVE, POSITIVE, Domain, checked

_SHARE = Domain(0.0, 1.0, strict=True)


def _nonzero_gap(gap: Any, name: str = "payoff_gap") -> Array:
    return checked(abs(checked(gap, name)), f"the size of {name}", POSITIVE)


def _partner(response: LamResponse, gap: Scalar, lam: Scalar, share: Scalar) -> Scalar:
    """The λ of everyone else, if this `share` has `lam` and together they choose as `response`."""
    whole, part = accuracy(response, gap), accuracy(response.with_lam(lam), gap)
    errors_left = -jnp.expm1(jnp.log(share) + part.log_error - whole.log_error)
    edge = (whole.edge - share * part.edge) / (1 - share)
    possible = (errors_left > 0) & (edge >= -1e-14 * whole.edge)
    rest = Accuracy(
        whole.log_error + jnp.log(jnp.where(possible, errors_left, 1)) - jnp.log1p(-share), edge
    )
    return jnp.where(possible, lam_with(response, gap, rest), jnp.nan)


def compatible_lambda(response: LamResponse, payoff_gap: Any, lam: Any, share: Any = 0.5) -> Array:
    """The other type's λ, if a `share` of agents has `lam` and all together choose as `response`.

    It is NaN where no other type would do. Over a range of `lam` this is the paper's Figure 1.
    """
    arguments = (
        _nonzero_gap(payoff_gap),
        checked(lam, "lam", NONNEGATIVE),
        checked(share, "share", _SHARE),
    )
    return _compatible_lambda(response, *arguments)


@compiled
def _compatible_lambda(response: LamResponse, *arrays: Array) -> Array:
    return jnp.vectorize(lambda *each: _partner(response, *each))(*jnp.broadcast_arrays(*arrays))


def two_strategy_game(gap: Scalar) -> SymmetricGame:
    """A game whose first strategy pays `gap` more than its second, whatever others do."""
    return SymmetricGame(jnp.outer(jnp.stack([gap, jnp.zeros_like(gap)]), jnp.ones(2, gap.dtype)))


class Mismatch(eqx.Module):
    """A `response` that gives one estimate in `observed_game` and another in `game`.

    It is one odd agent among `num_agents`, written as two weighted types.
    """

    response: LamResponse
    num_agents: Scalar
    observed_game: SymmetricGame
    game: SymmetricGame
    payoff_gap: Scalar


def misleading_population(response: LamResponse, payoff_gap: Any, other_lam: Any) -> Mismatch:
    """Theorem 2: a population that acts as `response` at this gap, and `other_lam` at another."""
    return _misleading_population(
        response, _nonzero_gap(payoff_gap), checked(other_lam, "other_lam", POSITIVE)
    )


@compiled
def _misleading_population(response: LamResponse, gap: Scalar, target: Scalar) -> Mismatch:
    seen = accuracy(response, gap)
    lam = lam_with(response, gap, seen)
    upwards = target > lam
    # The odd agent is rare enough that the others can make up for it at the observed gap,
    # and extreme enough to carry the estimate past the target as the gap shrinks or grows.
    agents = jnp.ceil(jnp.where(upwards, 1 / (seen.edge * gap), jnp.exp(-seen.log_error)))
    odd = jnp.where(
        upwards, 2 * target * agents, target / 2 * agents ** (-1 / response.noise.tail_index)
    )
    values = jnp.stack([odd, _partner(response, gap, odd, 1 / agents)])
    mixed = response.with_lam(Types(values, jnp.stack([jnp.ones_like(agents), agents - 1])))

    def excess(new_gap: Scalar) -> Scalar:
        ours, wanted = accuracy(mixed, new_gap), accuracy(response.with_lam(target), new_gap)
        return jnp.where(
            wanted.log_error > -1, wanted.edge - ours.edge, ours.log_error - wanted.log_error
        )

    lowest, highest = jnp.where(upwards, 1e-6 / odd, gap / 2), jnp.where(upwards, gap, 1e9 / odd)
    root = increasing_root(excess, gap, jnp.minimum(lowest, gap / 2), highest)
    new_gap = jnp.where(target == lam, gap, root)
    return Mismatch(mixed, agents, two_strategy_game(gap), two_strategy_game(new_gap), new_gap)


class ErrorRange(eqx.Module):
    """The error rates that a new game can show, and populations at or near each end."""

    lowest: Scalar
    highest: Scalar
    lowest_population: Types
    highest_population: Types


def error_rate_range(response: LamResponse, payoff_gap: Any, new_gap: Any) -> ErrorRange:
    """What a game with `new_gap` can show, if people choose as `response` at `payoff_gap`.

    Two types always suffice for an end. An end that needs perfectly rational agents is only
    approached, and its population has a huge λ in their place.
    """
    return _error_rate_range(response, _nonzero_gap(payoff_gap), _nonzero_gap(new_gap, "new_gap"))


@compiled
def _error_rate_range(response: LamResponse, gap: Scalar, new_gap: Scalar) -> ErrorRange:
    lam = lam_with(response, gap, accuracy(response, gap))
    ratios = np.geomspace(1.02, 1e4, 254)
    lows, highs = lam * np.r_[1, 1 / ratios, 0], lam * np.r_[1, ratios]
    highs = jnp.append(highs, 1e18 * jnp.maximum(lam, 1 / jnp.minimum(gap, new_gap)))

    def errors(lams: Float[Array, " lams"], gap: Scalar) -> Array:
        return jnp.exp(jax.vmap(lambda lam: log_error(response.with_lam(lam), gap))(lams))

    often, seldom = errors(lows, gap)[:, None], errors(highs, gap)[None]
    distinct = often > seldom
    shares = jnp.where(
        distinct, (often[0, 0] - seldom) / jnp.where(distinct, often - seldom, 1), 1
    ).clip(0, 1)
    rates = shares * errors(lows, new_gap)[:, None] + (1 - shares) * errors(highs, new_gap)[None]

    def population(index: Array) -> Types:
        low, high = jnp.unravel_index(index, rates.shape)
        return Types(
            jnp.stack([lows[low], highs[high]]),
            jnp.stack([shares[low, high], 1 - shares[low, high]]),
        )

    return ErrorRange(
        rates.min(), rates.max(), population(rates.argmin()), population(rates.argmax())
    )
