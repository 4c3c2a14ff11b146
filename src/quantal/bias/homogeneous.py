"""The single λ that an analyst would estimate from a choice between two strategies."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from quantal.agents.distributions import Distribution, Types
from quantal.agents.responses import LamResponse, Logit, log_response, logit_slope
from quantal.compiling import compiled, optimised, varying_like
from quantal.equilibrium import implicit
from quantal.parameters import Domain, all_valid, any_traced, checked
from quantal.quadrature import gauss_legendre
from quantal.text import briefly

Scalar = Float[Array, ""]
_NEWTON_STEPS = 20


class Accuracy(NamedTuple):
    """How well a population chooses at some gap, in the two forms that keep their digits."""

    log_error: Scalar
    """The log-chance of choosing the worse strategy."""
    edge: Scalar
    """The chance of choosing the better one, less ½, for each unit of the gap."""


def log_error(response: Any, gap: Scalar) -> Scalar:
    return log_response(response, jnp.stack([jnp.zeros_like(gap), -gap]))[1]


def _edge(response: Any, gap: Scalar, near: Any = 0.1) -> Scalar:
    """Below `near`, the mean slope from 0 to the gap, as the plain difference would cancel."""

    def error(gap: Scalar) -> Scalar:
        return jnp.exp(log_error(response, gap))

    nodes, weights = gauss_legendre(6, gap.dtype)
    small, large = jnp.where(gap < near, gap, 0), jnp.where(gap < near, near, gap)
    slopes = jax.vmap(jax.jacfwd(error))(small * nodes)
    return jnp.where(gap < near, -weights @ slopes, (0.5 - error(large)) / large)


def accuracy(response: Any, gap: Scalar) -> Accuracy:
    if not callable(response):
        raise TypeError(f"response must be a response such as Logit(2.0), not {briefly(response)}")
    if not isinstance(response, LamResponse):
        near = 0.01 / lax.stop_gradient(logit_slope(response, (2,), gap.dtype) + 1e-30)
        return Accuracy(log_error(response, gap), _edge(response, gap, near))
    values, weights = response.nodes(gap)
    standard = response.with_lam(1.0)
    edges = jax.vmap(lambda lam: lam * _edge(standard, lam * gap, 0.1 / response.payoff_unit))(
        values
    )
    return Accuracy(log_error(response, gap), weights @ edges)


def increasing_root(
    excess: Callable[[Scalar], Scalar], start: Scalar, lowest: Scalar, highest: Scalar
) -> Scalar:
    """The positive root of a function that goes from negative to positive, or 0 at `lowest`.

    Newton's method runs on the logarithm, and gives way to bisection where it does not help.
    """
    start, lowest, highest = lax.stop_gradient((start, lowest, highest))
    eps = jnp.finfo(start.dtype).eps

    def search(excess: Callable, start: Scalar) -> Scalar:
        def step(state: tuple) -> tuple:
            x, low, high, _, count = state
            value, slope = jax.jvp(excess, (x,), (x,))
            low, high = jnp.where(value < 0, x, low), jnp.where(value < 0, high, x)
            newton = x * jnp.exp(-value / slope)
            helps = (newton >= low) & (newton <= high) & (slope > 0) & (count < _NEWTON_STEPS)
            moved = jnp.where(helps, newton, jnp.sqrt(low) * jnp.sqrt(high))
            done = ~(abs(moved - x) > x * jnp.where(helps, eps**0.6, 4 * eps))
            return jnp.where(high <= lowest, 0, moved), low, high, done, count + 1

        first = varying_like((start, lowest, highest, False, 0), start)
        return lax.while_loop(lambda s: ~s[3], step, first)[0]

    return lax.custom_root(excess, start, search, lambda line, y: y / line(jnp.ones_like(y)))


def lam_with(response: Any, gap: Scalar, target: Accuracy) -> Scalar:
    """The one λ that has this accuracy at this gap."""
    standard = response.with_lam(1.0) if isinstance(response, LamResponse) else Logit(1.0)
    by_edge = target.log_error > math.log(0.25)

    def excess(lam: Scalar) -> Scalar:
        own = accuracy(standard, lam * gap)
        by_error = jnp.log(own.log_error / jnp.minimum(target.log_error, -1))
        return jnp.where(by_edge, lam * own.edge - target.edge, by_error)

    reach = float(jnp.finfo(gap.dtype).max) ** 0.3
    scale = jnp.where(target.edge > 0, target.edge, 1 / reach)
    # Logit's edge is a quarter of λ at small gaps.
    start = scale * jnp.where(target.edge > 0, 4, 1e-6)
    root = increasing_root(excess, start, scale * 1e-6, scale * reach)
    return jnp.where(jnp.isnan(target.log_error), jnp.nan, root)


@compiled
def lam_for_error_rate(response: Any, gap: Scalar, rate: Scalar) -> Scalar:
    return lam_with(response, gap, Accuracy(jnp.log(rate), (0.5 - rate) / gap))


def as_gap(payoff_gap: Any, name: str = "payoff_gap") -> Array:
    """The size of a gap, which may be infinite."""
    gap = jnp.asarray(payoff_gap) if any_traced(payoff_gap) else np.asarray(payoff_gap)
    if not any_traced(gap) and np.isnan(gap).any():
        raise ValueError(f"{name} must not be NaN")
    return abs(gap if jnp.issubdtype(gap.dtype, jnp.floating) else gap.astype(float))


def homogeneous_lambda(response: Any, payoff_gap: Any) -> Array:
    """The λ that one would estimate, assuming one for all, from a choice with this payoff gap.

    This is the paper's equation (11). The gap may be an array, 0 or infinite. For a response of
    your own, the result is the λ of the logit that makes the same choices.
    """
    return _homogeneous_lambda(response, as_gap(payoff_gap))


@optimised
def _homogeneous_lambda(response: Any, gaps: Array) -> Array:
    if isinstance(response, LamResponse) and isinstance(response.lam, Types):
        # Below this, the answer is its limit at 0 to every digit.
        finite = jnp.maximum(gaps.ravel(), jnp.finfo(gaps.dtype).tiny ** 0.4) * response.payoff_unit
        values, weights = response.nodes(finite[:0].sum())
        root = response.noise.equivalent_gap(values[:, None] * finite[None], weights)
        if root is not None:
            lams = jnp.where(finite == jnp.inf, response.lam.lowest, root / finite)
            lams = jnp.where(all_valid(response), lams, jnp.nan).reshape(gaps.shape)
            # The search's derivatives keep their digits at tiny gaps too.
            return implicit.defined_by(_by_search, (response, gaps), None, lams, None)
    return _by_search((response, gaps), None)


def _by_search(inputs: tuple[Any, Array], _: None) -> Array:
    response, gaps = inputs

    def at(gap: Scalar) -> Scalar:
        finite = jnp.where(gap == jnp.inf, 1, gap)
        lam = lam_with(response, finite, accuracy(response, finite))
        limit = (
            lambda_limits(lax.stop_gradient(response))[1]
            if isinstance(response, LamResponse)
            else jnp.nan
        )
        return jnp.where(gap == jnp.inf, limit, lam) * jnp.where(all_valid(response), 1, jnp.nan)

    return jnp.vectorize(at)(gaps)


def lambda_limits(response: LamResponse) -> tuple[Scalar, Scalar]:
    """Where the estimate tends as the payoff gap goes to 0 and to infinity (Theorem 1).

    The first is the mean. The second is the lowest λ for thin-tailed noise, logit's included
    (Proposition 1), and the power mean of order −α for a tail that falls like `x ** -α`.
    """
    if not isinstance(response.lam, Distribution):
        return response.lam, response.lam
    index = response.noise.tail_index
    power = -jnp.where(index == jnp.inf, 1, index)
    heavy = jnp.exp(response.lam.log_moment(power) / power)
    return response.lam.mean, jnp.where(index == jnp.inf, response.lam.lowest, heavy)


def lambda_bounds(response: Any, payoff_gap: Any, num_agents: Any) -> tuple[Array, Array]:
    """Bounds on every agent's λ, from the play of `num_agents` equally weighted agents.

    This is Proposition 2, for the choices that `response` makes at this gap. `(0, inf)` says
    nothing.
    """
    return _lambda_bounds(
        response,
        abs(checked(payoff_gap, "payoff_gap")),
        checked(num_agents, "num_agents", Domain(1.0)),
    )


@compiled
def _lambda_bounds(response: Any, gaps: Array, agents: Array) -> tuple[Array, Array]:
    def at(gap: Scalar, agents: Scalar) -> tuple[Scalar, Scalar]:
        seen = accuracy(response, gap)
        # The worst agent makes every error, or the best makes all of the population's edge.
        log_worst, best_edge = seen.log_error + jnp.log(agents), seen.edge * agents
        alone = agents == 1
        has_lower = (gap > 0) & ((log_worst < math.log(0.5)) | alone)
        has_upper = (gap > 0) & ((best_edge * gap < 0.5) | alone)
        worst = Accuracy(
            log_worst,
            jnp.where(
                alone,
                seen.edge,
                -0.5 * jnp.expm1(log_worst + math.log(2)) / jnp.where(gap > 0, gap, 1),
            ),
        )
        best = Accuracy(
            jnp.where(
                alone,
                seen.log_error,
                jnp.log(jnp.where(has_upper & ~alone, 0.5 - best_edge * gap, 1)),
            ),
            best_edge,
        )
        targets = jax.tree.map(
            lambda a, b, fallback: jnp.where(
                jnp.stack([has_lower, has_upper]), jnp.stack([a, b]), fallback
            ),
            worst,
            best,
            seen,
        )
        lower, upper = jax.vmap(lambda target: lam_with(response, gap, target))(targets)
        return jnp.where(has_lower, lower, 0), jnp.where(has_upper, upper, jnp.inf)

    return jnp.vectorize(at)(*jnp.broadcast_arrays(gaps, agents))
