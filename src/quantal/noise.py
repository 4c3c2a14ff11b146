"""Noise that is added, independently, to each strategy's λ × payoff.

For your own, subclass `Noise` or pass two functions to `Custom`. It must be unimodal with its
mode at 0, positive everywhere, smooth away from the mode, and of a scale near 1.
"""

import abc
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from quantal.quadrature import find_peaks, gauss_legendre, log_mixture
from quantal.user_code import snapshot_function

Vector = Float[Array, " strategies"]
_LOG_HALF = -math.log(2)
_INNER_ORDER, _OUTER_ORDER = 40, 112


class Noise(eqx.Module):
    """A distribution of noise, given by its log-density and log-CDF."""

    @abc.abstractmethod
    def log_pdf(self, x: Array) -> Array:
        """The log-density, element by element."""

    @abc.abstractmethod
    def log_cdf(self, x: Array) -> Array:
        """The log-CDF, element by element."""

    def log_probs(self, utilities: Vector) -> Vector:
        """The log-chance that each strategy looks best. The largest utility is 0."""
        fixed, noise = lax.stop_gradient((utilities, self))

        def heights(levels: Array) -> Array:
            return jnp.diagonal(
                noise._log_integrands(levels[..., None] - fixed[None, None]), 0, 1, 2
            )

        # Under thin tails, an unlikely strategy's integrand peaks far from every utility.
        peaks = find_peaks(heights, fixed, jnp.zeros_like(fixed), rounds=8)
        return self._integrate(utilities, jnp.concatenate([utilities, peaks]))

    def probs(self, utilities: Vector) -> Vector:
        return jnp.exp(self._integrate(utilities, utilities))

    def equivalent_gap(self, gaps: Float[Array, "types n"], weights: Array) -> Array | None:
        # The gap at which one agent errs as often as types do at these, if it has a closed form.
        return None

    def mixed_probs(self, utilities: Vector, lams: Array, weights: Array) -> Vector:
        # Those of a population in which these λs have these weights.
        return (weights[:, None] * jax.vmap(lambda lam: self.probs(lam * utilities))(lams)).sum(0)

    def num_terms(self, size: int) -> int:
        # The nodes of the quadrature, for `size` strategies.
        return 4 * size * _INNER_ORDER + 2 * _OUTER_ORDER

    @property
    def tail_index(self) -> Float[Array, ""]:
        """α if the heavier tail falls like `x ** -α`, and infinity if both fall faster."""
        near, far = (self.log_pdf(jnp.array([-x, x])).max() for x in (1e12, 1e13))
        index = (near - far) / math.log(10) - 1
        return jnp.where(index < 1e3, index, jnp.inf)

    def _log_integrands(self, draws: Float[Array, "*levels strategies"]) -> Array:
        """The density that each strategy, with this draw, sets a level that no other reaches."""
        own = np.eye(draws.shape[-1], dtype=bool).reshape(
            (1,) * (draws.ndim - 1) + draws.shape[-1:] * 2
        )
        return self.log_pdf(draws) + jnp.where(own, 0, self.log_cdf(draws)[..., None, :]).sum(-1)

    def _integrate(self, utilities: Vector, breaks: Array) -> Vector:
        """Integrate over the winning level, with nodes that thin out away from each break."""
        breaks = jnp.sort(breaks)
        halves = jnp.log1p(jnp.diff(breaks) / 2)
        farthest = jnp.full(1, -math.log(jnp.finfo(breaks.dtype).eps), breaks.dtype)
        pieces = [
            (breaks[:1], -1, farthest, _OUTER_ORDER),
            (breaks[:-1], 1, halves, _INNER_ORDER),
            (breaks[1:], -1, halves, _INNER_ORDER),
            (breaks[-1:], 1, farthest, _OUTER_ORDER),
        ]
        draws, weights = [], []
        for origins, side, reach, order in pieces:
            nodes, node_weights = gauss_legendre(order, breaks.dtype)
            distances = jnp.expm1(jnp.outer(reach, nodes**2))
            weights.append(((distances + 1) * jnp.outer(reach, 2 * nodes * node_weights)).ravel())
            offsets = origins[:, None, None] - utilities[None, None]
            draws.append((offsets + side * distances[..., None]).reshape(-1, len(utilities)))
        levels = jnp.concatenate(draws)
        # Far out, a density may overflow to NaN, and would take the gradient with it.
        usable = jnp.isfinite(lax.stop_gradient(self.log_pdf(levels) + self.log_cdf(levels)))
        usable = (usable & (self.log_cdf(levels) > -1e30)).all(1, keepdims=True)
        terms = jnp.where(usable, self._log_integrands(jnp.where(usable, levels, 0)), -jnp.inf)
        return jax.nn.log_softmax(log_mixture(terms, jnp.concatenate(weights)))


