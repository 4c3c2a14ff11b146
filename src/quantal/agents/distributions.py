"""Populations: what the rest of the library knows of a distribution of λ, and finite types.

A population gives weighted nodes, each a kind of agent, and the coordinates in which `fit` searches
its parameters. Nothing outside this package knows a gamma from a finite mixture.
"""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from quantal.agents.charts import Chart, array_chart
from quantal.alignment import align_rows
from quantal.arrays import xp
from quantal.parameters import (
    LAM,
    USUAL_LAM,
    WEIGHTS,
    Domain,
    Valued,
    any_traced,
    checked,
    field,
    named_leaves,
    replaced,
)
from quantal.quadrature import log_mixture

Scalar = Float[Array, ""]
Nodes = tuple[Float[Array, " nodes"], Float[Array, " nodes"]]

# As λ × payoff range, from nearly uniform play to best responses at stakes a hundred times smaller.
_GRID_ENDS = 0.5, 500


class Distribution(Valued):
    """A distribution of λ or of a taste. Parameters left as `None` are for `fit` to estimate."""

    support: tuple | None = eqx.field(static=True, default=None, kw_only=True, repr=False)
    """The range and the kind of the preference parameter that it is for, unless it is λ's."""

    has_mean: ClassVar[bool] = True

    @property
    def range(self) -> Domain:
        return LAM if self.support is None else Domain(*self.support)

    def domain_of(self, declared: Domain) -> Domain:
        """The fields that are declared as λs are values of whatever this is a distribution of."""
        if self.support is None or declared.kind not in ("lam", "log_lam"):
            return declared
        return self.range if declared == LAM else declared._replace(kind="plain")

    def unit(self, lam_unit: Any) -> Any:
        """The size of a typical value."""
        return lam_unit if self.range.kind in ("lam", "per_payoff") else 1.0

    def within(self, domain: Domain, name: str) -> Self:
        """As the distribution of a preference parameter with this range."""
        bound = replaced(self, support=tuple(domain[:3]))
        bound.refuse_outside(f"{name}.")
        return bound

    def refuse_outside(self, prefix: str = "") -> None:
        if not any_traced(self):
            for path, value, domain, _ in named_leaves(self):
                if not domain.holds(np.asarray(value)):
                    checked(value, prefix + path, domain)

    def refuse_as_lam(self) -> None:
        self.refuse_outside()

    @property
    @abc.abstractmethod
    def mean(self) -> Scalar:
        """The population's mean λ."""

    @property
    def lowest(self) -> Scalar:
        """The lower end of the support of λ."""
        raise NotImplementedError

    def log_moment(self, power: Scalar) -> Scalar:
        """`log E[λ ** power]`."""
        raise NotImplementedError

    @property
    @abc.abstractmethod
    def num_nodes(self) -> int:
        """The length of what `nodes` returns."""

    @abc.abstractmethod
    def nodes(self, gap: Scalar, count: int | None = None) -> Nodes:
        """Values and their weights, for payoffs up to `gap` apart. A density takes any `count`."""

    @abc.abstractmethod
    def chart(self, lam_unit: Scalar) -> Chart:
        """The coordinates of all its parameters together, with one λ for all as the first stage."""

    @property
    def persists(self) -> bool:
        """Whether a subject keeps its draw from one choice to the next."""
        return True

    def holds(self, name: str) -> bool:
        """Whether `fit` leaves this field alone."""
        return False

    def scouts(self) -> Float[Array, " scouts"] | None:
        """The values at which `panel_nodes` needs the evidence; `None` if `nodes` are exact."""
        return None

    def panel_nodes(
        self, evidence: Array, gap: Scalar, choices: int, strategies: int, jumps: Array | None
    ) -> Nodes:
        """Values of λ and their log-weights, to integrate each subject's whole likelihood.

        `jumps` are any values of λ at which that likelihood is discontinuous.
        """
        raise NotImplementedError

    def log_average(self, log_terms: Callable[[Scalar], Array], gap: Scalar) -> Array:
        """The logarithm of the mean of `exp(log_terms(λ))`."""
        values, weights = self.nodes(gap)
        return log_mixture(jax.vmap(log_terms)(values), weights)


