"""Continuous distributions of λ, which serve for tastes too."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln, logit
from jaxtyping import Array, Bool, Float

from quantal.agents.charts import NARROWEST, Chart, Coordinate, lam_coordinate, spread_chart
from quantal.agents.distributions import Distribution, Nodes, Scalar
from quantal.arrays import xp
from quantal.parameters import (
    LAM,
    NONNEGATIVE,
    POSITIVE,
    REAL,
    USUAL_LAM,
    Domain,
    any_traced,
    field,
    optional,
)
from quantal.quadrature import exp_remainder, find_peaks, split_gauss_legendre

_POSITIVE_LAM = Domain(0.0, kind="lam", strict=True)
_LOG_LAM = Domain(kind="log_lam")

# Scouts lie a quarter apart near z = 0, and reach a subject far out in a narrow density's tail.
_SCOUTS = np.sinh(np.linspace(-12, 12, 97))
# A share of 1e-11 is far below the accuracy that a log-likelihood is given to.
_NEGLIGIBLE_LOG_MASS = 25
# Left of here, every density is smooth enough for nodes that spread out.
_TAIL_STARTS_BY = -3
_NODES_PER_E_FOLD = 5
# Over this range of log λ, nodes stay within a posterior's standard deviation of each other.
_LOG_LAM_RANGE = 32
_USUAL_TASTES = 0.05, 0.7
# Where the odd and the even nodes agree this well, all of them together are exact to its square.
_RESOLVED = 1e-5
MAX_PANEL = 1 << 27
# From a spread that data can hardly tell from none, to a standard deviation twice the mean.
_USUAL_SPREADS = 0.02, 1.5


class Continuous(Distribution):
    """A density, integrated by the trapezoid rule in a coordinate z that is logarithmic near 0.

    When payoffs are far apart, nearly all errors come from agents with λ near `1 / gap`, so the
    nodes reach down to there.
    """

    _is_bounded: ClassVar[bool] = False
    _widest_spacing: ClassVar[float] = 0.25
    _widest_spread: ClassVar[float]
    _spread_limits: ClassVar[tuple[bool, bool]]

    @abc.abstractmethod
    def _mean_and_spread(self) -> tuple[Scalar, Scalar]:
        """The spread is 0 for a single λ, and about linear in the variance from there."""

    @abc.abstractmethod
    def _parameters(self, mean: Scalar, spread: Scalar) -> tuple[Scalar, Scalar]:
        """Undo `_mean_and_spread`."""

    def chart(self, lam_unit: Scalar) -> Chart:
        (mean, spread), widest = self._mean_and_spread(), self._widest_spread
        guesses = _USUAL_SPREADS[0], min(widest, _USUAL_SPREADS[1])
        width = Coordinate("spread", NARROWEST, widest, guesses, self._spread_limits)
        level, unit = lam_coordinate("mean", NARROWEST), self.unit(lam_unit)
        if self.support is not None:
            level = level._replace(is_lam=False, guesses=_USUAL_TASTES)
        return Chart(
            [level, width._replace(stage=1, neutral=NARROWEST)],
            xp.stack([xp.arcsinh(mean / unit), spread]),
            lambda t: self._parameters(unit * xp.sinh(t[0]), t[1]),
        )

    def within(self, domain: Domain, name: str) -> Self:
        if not self._is_bounded and (domain.lower > 0 or domain.upper < math.inf):
            raise ValueError(
                f"a {type(self).__name__} takes every positive value, but {name} must be "
                f"{domain.describe()}; try Normal or Uniform"
            )
        return super().within(domain, name)

    @abc.abstractmethod
    def _lam_at(self, z: Array) -> Array: ...

    @abc.abstractmethod
    def _z_at(self, lam: Array) -> Array:
        """Undo `_lam_at`."""

    @abc.abstractmethod
    def _log_density(self, z: Array) -> Array:
        """Up to a constant."""

    @abc.abstractmethod
    def _span(self, gap: Scalar) -> tuple[Scalar, Scalar]:
        """The range of z that matters at this gap."""

    @property
    def lowest(self) -> Scalar:
        return jnp.zeros_like(self.mean)

    @property
    def num_nodes(self) -> int:
        return 128

    def _lattice(self, gap: Scalar, count: int) -> tuple[Array, Array]:
        bottom, top = lax.stop_gradient(self._span(gap))
        spacing = jnp.minimum((top - bottom) / (count - 1), self._widest_spacing)
        z = top - spacing * np.arange(count, dtype=spacing.dtype)
        log_weights = self._log_density(z)
        # Each end node also stands for the geometric tail beyond it.
        decay = jnp.stack([log_weights[0] - log_weights[1], log_weights[-1] - log_weights[-2]])
        first, last = -jnp.log(-jnp.expm1(jnp.minimum(decay, -1e-6)))
        return z, log_weights + jnp.concatenate([first[None], jnp.zeros_like(z[2:]), last[None]])

    def nodes(self, gap: Scalar, count: int | None = None) -> Nodes:
        z, log_weights = self._lattice(gap, count or self.num_nodes)
        return self._lam_at(z), jax.nn.softmax(log_weights)

    def split_nodes(self, gap: Scalar, jumps: Float[Array, " jumps"]) -> Nodes:
        """Return nodes and weights for an integrand that is discontinuous at the λs `jumps`."""
        z, log_weights = self._lattice(gap, self.num_nodes)
        values, log_weights = self._split_lattice(z[::-1], log_weights[::-1], jumps)
        return values, jnp.exp(log_weights)

    def _split_lattice(self, z: Array, log_weights: Array, jumps: Float[Array, " jumps"]) -> Nodes:
        """Replace an increasing lattice by a rule that is split at `jumps`; return log-weights."""
        ends = z[np.array([0, -1])]
        lowest, highest = lax.stop_gradient(self._lam_at(ends))
        is_inside = (jumps > lowest) & (jumps < highest)
        breaks = self._z_at(jnp.where(is_inside, jumps, lax.stop_gradient(self.mean)))
        inner, log_widths = split_gauss_legendre(z, jnp.where(is_inside, breaks, jnp.inf))
        # Each end node keeps the weight of the tail beyond it, less its half of the first cell.
        spacing = jnp.diff(z)[np.array([0, -1])]
        end_density = self._log_density(ends)
        tail_cells = jnp.exp(log_weights[np.array([0, -1])] - end_density) - 0.5
        tails = end_density + jnp.log(spacing * tail_cells)
        log_weights = jnp.concatenate([tails, self._log_density(inner) + log_widths])
        return self._lam_at(jnp.concatenate([ends, inner])), jax.nn.log_softmax(log_weights)

    def scouts(self) -> Float[Array, " scouts"]:
        return self._lam_at(_SCOUTS.astype(self.mean.dtype))

    def panel_nodes(
        self, evidence: Array, gap: Scalar, choices: int, strategies: int, jumps: Array | None
    ) -> Nodes:
        """Even nodes cover wherever the density or any subject's posterior has mass.

        More spread out over the left tail (the double-exponential rule of Takahasi and Mori, 1974),
        from where the log-likelihood of so many `choices` has become flat.
        """
        if choices > MAX_PANEL:
            raise ValueError(f"a subject makes more than {MAX_PANEL:,} choices, which is the limit")
        # One choice among J strategies holds up to about (1 + log J)² / 4 of information on log λ.
        count = math.ceil(_LOG_LAM_RANGE * math.sqrt(choices) * (1 + math.log(strategies)) / 2)
        steepest = lax.stop_gradient(choices * gap * (1 + self.lowest * gap))
        still, z = lax.stop_gradient(self), _SCOUTS.astype(evidence.dtype)
        heights = jnp.pad(evidence, ((1, 0), (0, 0))) + still._log_density(z)[None]
        heights = jnp.where(jnp.isnan(heights), -jnp.inf, heights)
        massive = (heights > heights.max(1, keepdims=True) - _NEGLIGIBLE_LOG_MASS).any(0)
        flat = ((still.scouts() - still.lowest) * steepest < 0.1) & (z < _TAIL_STARTS_BY)
        top = jnp.where(massive[:-1], z[1:], 0).max()
        bottom = jnp.maximum(
            jnp.where(massive[1:], z[:-1], 0).min(), jnp.where(flat, z, z[0]).max()
        )
        spacing = (top - bottom) / count
        tail = math.ceil(_NODES_PER_E_FOLD * (math.log(count) + 5))
        steps = np.arange(-tail, count + 1, dtype=z.dtype)
        stretch = np.exp(-steps / _NODES_PER_E_FOLD)
        z = bottom + spacing * (steps - _NODES_PER_E_FOLD * stretch)
        if jumps is not None:
            return self._split_lattice(z, self._log_density(z), jumps)
        return self._lam_at(z), jax.nn.log_softmax(self._log_density(z) + np.log1p(stretch))

    def log_average(self, log_terms: Callable[[Scalar], Array], gap: Scalar) -> Array:
        z, log_weights = self._lattice(gap, self.num_nodes)
        terms = jax.vmap(log_terms)(self._lam_at(z)) + log_weights[:, None]
        halves = jax.nn.logsumexp(terms.reshape(-1, 2, terms.shape[1]), 0)
        bulk = jnp.logaddexp(*halves)
        is_resolved = (abs(halves[0] - halves[1]) < _RESOLVED).all()
        refined = lax.cond(
            is_resolved, lambda: bulk, lambda: self._refined(log_terms, gap, z, bulk)
        )
        return refined - jax.nn.logsumexp(log_weights)

    def _refined(self, log_terms: Callable, gap: Scalar, z: Array, bulk: Array) -> Array:
        def own_terms(z: Float[Array, "points terms"]) -> Array:
            terms = jax.vmap(jax.vmap(log_terms))(self._lam_at(z))
            return jnp.diagonal(terms, 0, 1, 2) + self._log_density(z)

        # A narrow density's nodes stop short of where a hopeless strategy's choosers are,
        # so each strategy also gets finer nodes around its own peak, used if they hold all of it.
        bottom = jnp.full_like(bulk, self._span(gap)[0])
        peaks = find_peaks(
            lambda z: lax.stop_gradient(own_terms(z)), bottom, jnp.full_like(bulk, z[0]), 6
        )
        offsets = (z[0] - z[1]) / 2 * np.arange(-64, 65, dtype=z.dtype)
        terms = own_terms(offsets[:, None] + peaks[None])
        tail = jax.nn.logsumexp(terms, 0) - math.log(2)
        complete = jnp.maximum(terms[0], terms[-1]) < tail - 21
        return jnp.where(complete | (tail > bulk + 1e-7), tail, bulk)


class Uniform(Continuous):
    """Uniform between `low` and `high`."""

    low: Scalar = field(LAM)
    high: Scalar = field(LAM)

    _is_bounded: ClassVar[bool] = True
    _widest_spacing: ClassVar[float] = math.inf
    _widest_spread: ClassVar[float] = 1.0
    _spread_limits: ClassVar[tuple[bool, bool]] = False, False

    def __init__(self, low: Any = None, high: Any = None):
        self.low, self.high = optional(low, "low", REAL), optional(high, "high", REAL)
        given = low is not None and high is not None and not any_traced((low, high))
        if given and np.any(np.asarray(low) > np.asarray(high)):
            raise ValueError(f"low must be at most high, but {low} > {high}")

    def starting_value(self, name: str, lam_unit: Any) -> Any:
        width = 2 * USUAL_LAM * lam_unit if self.support is None else self.unit(lam_unit) / 2
        return xp.clip(0.0 if name == "low" else self.low + width, *self.range[:2])

    def chart(self, lam_unit: Scalar) -> Chart:
        if self.support is None:
            return super().chart(lam_unit)

        def ends(centre: Scalar, reach: Scalar) -> list[Scalar]:
            return [xp.clip(centre + side * reach, *self.range[:2]) for side in (-1, 1)]

        reach = (self.high - self.low) / 2
        return spread_chart(self.mean, reach, self.range, self.unit(lam_unit), ends)

    def _mean_and_spread(self) -> tuple[Scalar, Scalar]:
        return self.mean, ((self.high - self.low) / (self.high + self.low + 1e-30)) ** 2

    def _parameters(self, mean: Scalar, spread: Scalar) -> tuple[Scalar, Scalar]:
        return mean * (1 - xp.sqrt(spread)), mean * (1 + xp.sqrt(spread))

    def is_consistent(self) -> Bool[Array, ""]:
        return self.low <= self.high

    @property
    def mean(self) -> Scalar:
        return (self.low + self.high) / 2

    @property
    def lowest(self) -> Scalar:
        return self.low

    def log_moment(self, power: Scalar) -> Scalar:
        span, rise = jnp.log(self.high / self.low), power + 1
        integral = jnp.where(abs(rise) < 1e-9, span, -jnp.expm1(-rise * span) / rise)
        ratio = jnp.where(span > 0, integral / -jnp.expm1(-span), 1)
        return power * jnp.log(self.high) + jnp.log(ratio)

    def _lam_at(self, z: Array) -> Array:
        return self.low + (self.high - self.low) * jax.nn.sigmoid(z)

    def _z_at(self, lam: Array) -> Array:
        width = self.high - self.low
        return logit(jnp.where(width > 0, (lam - self.low) / jnp.where(width > 0, width, 1), 0.5))

    def _log_density(self, z: Array) -> Array:
        return jax.nn.log_sigmoid(z) + jax.nn.log_sigmoid(-z)

    def _span(self, gap: Scalar) -> tuple[Scalar, Scalar]:
        # Probit's tail falls off on the scale of 1 / (low × gap²).
        steepness = (self.high - self.low) * gap * (1 + self.low * gap)
        return -10 - jnp.log1p(steepness), jnp.full_like(steepness, 10)

    def log_average(self, log_terms: Callable[[Scalar], Array], gap: Scalar) -> Array:
        return Distribution.log_average(self, log_terms, gap)


class Gamma(Continuous):
    """A gamma distribution, whose mean is `shape × scale`."""

    shape: Scalar = field(POSITIVE)
    scale: Scalar = field(_POSITIVE_LAM)

    # At a shape of 1/50, nine agents in ten have under a fifth of the mean.
    _widest_spread: ClassVar[float] = math.log1p(50)
    _spread_limits: ClassVar[tuple[bool, bool]] = True, True

    def __init__(self, shape: Any = None, scale: Any = None):
        self.shape = optional(shape, "shape", POSITIVE)
        self.scale = optional(scale, "scale", _POSITIVE_LAM)

    @property
    def mean(self) -> Scalar:
        return self.shape * self.scale

    def _mean_and_spread(self) -> tuple[Scalar, Scalar]:
        return self.mean, xp.log1p(1 / self.shape)

    def _parameters(self, mean: Scalar, spread: Scalar) -> tuple[Scalar, Scalar]:
        return 1 / xp.expm1(spread), mean * xp.expm1(spread)

    def log_moment(self, power: Scalar) -> Scalar:
        moment = power * jnp.log(self.scale) + gammaln(self.shape + power) - gammaln(self.shape)
        return jnp.where(self.shape + power > 0, moment, jnp.inf)

    def _lam_at(self, z: Array) -> Array:
        return self.mean * jnp.exp(z * lax.rsqrt(self.shape))

    def _z_at(self, lam: Array) -> Array:
        return jnp.log(lam / self.mean) * jnp.sqrt(self.shape)

    def _log_density(self, z: Array) -> Array:
        return -z * z * exp_remainder(z * lax.rsqrt(self.shape))

    def _span(self, gap: Scalar) -> tuple[Scalar, Scalar]:
        root = jnp.sqrt(self.shape)
        margin = 18 / (1 + self.shape) + 6.5 / jnp.sqrt(1 + self.shape)
        bottom = -jnp.log1p(self.mean * gap / jnp.minimum(root, self.shape)) - margin
        return root * bottom, root * jnp.log1p(6.5 / root + 20 / self.shape)


class LogNormal(Continuous):
    """A value whose logarithm is normal, with mean `mu` and standard deviation `sigma`."""

    mu: Scalar = field(_LOG_LAM)
    sigma: Scalar = field(NONNEGATIVE)

    # At a sigma of 4, the mean is 3,000 times the median.
    _widest_spread: ClassVar[float] = math.log1p(4**2)
    _spread_limits: ClassVar[tuple[bool, bool]] = False, True

    def __init__(self, mu: Any = None, sigma: Any = None):
        self.mu, self.sigma = optional(mu, "mu", _LOG_LAM), optional(sigma, "sigma", NONNEGATIVE)

    @property
    def mean(self) -> Scalar:
        return jnp.exp(self.log_moment(1))

    def _mean_and_spread(self) -> tuple[Scalar, Scalar]:
        return xp.exp(self.log_moment(1)), xp.log1p(self.sigma**2)

    def _parameters(self, mean: Scalar, spread: Scalar) -> tuple[Scalar, Scalar]:
        return xp.log(mean) - xp.expm1(spread) / 2, xp.sqrt(xp.expm1(spread))

    @property
    def lowest(self) -> Scalar:
        return jnp.where(self.sigma > 0, 0, self.mean)

    def log_moment(self, power: Any) -> Scalar:
        return power * self.mu + (power * self.sigma) ** 2 / 2

    def _lam_at(self, z: Array) -> Array:
        return jnp.exp(self.mu + self.sigma * z)

    def _z_at(self, lam: Array) -> Array:
        return (jnp.log(lam) - self.mu) / jnp.where(self.sigma > 0, self.sigma, 1)

    def _log_density(self, z: Array) -> Array:
        return -z * z / 2

    def _span(self, gap: Scalar) -> tuple[Scalar, Scalar]:
        stakes = jnp.exp(self.mu) * gap
        # The two terms bound how far errors pull the peak, for wide and for narrow densities.
        pull = jnp.minimum(
            jnp.log1p(stakes) / (self.sigma + 1e-12), self.sigma * stakes * (1 + stakes)
        )
        return -jnp.maximum(pull + 3.5, 7), 6.5 + self.sigma