class Custom(Noise):
    """Noise from two JAX functions, such as `jax.scipy.stats.norm.logpdf` and `logcdf`."""

    log_pdf_fn: Callable[[Array], Array] = eqx.field(static=True)
    log_cdf_fn: Callable[[Array], Array] = eqx.field(static=True)

    def __init__(self, log_pdf: Callable[[Array], Array], log_cdf: Callable[[Array], Array]):
        self.log_pdf_fn = snapshot_function(log_pdf)
        self.log_cdf_fn = snapshot_function(log_cdf)

    def log_pdf(self, x: Array) -> Array:
        return self.log_pdf_fn(x)

    def log_cdf(self, x: Array) -> Array:
        return self.log_cdf_fn(x)


@jax.custom_jvp
def _softmax(utilities: Vector) -> Vector:
    odds = jnp.exp(utilities)
    return odds * (1 / odds.sum(0, keepdims=True))


@jax.custom_jvp
def _log_softmax(utilities: Vector) -> Vector:
    return utilities - jnp.log(jnp.exp(utilities).sum())


_softmax.defjvps(lambda change, probs, _: probs * (change - (probs * change).sum(0, keepdims=True)))
_log_softmax.defjvps(lambda change, _, at: change - (_softmax(at) * change).sum())


class Gumbel(Noise):
    """Standard Gumbel noise, which gives logit."""

    def log_pdf(self, x: Array) -> Array:
        return -x - jnp.exp(-x)

    def log_cdf(self, x: Array) -> Array:
        return -jnp.exp(-x)

    def log_probs(self, utilities: Vector) -> Vector:
        return _log_softmax(utilities)

    def probs(self, utilities: Vector) -> Vector:
        return _softmax(utilities)

    def equivalent_gap(self, gaps: Float[Array, "types n"], weights: Array) -> Array:
        # The odds of being right exceed 1 by twice the edge over the error.
        edge = (weights[:, None] * jnp.tanh(gaps / 2)).sum(0)
        least = jnp.where(weights[:, None] > 0, gaps, jnp.inf).min(0)
        odds = jnp.exp(jnp.minimum(least[None] - gaps, 0))
        error = (weights[:, None] * odds / (1 + odds * jnp.exp(-least)[None])).sum(0)
        return least + jnp.log1p(jnp.expm1(-least) + edge / error)

    def mixed_probs(self, utilities: Vector, lams: Array, weights: Array) -> Vector:
        # With the types last, XLA vectorises over them.
        return (self.probs(utilities[:, None] * lams[None]) * weights[None]).sum(1)

    def num_terms(self, size: int) -> int:
        return 1


class _KnownDifference(Noise):
    """Noise for which the difference of two draws has a closed form."""

    @abc.abstractmethod
    def _log_reversal(self, gap: Array) -> Array:
        """The log-chance that the worse of two strategies looks better, for `gap` ≥ 0."""

    def _many_log_probs(self, utilities: Vector) -> Vector:
        return self._integrate(utilities, utilities)

    def _many_probs(self, utilities: Vector) -> Vector:
        return jnp.exp(self._many_log_probs(utilities))

    def log_probs(self, utilities: Vector) -> Vector:
        if len(utilities) != 2:
            return self._many_log_probs(utilities)
        lead = utilities[0] - utilities[1]
        worse = self._log_reversal(jnp.where(lead >= 0, lead, -lead))
        pair = jnp.stack([jnp.log1p(-jnp.exp(worse)), worse])
        return jnp.where(lead >= 0, pair, pair[::-1])

    def probs(self, utilities: Vector) -> Vector:
        return (
            jnp.exp(self.log_probs(utilities))
            if len(utilities) == 2
            else self._many_probs(utilities)
        )

    def num_terms(self, size: int) -> int:
        return 1 if size == 2 else super().num_terms(size) // 2