class Types(Distribution):
    """Finitely many `values` of λ or of a taste. `weights` are relative, and even by default."""

    values: Float[Array, " types"] = field(LAM)
    weights: Float[Array, " types"] = field(WEIGHTS)
    num_types: int = eqx.field(static=True)
    on_grid: bool = eqx.field(static=True)

    def __init__(self, values: Any, weights: Any = None):
        self.values = checked(values, "values")
        if self.values.ndim == 0 or self.values.shape[-1] == 0:
            raise ValueError(f"values must list at least one value, but is {values}")
        self.num_types, self.on_grid = self.values.shape[-1], False
        if weights is None:
            equal = np.full(self.values.shape, 1 / self.num_types, self.values.dtype)
            self.weights = checked(equal, "weights")
            return
        weights = align_rows(weights, values, "weights")
        if checked(weights, "weights").shape[-1:] != (self.num_types,):
            raise ValueError(f"weights must have one entry for each of the {self.num_types} values")
        self.values, self.weights = jnp.broadcast_arrays(self.values, normalised(weights))

    @classmethod
    def free(cls, num_types: int) -> Self:
        """`num_types` types whose values and weights `fit` estimates."""
        if num_types < 1:
            raise ValueError(f"num_types must be at least 1, but is {num_types}")
        return replaced(cls(np.ones(num_types)), values=None, weights=None)

    @classmethod
    def grid(cls, num_types: int = 12) -> Self:
        """A representative agent: `fit` spreads the values over a grid and estimates the weights.

        It describes aggregate play, so subjects do not keep a type.
        """
        return replaced(cls.free(num_types), on_grid=True)

    def starting_value(self, name: str, lam_unit: Any) -> Any:
        if name == "weights":
            return np.full(self.num_types, 1 / self.num_types)
        if self.support is not None:
            spread = self.unit(lam_unit) * np.linspace(0, 0.5, self.num_types)
            return xp.clip(spread, *self.range[:2])
        if self.on_grid:
            return lam_unit * np.r_[0, np.geomspace(*_GRID_ENDS, self.num_types - 1)]
        return lam_unit * np.geomspace(USUAL_LAM, 10 * USUAL_LAM, self.num_types)

    def within(self, domain: Domain, name: str) -> Self:
        if self.on_grid:
            raise ValueError(f"a grid is for lam; give {name} Types.free or a density")
        return super().within(domain, name)

    @property
    def persists(self) -> bool:
        return not self.on_grid

    def holds(self, name: str) -> bool:
        return self.on_grid and name == "values"

    def chart(self, lam_unit: Scalar) -> Chart:
        count, types = self.num_types, np.arange(self.num_types)
        values = array_chart("values", self.values, types, self.range, self.unit(lam_unit))
        weights = array_chart("weights", self.weights, types, WEIGHTS, 1)
        # Each stage adds a type, which has no weight until then.
        coordinates = [each._replace(stage=k) for k, each in enumerate(values.coordinates)] + [
            each._replace(stage=k, neutral=float(k == 0))
            for k, each in enumerate(weights.coordinates)
        ]
        return Chart(
            coordinates,
            xp.concatenate([values.given, weights.given]),
            lambda t: [*values.decode(t[:count]), *weights.decode(t[count:])],
            slice(count, None),
            lambda t: xp.tile(xp.argsort(t[:count], stable=True), 2) + np.repeat([0, count], count),
        )

    @property
    def mean(self) -> Scalar:
        return (self.values * self.weights).sum(-1) / self.weights.sum(-1)

    @property
    def lowest(self) -> Scalar:
        return jnp.where(self.weights > 0, self.values, jnp.inf).min(-1)

    def log_moment(self, power: Scalar) -> Scalar:
        terms = jnp.where(self.weights > 0, power * jnp.log(self.values), 0)
        return jax.nn.logsumexp(terms, b=self.weights / self.weights.sum())

    @property
    def num_nodes(self) -> int:
        return self.num_types

    def nodes(self, gap: Scalar, count: int | None = None) -> Nodes:
        return self.values, self.weights / self.weights.sum()


def weighted_nodes(values: Array, weights: Array) -> Types:
    """Types as they are given, for numbers that have been checked, or that may be NaN."""
    return replaced(Types.free(len(values)), values=values, weights=weights)


def normalised(weights: Any, name: str = "weights") -> Array:
    weights = checked(weights, name, WEIGHTS)
    # The absolute value keeps traced negative weights negative, for `solve` to refuse.
    return weights / abs(weights.sum(-1, keepdims=True))
