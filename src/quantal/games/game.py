"""What the rest of the library knows of a game.

A game has roles, each a population with its own response, and a role has decision points: one in
a matrix game, and one for each information set or signal otherwise. A profile has a flat array
for each role. A new game gives `sizes` and `expected_payoffs`, and `map_payoffs` if it has a
table of them. The other methods have defaults, and `points.PointGame` has those for many points.
"""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from quantal.agents.distributions import Distribution
from quantal.agents.responses import Response
from quantal.games.form import Form, Labels
from quantal.label_resolution import LabelSet
from quantal.parameters import Domain, Valued, precision, replaced

Profile = tuple[Float[Array, " strategies"], ...]
Subtract = Callable[[Array], Array]
"""Subtracts one strategy's row from a table whose first axis runs over strategies."""
Worth = Callable[[Array, Sequence[Array]], Array]
"""What outcomes are worth to a player, from its own payoffs and those of each other player."""


class Game(Valued):
    """One or more populations, each choosing among its own strategies."""

    labels: Labels | None = eqx.field(static=True, default=None, kw_only=True)

    per_player: ClassVar[bool] = False
    """Whether results come as a tuple with one entry per player."""
    most_actions: ClassVar[int] = 4000

    # Equinox would make a module of every bound method, which takes longer than most of them do.
    __getattribute__ = object.__getattribute__

    @property
    @abc.abstractmethod
    def sizes(self) -> tuple[int, ...]:
        """The length of each array of a profile."""

    @abc.abstractmethod
    def expected_payoffs(self, probs: Profile) -> Profile:
        """What each action pays when the populations play `probs`."""

    def payoffs_at(self, log_probs: Profile, probs: Profile) -> Profile:
        """The same from logarithms too, which keep beliefs right where `probs` underflow."""
        return self.expected_payoffs(probs)

    # Changing the payoffs.

    def map_payoffs(self, fn: Callable[[Array], Array]) -> Game:
        """The game with `fn` applied to the payoff of every outcome, and to nothing else."""
        raise TypeError(f"a {type(self).__name__} has no table of payoffs; try GameParams")

    def payoff_tables(self) -> list[Array]:
        """Every array that `map_payoffs` maps, in its order."""
        tables: list[Array] = []
        self.map_payoffs(lambda table: tables.append(table) or table)  # type: ignore[func-returns-value]
        return tables

    def get_payoff_axes(self) -> list[LabelSet]:
        """Return the labels of the last axes of the `payoff_tables`."""
        strategies = list(map(LabelSet, self.names.strategies))
        return strategies if self.per_player else strategies * 2

    def map_outcomes(self, worth: Worth) -> Game:
        raise TypeError(
            "preferences about others need every player's table of payoffs, and a "
            f"{type(self).__name__} of this kind says only what one's own action pays"
        )

    def scaled(self, factor: Array) -> Game:
        return self.map_payoffs(lambda payoffs: payoffs * factor)

    def with_params(self, params: Mapping[str, Any]) -> Game:
        raise TypeError(
            "GameParams needs a game whose params are a dict: a PopulationGame, a GroupGame or "
            f"one from quantal.library, not this {type(self).__name__}"
        )

    def get_param_domains(self) -> dict[str, Domain]:
        """Return the range of each parameter that `with_params` takes."""
        return {}

    @property
    def tastes(self) -> list[Distribution]:
        """The distributions by which its players value it differently."""
        return []

    def of_kind(self, kind: Array) -> Game:
        """The game as one kind of agent values it."""
        return self

    def tabulated(self, dtype: Any) -> Game:
        """The game with any formula for its payoffs worked out."""
        return self

    # The layout.

    @property
    def points(self) -> tuple[tuple[int, ...], ...]:
        """The sizes of the decision points within each array of a profile."""
        return tuple((size,) for size in self.sizes)

    @property
    def form(self) -> Form:
        return Form(self.points, self.per_player)

    @property
    def seats(self) -> tuple[int, ...]:
        """The proportions in which subjects fill the roles."""
        return (1,) * len(self.sizes)

    def check_shapes(self) -> None:
        """Raise unless this is one game, and not a batch outside `vmap`."""

    def split(self, joined: Any) -> Profile:
        return self.form.split(joined)

    @property
    def dtype(self) -> Any:
        return jnp.result_type(float, *filter(eqx.is_inexact_array, jax.tree.leaves(self)))

    @property
    def names(self) -> Labels:
        """The labels, or numbers if the game has none."""
        return self.labels or self.form.numbered()

    def with_labels(self, labels: Labels | None) -> Self:
        return self if labels is self.labels else replaced(self, labels=labels)

    def as_profile(self, arrays: Any) -> tuple:
        """From the shape that users see to a flat array for each role."""
        return self.form.flat(arrays)

    def from_profile(self, profile: Sequence) -> Any:
        return self.form.nested(profile)

    def aligned(self, arrays: Any, what: str) -> tuple:
        return self.form.aligned(arrays, self.names, what, self.action_values)

    @property
    def action_values(self) -> Sequence[float]:
        """The numbers that one population's actions stand for, if they are named otherwise."""
        return ()

    def details(self) -> PyTree:
        """What a solution needs to say more than the play: its beliefs, or its mean action."""

    # Play.

    def uniform_play(self) -> Profile:
        return tuple(jnp.asarray(1 / np.repeat(each, each), self.dtype) for each in self.points)

    def masked(self, by_role: Sequence[Response]) -> tuple[Response, ...]:
        """The response of each role, kept to the actions that are legal."""
        if len(by_role) < len(self.sizes):
            raise ValueError(
                f"the model lists {len(by_role)} responses for {len(self.sizes)} roles"
            )
        return tuple(by_role[: len(self.sizes)])

    def at_points(self, fn: Callable, responses: Sequence[Any], profile: Profile) -> Profile:
        """`fn(response, values)` at every decision point, with the response of its role."""
        return tuple(map(fn, responses, profile, strict=True))

    def seen(self, probs: Profile, log_probs: Profile) -> PyTree:
        """As much of everyone's pooled play as payoffs depend on."""
        return probs

    def payoffs_facing(self, seen: PyTree, responses: Sequence[Response] | None = None) -> Profile:
        """What actions pay, up to a constant, to an agent who makes its later moves by `responses`.

        Without any, it makes them as its whole population does.
        """
        return self.payoff_gaps(seen)

    @property
    def looks_ahead(self) -> bool:
        """Whether anyone moves twice, so that payoffs depend on one's own kind."""
        return False

    def log_reach(self, log_probs: Profile) -> Profile:
        """For each action, the log-chance of the player's own moves that lead to it."""
        return tuple(map(jnp.zeros_like, log_probs))

    def visits(self, log_probs: Profile) -> Profile:
        """For each action, the chance that a player in its role comes to its point."""
        return tuple(map(jnp.ones_like, log_probs))

    # For the tracer.

    def standard_form(self, responses: tuple[Response, ...]) -> tuple[Game, tuple[Response, ...]]:
        """The game and responses for the tracer: only arrays as leaves, and few in a profile."""
        return self.tabulated(precision(self, responses)), responses

    def to_roles(self, profile: Profile) -> Profile:
        """A standard form's profile as one of the game that it stands for."""
        return profile

    def faced(
        self, joined: tuple, gaps: Profile, responses: Sequence[Response], kind: Any
    ) -> Profile:
        """An agent's payoffs in each role, at the `gaps` of a standard form and its responses."""
        return self.to_roles(gaps)

    def from_roles(self, profile: Profile) -> Profile:
        return profile

    @property
    def ignores_own_play(self) -> tuple[bool, ...]:
        """Whether each array of payoffs depends on the other arrays of the profile alone."""
        return (self.per_player,) * len(self.sizes)

    @property
    def rounds_to_settle(self) -> int | None:
        """So many rounds of responses end at the only equilibrium, if no play feeds back."""
        return None

    @property
    def cells(self) -> int:
        """Roughly the most floats in one array of the payoffs' Jacobian."""
        return sum(jnp.size(leaf) for leaf in jax.tree.leaves(self))

    def payoff_differences(self, probs: Profile, subtract: Sequence[Subtract]) -> Profile:
        """`subtract[p]` applied to population p's payoffs."""
        return tuple(fn(a) for fn, a in zip(subtract, self.expected_payoffs(probs), strict=True))

    def linear_tables(self, subtract: Sequence[Subtract]) -> dict[tuple[int, int], Array] | None:
        """If `payoff_differences` are linear, the table by which population p's follow q's play."""
        return None

    def payoff_gaps(self, probs: Profile) -> Profile:
        """Each strategy's payoff less the first's."""
        return self.payoff_differences(probs, [lambda table: table - table[:1]] * len(probs))

    def first_gaps(self) -> Profile:
        """The direction in which the principal branch sets out."""
        return self.payoff_gaps(self.uniform_play())

    def payoff_levels(self) -> Float[Array, " populations"]:
        return jnp.stack([abs(a).max() for a in self.expected_payoffs(self.uniform_play())])

    def payoff_ranges(self) -> Float[Array, " populations"]:
        """How far apart each population's payoffs can be, to within a small factor."""
        uniform = self.uniform_play()
        slopes = jax.jacfwd(self.expected_payoffs)(uniform)
        return jnp.stack([
            jnp.ptp(jnp.column_stack([payoffs, *slope]), 0).max()
            for payoffs, slope in zip(self.expected_payoffs(uniform), slopes, strict=True)
        ])  # fmt: skip


def felt_by_each(payoffs: Sequence[Array], worth: Worth) -> tuple[Array, ...]:
    return tuple(worth(own, [*payoffs[:p], *payoffs[p + 1 :]]) for p, own in enumerate(payoffs))
