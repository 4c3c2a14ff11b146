"""Responses: how a population's choice probabilities follow from its payoffs."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from quantal.agents.distributions import Distribution, Nodes
from quantal.noise import NAMED, Gumbel, Noise, Normal
from quantal.parameters import LAM, Domain, Valued, checked, field, optional, replaced
from quantal.quadrature import IMPOSSIBLE
from quantal.segments import firsts

Vector = Float[Array, " strategies"]
Response = Callable[[Vector], Vector]

_CORRELATION = Domain(-1.0, 1.0, "constant", strict=True)
# Safely above a half, so that only one choice can be so likely.
_LIKELY = math.log(0.75)


def log_response(response: Response, payoffs: Vector) -> Vector:
    """Log-probabilities of any response, from its own `log_probs` if it has one."""
    if hasattr(response, "log_probs"):
        return response.log_probs(payoffs)
    return jnp.log(response(payoffs))


def rough_log_response(response: Response, payoffs: Vector) -> Vector:
    """The same for a caller that will `sharpen` them, or a mixture of them."""
    if isinstance(response, LamResponse):
        return response._rough_log_probs(payoffs)
    return log_response(response, payoffs)


def evaluations(response: Response, size: int) -> int:
    """How many terms the response sums over for each strategy, to budget memory."""
    if not isinstance(response, LamResponse):
        return 1
    return response.noise.num_terms(size) * getattr(response.lam, "num_nodes", 1)


class LamResponse(Valued):
    """A response in which each agent multiplies payoffs by its own λ, then adds noise."""

    lam: Any = field(LAM)

    is_built_in: ClassVar[bool] = True

    @property
    @abc.abstractmethod
    def noise(self) -> Noise:
        """What is added to each strategy's λ × payoff."""

    def __call__(self, payoffs: Any) -> Vector:
        """The population's choice probabilities."""
        utilities = self._utilities(payoffs)
        if not isinstance(self.lam, Distribution):
            return self.noise.probs(self.lam * utilities)
        return self.noise.mixed_probs(utilities, *self.lam.nodes(-utilities.min()))

    def log_probs(self, payoffs: Any) -> Vector:
        """Their logarithms, accurate where the probabilities round to 0 or 1."""
        return sharpen(self._rough_log_probs(payoffs))

    def _rough_log_probs(self, payoffs: Any) -> Vector:
        utilities = self._utilities(payoffs)
        if not isinstance(self.lam, Distribution):
            return self.noise.log_probs(self.lam * utilities)
        return self.lam.log_average(
            lambda lam: self.noise.log_probs(lam * utilities), -utilities.min()
        )

    def nodes(self, gap: Float[Array, ""]) -> Nodes:
        """The population as weighted values of λ, for payoffs up to `gap` apart."""
        if isinstance(self.lam, Distribution):
            return self.lam.nodes(gap * self.payoff_unit)
        return jnp.reshape(self.lam, 1), jnp.ones(1, gap.dtype)

    def with_lam(self, lam: Any) -> Self:
        """The same noise with another λ, or another distribution of it."""
        return replaced(self, lam=_as_lam(lam))

    @property
    def mean_lam(self) -> Float[Array, ""]:
        return self.lam.mean if isinstance(self.lam, Distribution) else self.lam

    @property
    def payoff_unit(self) -> Any:
        """The factor that turns λ × payoff into units of standard, independent noise."""
        return 1.0

    def _utilities(self, payoffs: Any) -> Vector:
        parts = vars(self.lam).values() if isinstance(self.lam, Distribution) else [self.lam]
        if any(part is None for part in parts):
            raise ValueError("lam has no value: give one, or estimate it with fit")
        if jnp.ndim(self.mean_lam) != 0:
            raise ValueError(
                f"lam has shape {jnp.shape(self.mean_lam)}: for several types in one population "
                "use Types, and for a batch use jax.vmap"
            )
        payoffs = checked(payoffs, "payoffs")
        if payoffs.ndim != 1:
            raise ValueError(f"payoffs must have one axis, but have shape {payoffs.shape}")
        return (payoffs - lax.stop_gradient(payoffs.max())) * self.payoff_unit


