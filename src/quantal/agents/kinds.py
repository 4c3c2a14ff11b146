"""A population as weighted kinds of agent, which is how every average over it is taken."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from quantal.agents.distributions import Distribution
from quantal.agents.responses import LamResponse, Response

Kind = Float[Array, " roles"]
"""A node of each role's population: usually a λ."""
Row = tuple[Array, Array, Array]


class Kinds(NamedTuple):
    """The nodes of each role's population. A kind's share is `weights × exp(log_weights)`.

    A weight may be 0 and have a derivative there, and a log-weight cannot underflow.
    """

    values: Float[Array, "roles kinds"]
    weights: Float[Array, "roles kinds"]
    log_weights: Float[Array, "roles kinds"]

    @staticmethod
    def of(by_role: Sequence[Row]) -> Kinds:
        most = max(len(values) for values, _, _ in by_role)
        modes = "edge", "constant", "constant"
        return Kinds(*(
            jnp.stack([jnp.pad(a, (0, most - len(a)), mode) for a in arrays])
            for mode, arrays in zip(modes, zip(*by_role, strict=True), strict=True)
        ))  # fmt: skip

    @staticmethod
    def weighted(shares: Float[Array, " kinds"]) -> Kinds:
        """For pooling alone, with the same shares in every role."""
        return Kinds(shares[None], shares[None], jnp.zeros_like(shares)[None])

    @property
    def shares(self) -> Float[Array, "roles kinds"]:
        return self.weights * jnp.exp(self.log_weights)


def row_of(population: Distribution | None, response: Any, gap: Array) -> Row:
    """One role's row of `Kinds`, for payoffs up to `gap` apart."""
    if population is None:
        values = jnp.full(1, getattr(response, "mean_lam", jnp.nan), gap.dtype)
        weights = jnp.ones_like(values)
    else:
        stakes = lax.stop_gradient(gap * getattr(response, "payoff_unit", 1))
        values, weights = population.nodes(stakes)
    return values, weights, jnp.zeros_like(weights)


def distribution_of(response: Any) -> Distribution | None:
    is_mixed = isinstance(response, LamResponse) and isinstance(response.lam, Distribution)
    return response.lam if is_mixed else None


def responses_of(by_role: Sequence[Any], kind: Kind) -> list[Response]:
    """Those of one kind of agent."""
    return [
        each if distribution_of(each) is None else each.with_lam(kind[role])
        for role, each in enumerate(by_role)
    ]
