"""What the rest of the library knows of a theory of play.

A behaviour says which payoffs each kind of agent believes that it faces. It may first `search` a
game, which is never differentiated. Likelihoods, simulation, inference and `solve` follow from
those two methods and from the populations of its response.
"""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from quantal.agents.distributions import Distribution
from quantal.agents.kinds import Kind, distribution_of, responses_of
from quantal.agents.responses import LamResponse, Response
from quantal.equilibrium.solution import Found
from quantal.games.game import Game, Profile
from quantal.parameters import Valued, all_valid
from quantal.status import first_that_applies
from quantal.text import briefly


class Situation(NamedTuple):
    """A `game` as its players value it, what the search `found`, and the `observed` frequencies."""

    game: Game
    found: Found
    observed: Profile | None
    selected: Any = 1
    """0 if people answered at every point, whether or not they came to it."""


class Behaviour(Valued):
    """A theory of what people believe about each other's play.

    For your own, subclass it with a field `response` and the method `believed_payoffs`.
    """

    response: eqx.AbstractVar[Any]

    kind_name: ClassVar[str] = "lam"
    uses_frequencies: ClassVar[bool] = False
    """Whether it reads `Situation.observed`, whose noise then enters the standard errors."""
    knows_of_other_tastes: ClassVar[bool] = False
    """If not, `Situation.game` is the game as the agent values it, and takes everyone to."""
    heeds_illegal_actions: ClassVar[bool] = False
    """Whether all its play comes from `responses`, so that games may be padded to one shape."""
    may_jump: ClassVar[bool] = True
    """Whether believed payoffs may be discontinuous in the agent's λ or tastes."""

    @abc.abstractmethod
    def believed_payoffs(self, at: Situation, kind: Kind) -> Profile:
        """What this kind of agent expects each strategy to pay, up to a constant.

        `at.game` is the game, and `kind` has the agent's λ for each role. The result has an array
        for each population, and must be differentiable.
        """

    def responses(self, game: Game, kind: Kind | None = None) -> tuple[Response, ...]:
        """The response of each of the game's populations, or of one kind of agent in each."""
        by_role = list(self.by_role) if kind is None else responses_of(self.by_role, kind)
        shared = not isinstance(self.response, tuple)
        return game.masked(by_role * len(game.sizes) if shared else by_role)

    def search(self, game: Game) -> Found:
        code = first_that_applies((~all_valid((self, game)), "bad_input"))
        return Found((), code, jnp.int32(0), jnp.int32(0))

    def residual(self, at: Situation) -> Float[Array, ""]:
        """How far the predicted play is from meeting the conditions that were searched for."""
        return jnp.zeros((), at.game.dtype)

    def locates_jumps(self, game: Game) -> bool:
        # Whether `search` returns the `Jumps` in this game, so that densities are split at them.
        return False

    def compute_jump_lams(self, at: Situation) -> Float[Array, " jumps"]:
        raise NotImplementedError

    def simplest_form(self, gap: Float[Array, ""], may_split: bool) -> Behaviour:
        """The same for payoffs up to `gap` apart, in a form that shares its compiled programs.

        `may_split` says whether one type may be written as two without changing the search.
        """
        return self

    @property
    def by_role(self) -> tuple:
        return self.response if isinstance(self.response, tuple) else (self.response,)

    @property
    def populations(self) -> tuple[Distribution | None, ...]:
        """One for each role, or one for all. `None` stands for agents who are all alike."""
        return tuple(map(distribution_of, self.by_role))

    @property
    def has_types(self) -> bool:
        """Whether there is anything for a subject to keep from one choice to the next."""
        return any(each is not None and each.persists for each in self.populations)


def one_lam_response(response: Any) -> LamResponse:
    """A field's converter, for a theory in which agents take others to have a λ."""
    if not isinstance(response, LamResponse):
        raise TypeError(
            f"response must be one Logit, Probit or RandomUtility, not {briefly(response)}"
        )
    return response