def _as_lam(lam: Any) -> Any:
    if not isinstance(lam, Distribution):
        return optional(lam, "lam", LAM)
    lam = replaced(lam, support=None) if lam.support else lam
    lam.refuse_as_lam()
    return lam


@jax.custom_jvp
def sharpen(log_probs: Vector) -> Vector:
    """Recompute the likeliest choice from the others, as its logarithm may have rounded to 0."""
    likeliest = log_probs > _LIKELY
    others = jnp.where(likeliest, 0, jnp.exp(log_probs)).sum()
    return jnp.where(likeliest, jnp.log1p(-jnp.where(likeliest.any(), others, 0)), log_probs)


@sharpen.defjvps
def _(change: Vector, sharp: Vector, log_probs: Vector) -> Vector:
    likeliest = log_probs > _LIKELY
    others = jnp.where(likeliest, 0, jnp.exp(log_probs) * change).sum()
    return jnp.where(likeliest, -others * jnp.exp(-jnp.where(likeliest, sharp, 0)), change)


class Logit(LamResponse):
    """`softmax(λ × payoffs)`, for one `lam` or averaged over a distribution of it."""

    def __init__(self, lam: Any = None):
        self.lam = _as_lam(lam)

    @property
    def noise(self) -> Noise:
        return Gumbel()


class Probit(LamResponse):
    """Standard normal noise on each strategy, with one `correlation` between every pair.

    The correlation only rescales λ, by `1 / sqrt(1 − correlation)`, so `fit` holds it fixed.
    """

    correlation: Any = field(_CORRELATION)

    def __init__(self, lam: Any = None, correlation: Any = None):
        self.lam = _as_lam(lam)
        self.correlation = optional(correlation, "correlation", _CORRELATION)

    @property
    def noise(self) -> Noise:
        return Normal()

    @property
    def payoff_unit(self) -> Any:
        return 1.0 if self.correlation is None else lax.rsqrt(1 - self.correlation)


class RandomUtility(LamResponse):
    """Each agent picks the largest of λ × payoff plus independent draws of `noise`."""

    draws: Noise

    def __init__(self, lam: Any = None, noise: Noise | None = None):
        if not isinstance(noise, Noise):
            raise TypeError(f"noise must be a Noise such as quantal.noise.Cauchy(), not {noise!r}")
        self.lam, self.draws = _as_lam(lam), noise

    @property
    def noise(self) -> Noise:
        return self.draws


class _GumbelAmong(Gumbel):
    legal: Bool[Array, " strategies"]

    def log_probs(self, utilities: Vector) -> Vector:
        return super().log_probs(jnp.where(self.legal, utilities, IMPOSSIBLE))

    def probs(self, utilities: Vector) -> Vector:
        legal = jnp.expand_dims(self.legal, range(1, utilities.ndim))
        return super().probs(jnp.where(legal, utilities, IMPOSSIBLE))


def logit_among(lam: Any, legal: Bool[Array, " strategies"]) -> LamResponse:
    """Logit that never chooses the other strategies."""
    return replaced(RandomUtility(None, _GumbelAmong(legal)), lam=lam)


def logit_slope(response: Response, sizes: tuple[int, ...], dtype: Any) -> Float[Array, ""]:
    """The λ of the logit that is as steep at equal payoffs, at the steepest of these points."""
    steepness = np.zeros(sum(sizes), dtype)
    steepness[firsts(sizes)] = [size**2 / (size - 1 or np.inf) for size in sizes]
    if not steepness.any():
        return jnp.zeros((), dtype)
    change = jax.jvp(response, (jnp.zeros_like(steepness),), (np.sign(steepness),))[1]
    return (change.astype(dtype) * steepness).max()


def response_named(name: str, lam: Any = None) -> LamResponse:
    if name not in NAMED:
        raise ValueError(f"response must be one of {', '.join(NAMED)}, not {name!r}")
    kind = {"logit": Logit, "probit": Probit}.get(name)
    return kind(lam) if kind else RandomUtility(lam, NAMED[name]())
