"""Tastes: preference parameters that differ among people, and the kinds of agent that they make."""

import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Float, PyTree

from quantal.agents.charts import Chart, array_chart, spread_chart
from quantal.agents.distributions import Distribution, Nodes, Scalar, Types
from quantal.agents.kinds import Kinds
from quantal.parameters import LAM, NONNEGATIVE, REAL, Domain, checked, field, optional, replaced
from quantal.quadrature import gauss_legendre

MAX_KINDS = 200_000
# In standard deviations. The mass beyond is 2e-9.
_REACH = 6.0
# A subject who makes n choices is placed to within about 1 / sqrt(n) of the population's range.
_NODES_PER_ROOT_CHOICE = 16


class Normal(Distribution):
    """A preference parameter from a normal distribution, cut off at the parameter's own range.

    `mu` and `sigma` are those before the cut, and `mean` is after it.
    """

    mu: Scalar = field(LAM)
    sigma: Scalar = field(NONNEGATIVE)

    def __init__(self, mu: Any = None, sigma: Any = None):
        self.mu, self.sigma = optional(mu, "mu", REAL), optional(sigma, "sigma", NONNEGATIVE)

    def refuse_as_lam(self) -> None:
        raise TypeError("lam cannot be negative, so it cannot be Normal; try LogNormal or Gamma")

    def starting_value(self, name: str, lam_unit: Any) -> Any:
        return self.unit(lam_unit) * (0.3 if name == "sigma" else 0.0)

    def _ends(self) -> list[Scalar]:
        """Of the range that has mass, in standard deviations from `mu`."""
        sigma = jnp.maximum(self.sigma, jnp.finfo(self.mu.dtype).tiny ** 0.25)
        return [
            jnp.clip((bound - self.mu) / sigma, -_REACH, _REACH)
            if math.isfinite(bound)
            else jnp.full_like(sigma, math.copysign(_REACH, bound))
            for bound in self.range[:2]
        ]

    @property
    def mean(self) -> Scalar:
        low, high = self._ends()
        shift = (norm.pdf(low) - norm.pdf(high)) / (norm.cdf(high) - norm.cdf(low))
        return self.mu + self.sigma * shift

    @property
    def num_nodes(self) -> int:
        return 96

    def nodes(self, gap: Scalar, count: int | None = None) -> Nodes:
        (low, high), (at, weights) = (
            self._ends(),
            gauss_legendre(count or self.num_nodes, gap.dtype),
        )
        z = low + (high - low) * at
        weights = weights * jnp.exp(-z * z / 2)
        return self.mu + self.sigma * z, weights / weights.sum()

    def chart(self, lam_unit: Scalar) -> Chart:
        return spread_chart(
            self.mu, self.sigma, self.range, self.unit(lam_unit), lambda *both: both
        )


class ByType(Distribution):
    """A preference parameter with one of these `values` for each of λ's `Types`, in their order."""

    values: Float[Array, " types"] = field(LAM)
    num_types: int = eqx.field(static=True)

    def __init__(self, values: Any):
        self.values = Types(values).values
        self.num_types = self.values.shape[-1]

    @classmethod
    def free(cls, num_types: int) -> Self:
        """Values for `fit` to estimate."""
        return replaced(cls(Types.free(num_types).num_types * [0.0]), values=None)

    def refuse_as_lam(self) -> None:
        raise TypeError("ByType is for a preference that goes with lam's Types")

    def starting_value(self, name: str, lam_unit: Any) -> Any:
        return np.zeros(self.num_types)

    has_mean = False

    @property
    def mean(self) -> Scalar:
        return self.values.mean(-1)

    @property
    def num_nodes(self) -> int:
        return 1

    def nodes(self, gap: Scalar, count: int | None = None) -> Nodes:
        return self.values, jnp.ones_like(self.values)

    def chart(self, lam_unit: Scalar) -> Chart:
        every = np.arange(self.num_types)
        chart = array_chart("values", self.values, every, self.range, self.unit(lam_unit))
        return chart._replace(follows_types=True)


def taste(value: Any, name: str, domain: Domain) -> Any:
    """A preference parameter: a number, or a distribution within its range."""
    return (
        value.within(domain, name)
        if isinstance(value, Distribution)
        else checked(value, name, domain)
    )


def _is_taste(node: Any) -> bool:
    return isinstance(node, Distribution)


def tastes_of(utility: PyTree) -> list[Distribution]:
    return list(filter(_is_taste, jax.tree.leaves(utility, is_leaf=_is_taste)))


def with_tastes(utility: PyTree, values: Any) -> PyTree:
    """The preferences of one agent, whose tastes are the last of these `values`."""
    own = iter(values[len(values) - len(tastes_of(utility)) :])
    return jax.tree.map(
        lambda node: next(own) if _is_taste(node) else node, utility, is_leaf=_is_taste
    )


def crossed(kinds: Kinds, tastes: list[Distribution], longest_panel: int = 0) -> Kinds:
    """Every kind of λ with every taste. The values get a row for each taste, after the roles'."""
    count, roles = kinds.values.shape[1], len(kinds.values)
    still, places = jnp.zeros((), kinds.values.dtype), np.arange(count)
    for each in tastes:
        wanted = max(each.num_nodes, math.ceil(_NODES_PER_ROOT_CHOICE * longest_panel**0.5))
        values, weights = each.nodes(still, wanted)
        if isinstance(each, ByType):
            if len(values) != count:
                raise ValueError(f"ByType has {len(values)} values, so lam needs as many Types")
            kinds = kinds._replace(values=jnp.concatenate([kinds.values, values[places][None]]))
            continue
        if (total := len(places) * len(values)) > MAX_KINDS:
            raise ValueError(
                f"these distributions make {total:,} kinds of agent; the limit is {MAX_KINDS:,}, "
                "so give one of them Types"
            )
        old, new = np.divmod(np.arange(total), len(values))
        places, before = places[old], jax.tree.map(lambda a, old=old: a[:, old], kinds)
        kinds = Kinds(
            jnp.concatenate([before.values, values[new][None]]),
            before.weights * jnp.broadcast_to(weights[new], (roles, total)),
            before.log_weights,
        )
    return kinds