class Normal(_KnownDifference):
    """Standard normal noise, which gives probit."""

    def log_pdf(self, x: Array) -> Array:
        return -0.5 * x * x - 0.5 * math.log(2 * math.pi)

    def log_cdf(self, x: Array) -> Array:
        # JAX's log_ndtr loses its derivative to cancellation far in the tail.
        far = x < (-20 if x.dtype == np.float64 else -10)
        deep, near = jnp.where(far, x, -20), jnp.where(far, 0, x)
        series = jnp.polyval(
            np.array([-135135, 10395, -945, 105, -15, 3, -1, 0], x.dtype), deep**-2
        )
        ratio = jnp.where(far, (1 + series) / -deep, 0.5 * lax.erfc(-near / math.sqrt(2)))
        return jnp.log(ratio) + jnp.where(far, self.log_pdf(deep), 0)

    def _log_reversal(self, gap: Array) -> Array:
        return self.log_cdf(-gap / math.sqrt(2))

    def equivalent_gap(self, gaps: Float[Array, "types n"], weights: Array) -> Array:
        edge = (weights[:, None] * lax.erf(gaps / 2)).sum(0)
        log_error = jnp.minimum(log_mixture(self._log_reversal(gaps), weights), _LOG_HALF)

        def improved(z: Array) -> Array:
            # Halley's method on the logarithm of the tail, whose slope is the hazard.
            log_tail = self.log_cdf(-z)
            hazard = jnp.where(z < 1e4, jnp.exp(self.log_pdf(z) - log_tail), z + 1 / z)
            step = (log_tail - log_error) / hazard
            return z + step / (1 + step * (hazard - z) / 2)

        # Abramowitz and Stegun's 26.2.22 is within 0.003, and each step cubes that.
        root = jnp.sqrt(-2 * log_error)
        start = root - (2.30753 + 0.27061 * root) / (1 + root * (0.99229 + 0.04481 * root))
        return jnp.where(
            edge < 0.5, 2 * lax.erf_inv(edge), math.sqrt(2) * improved(improved(start))
        )

    def _grid(self, size: int, dtype: np.dtype) -> np.ndarray:
        """The trapezoid rule converges geometrically once its step is below the narrowest peak."""
        return np.arange(-7, 6.6, min(0.5, 0.9 / math.sqrt(size)), dtype=dtype)

    def _three_probs(self, utilities: Vector) -> Vector:
        """Orthants of a bivariate normal with correlation ½, by Plackett's integral."""
        ahead = (utilities - jnp.roll(utilities, 1)) / 2
        # One call serves both tails: the smaller keeps its digits, and the larger needs none.
        is_ahead = ahead > 0
        tail = lax.optimization_barrier(0.5 * lax.erfc(jnp.where(is_ahead, ahead, -ahead)))
        beats_previous, loses = (
            jnp.where(is_ahead, 1 - tail, tail),
            jnp.where(is_ahead, tail, 1 - tail),
        )
        other = -jnp.roll(ahead, -1)
        nodes, weights = gauss_legendre(10, utilities.dtype)
        sines = np.sin(nodes * (math.pi / 6))[:, None]
        spread = (ahead * ahead + other * other)[None] - 2 * sines * (ahead * other)[None]
        bells = lax.optimization_barrier(jnp.exp(spread * (1 / (sines**2 - 1))))
        together = (weights[:, None] / 12 * bells).sum(0)
        masses = beats_previous * jnp.roll(loses, -1) + together
        return masses * (1 / masses.sum())

    def _many_probs(self, utilities: Vector) -> Vector:
        if len(utilities) == 3:
            return self._three_probs(utilities)
        draws = self._grid(len(utilities), utilities.dtype)[:, None] - utilities[None]
        cdf = lax.optimization_barrier(0.5 * lax.erfc(-draws / math.sqrt(2)))
        masses = (jnp.exp(-0.5 * draws * draws) / cdf * cdf.prod(1, keepdims=True)).sum(0)
        return masses / masses.sum()

    def _many_log_probs(self, utilities: Vector) -> Vector:
        others = ~np.eye(len(utilities), dtype=bool)
        leads = utilities[:, None] - utilities[None]

        def log_integrand(draws: Vector, leads: Array) -> Vector:
            beaten = jnp.where(others, self.log_cdf(draws[:, None] + leads), 0)
            return self.log_pdf(draws) + beaten.sum(1)

        def towards_peak(_: int, draws: Vector) -> Vector:
            # Newton's method, with the inverse Mills ratio taken as a hyperbola.
            margins = draws[:, None] + lax.stop_gradient(leads)
            radius = jnp.sqrt(margins * margins + 1)
            pull = jnp.where(others, (radius - margins) / 2, 0)
            return draws + (pull.sum(1) - draws) / (1 + (pull / radius).sum(1))

        peaks = lax.fori_loop(0, 8, towards_peak, jnp.zeros_like(utilities))
        grid = self._grid(len(utilities), utilities.dtype)
        terms = jax.vmap(log_integrand, (0, None))(grid[:, None] + peaks[None], leads)
        return jax.nn.log_softmax(jax.nn.logsumexp(terms, 0))

    def num_terms(self, size: int) -> int:
        return 1 if size == 2 else len(self._grid(size, np.dtype(float)))


