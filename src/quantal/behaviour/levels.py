"""Limited reasoning, as baselines: each level responds to those below it.

The models are those of Stahl and Wilson (1995) and of Camerer, Ho and Chong (2004).
"""

import abc
import operator
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln
from jaxtyping import Array, Float

from quantal.agents.distributions import Distribution, normalised, weighted_nodes
from quantal.agents.kinds import Kinds
from quantal.agents.responses import Logit, rough_log_response
from quantal.alignment import align_rows
from quantal.behaviour.behaviour import Behaviour, Kind, Situation
from quantal.games import pooling
from quantal.games.game import Profile
from quantal.parameters import LAM, NONNEGATIVE, WEIGHTS, field, optional, replaced
from quantal.quadrature import floored_log

MAX_LEVEL = 1000
"""The work grows with the square of the number of levels."""


class Levels(Behaviour):
    """Level 0 plays uniformly. Each higher level makes a logit response with precision `lam`."""

    lam: Any = field(LAM)
    top_level: int = eqx.field(static=True)

    kind_name: ClassVar[str] = "level"
    heeds_illegal_actions: ClassVar[bool] = True
    may_jump: ClassVar[bool] = False

    def __check_init__(self) -> None:
        if not 1 <= operator.index(self.top_level) <= MAX_LEVEL:
            raise ValueError(f"top_level must be from 1 to {MAX_LEVEL:,}, not {self.top_level}")

    @property
    @abc.abstractmethod
    def shares(self) -> Float[Array, " levels"]:
        """Each level's share of the population."""

    @abc.abstractmethod
    def beliefs(self) -> Float[Array, "levels-1 levels"]:
        """What each level from 1 up takes the shares of the levels to be."""

    @property
    def response(self) -> Logit:  # type: ignore[override]
        return replaced(Logit(), lam=self.lam)

    @property
    def populations(self) -> tuple[Distribution]:
        shares = self.shares
        return (weighted_nodes(jnp.arange(len(shares), dtype=shares.dtype), shares),)

    @property
    def has_types(self) -> bool:
        return True

    def believed_payoffs(self, at: Situation, kind: Kind) -> Profile:
        game, responses = at.game, self.responses(at.game)

        def add_level(play: Profile, row: tuple[Array, Array]) -> tuple[Profile, Profile]:
            level, belief = row
            believed = pooling.pooled(game, play, Kinds.weighted(belief))
            gaps = game.payoffs_facing(pooling.seen_in(game, believed), responses)
            pairs = zip(game.at_points(rough_log_response, responses, gaps), play, strict=True)
            return tuple(jnp.where(level[:, None], new[None], x) for new, x in pairs), gaps

        levels = np.eye(self.top_level + 1, dtype=bool)[1:]
        first = tuple(
            jnp.tile(floored_log(x), (self.top_level + 1, 1)) for x in game.uniform_play()
        )
        gaps = lax.scan(add_level, first, (levels, self.beliefs()))[1]
        own = np.arange(1, self.top_level + 1) == kind[0]
        return jax.tree.map(lambda table: jnp.where(own[:, None], table, 0).sum(0), gaps)


class LevelK(Levels):
    """Quantal level-k: level k responds to level k − 1. `weights` start with level 0."""

    weights: Any = field(WEIGHTS)

    def __init__(self, lam: Any = None, weights: Any = None, top_level: int = 2):
        self.lam = optional(lam, "lam", LAM)
        if weights is not None:
            weights = normalised(align_rows(weights, range(len(weights)), "weights"))
        self.weights = weights
        self.top_level = top_level if weights is None else self.weights.shape[-1] - 1

    def starting_value(self, name: str, lam_unit: Any) -> Any:
        return np.full(self.top_level + 1, 1 / (self.top_level + 1)) if name == "weights" else None

    @property
    def shares(self) -> Float[Array, " levels"]:
        return self.weights / self.weights.sum()

    def beliefs(self) -> Float[Array, "levels-1 levels"]:
        return jnp.eye(self.top_level, self.top_level + 1, dtype=self.lam.dtype)


class CognitiveHierarchy(Levels):
    """Quantal cognitive hierarchy: Poisson levels with mean `tau`, each responding to all below."""

    tau: Any = field(NONNEGATIVE)

    def __init__(self, lam: Any = None, tau: Any = None, top_level: int = 6):
        self.lam, self.tau = optional(lam, "lam", LAM), optional(tau, "tau", NONNEGATIVE)
        self.top_level = top_level

    def _truncated(self) -> Float[Array, "levels levels"]:
        """The Poisson distribution, cut off after each level in turn."""
        levels = np.arange(self.top_level + 1, dtype=self.tau.dtype)
        is_kept = np.tri(len(levels), dtype=bool)
        # Products have the right derivative at tau = 0, and logarithms do not overflow.
        is_small = self.tau <= 1
        small = jnp.where(is_small, self.tau, 1)
        large = jnp.where(is_small, 1, self.tau)
        products = jnp.append(1, jnp.cumprod(small / levels[1:]))
        log_terms = jnp.where(
            is_kept, (levels * jnp.log(large) - gammaln(levels + 1))[None], -jnp.inf
        )
        scaled = jnp.exp(log_terms - lax.stop_gradient(log_terms.max(1, keepdims=True)))
        terms = jnp.where(is_small, is_kept * products[None], scaled)
        return terms / terms.sum(1, keepdims=True)

    @property
    def shares(self) -> Float[Array, " levels"]:
        return self._truncated()[-1]

    def beliefs(self) -> Float[Array, "levels-1 levels"]:
        return self._truncated()[:-1]