class Logistic(_KnownDifference):
    """Standard logistic noise."""

    def log_pdf(self, x: Array) -> Array:
        return jax.nn.log_sigmoid(x) + jax.nn.log_sigmoid(-x)

    def log_cdf(self, x: Array) -> Array:
        return jax.nn.log_sigmoid(x)

    def _log_reversal(self, gap: Array) -> Array:
        # (z e^z − e^z + 1) / (e^z − 1)², which near 0 is a ratio of two power series.
        small, large = jnp.where(gap < 1, gap, 0), jnp.where(gap < 1, 1, gap)
        powers = range(19, -1, -1)
        above = np.array([(n + 1) / math.factorial(n + 2) for n in powers], gap.dtype)
        below = np.array([1 / math.factorial(n + 1) for n in powers], gap.dtype)
        near = jnp.log(jnp.polyval(above, small) / jnp.polyval(below, small) ** 2)
        shortfall = jnp.expm1(-large)
        return jnp.where(gap < 1, near, jnp.log((large + shortfall) / shortfall**2) - large)


class Laplace(_KnownDifference):
    """Standard Laplace noise."""

    def log_pdf(self, x: Array) -> Array:
        return _LOG_HALF - abs(x)

    def log_cdf(self, x: Array) -> Array:
        upper = jnp.log1p(-0.5 * jnp.exp(-jnp.where(x > 0, x, 0)))
        return jnp.where(x > 0, upper, _LOG_HALF + x)

    def _log_reversal(self, gap: Array) -> Array:
        return _LOG_HALF - gap + jnp.log1p(gap / 2)


class Cauchy(_KnownDifference):
    """Standard Cauchy noise."""

    def log_pdf(self, x: Array) -> Array:
        return -math.log(math.pi) - jnp.log1p(x * x)

    def log_cdf(self, x: Array) -> Array:
        return jnp.log(jnp.arctan2(1, -x) / math.pi)

    def _log_reversal(self, gap: Array) -> Array:
        return self.log_cdf(-gap / 2)


NAMED: dict[str, Callable[[], Noise]] = {
    "logit": Gumbel,
    "probit": Normal,
    "logistic": Logistic,
    "laplace": Laplace,
    "cauchy": Cauchy,
}
"""The noises by the names that the command line and `study` give their responses."""
