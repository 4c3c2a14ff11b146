"""Games with private signals: a role has a decision point for each signal that it may get."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from quantal.agents.distributions import normalised
from quantal.agents.responses import Response
from quantal.alignment import find_axis_names, make_label_set, reorder_axes
from quantal.games.form import Form, Labels
from quantal.games.game import Game, Profile, Worth, felt_by_each
from quantal.games.labels import make_labels
from quantal.games.points import PointGame
from quantal.parameters import NONNEGATIVE, checked, field, replaced


def signal_labels(actions: Labels, signals: Labels, points: Sequence[Sequence[int]]) -> Labels:
    """At each signal, the first so many of a role's actions are legal."""
    strategies = tuple(
        type(names)(name for size in sizes for name in names[:size])
        for names, sizes in zip(actions.strategies, points, strict=True)
    )
    return actions._replace(strategies=strategies, points=signals.strategies)


def _complete_axis_names(
    payoffs: Sequence[Any], prior: Any, signals: Sequence | None, strategies: Sequence | None
) -> tuple[list, list]:
    """Return each player's signals and strategies: as given, or else from labelled arguments."""
    count = len(payoffs)
    sources = [find_axis_names(table, 2 * count) for table in payoffs]
    sources.insert(0, find_axis_names(prior, count) + [None] * count)
    found = [next(filter(None, candidates), None) for candidates in zip(*sources, strict=True)]
    return (
        found[:count] if signals is None else list(signals),
        found[count:] if strategies is None else list(strategies),
    )


class BayesianGame(PointGame):
    """One payoff array for each player, indexed by every player's signal and then every action.

    `prior` is indexed by every player's signal, and is even unless given. Payoffs are conditional
    on one's own signal. `signals` and `strategies` have a list of names for each player.
    """

    payoffs: tuple[Float[Array, "..."], ...]
    prior: Float[Array, "..."] = field(NONNEGATIVE)

    per_player: ClassVar[bool] = True

    def __init__(
        self,
        *payoffs: Any,
        prior: Any = None,
        signals: Sequence | None = None,
        strategies: Sequence | None = None,
        players: Sequence | None = None,
        title: str = "",
    ):
        count = len(payoffs)
        signals, strategies = _complete_axis_names(payoffs, prior, signals, strategies)
        axes = [make_label_set(names) for names in (*signals, *strategies)]
        names = [f"payoffs of player {player + 1}" for player in range(count)]
        self.payoffs = tuple(
            checked(reorder_axes(table, axes, name), name)
            for table, name in zip(payoffs, names, strict=True)
        )
        shapes = [table.shape[-2 * count :] for table in self.payoffs]
        if not count or len(set(shapes)) > 1 or len(shapes[0]) < 2 * count or 0 in shapes[0]:
            raise ValueError(
                f"each of the {count} players needs payoffs of one shape, with an axis for each "
                f"player's signal and then for each player's action, not {shapes}"
            )
        by_signal, by_action = shapes[0][:count], shapes[0][count:]
        prior = np.ones(by_signal) if prior is None else reorder_axes(prior, axes[:count], "prior")
        prior = checked(prior, "prior", NONNEGATIVE)
        if prior.shape[-count:] != by_signal:
            raise ValueError(f"prior must have shape {by_signal}, not {prior.shape}")
        flat = normalised(prior.reshape(*prior.shape[:-count], -1), "prior")
        self.prior = flat.reshape(prior.shape).astype(self.payoffs[0].dtype)
        self.labels = None
        if any(axes) or players is not None or title:
            actions = make_labels(by_action, strategies, players, title)
            self.labels = signal_labels(actions, make_labels(by_signal, signals), self.points)

    @property
    def points(self) -> tuple[tuple[int, ...], ...]:
        count = len(self.payoffs)
        shape = self.payoffs[0].shape[-2 * count :]
        return tuple((shape[count + player],) * shape[player] for player in range(count))

    @property
    def form(self) -> Form:
        return Form(self.points, True, "signal")

    def check_shapes(self) -> None:
        count = len(self.payoffs)
        if self.prior.ndim != count or any(table.ndim != 2 * count for table in self.payoffs):
            raise ValueError(
                f"payoffs must have {2 * count} axes and the prior {count}; "
                "for a batch of games, use jax.vmap"
            )

    def map_payoffs(self, fn: Callable[[Array], Array]) -> Game:
        return replaced(self, payoffs=tuple(map(fn, self.payoffs)))

    def map_outcomes(self, worth: Worth) -> Game:
        return replaced(self, payoffs=felt_by_each(self.payoffs, worth))

    def _marginal(self, player: int) -> Array:
        others = tuple(axis for axis in range(self.prior.ndim) if axis != player)
        return self.prior.sum(others, keepdims=True)

    def payoffs_facing(self, seen: Profile, responses: Sequence[Response] | None = None) -> Profile:
        count, payoffs = len(self.payoffs), []
        for player, table in enumerate(self.payoffs):
            # After a signal that never comes, the others' signals count as equally likely.
            marginal = self._marginal(player)
            prior = jnp.where(marginal > 0, self.prior, marginal.size / self.prior.size)
            belief = prior / jnp.where(marginal > 0, marginal, 1)
            factors = [table * belief.reshape(belief.shape + (1,) * count), range(2 * count)]
            for other in set(range(count)) - {player}:
                factors += [
                    seen[other].reshape(len(self.points[other]), -1),
                    (other, count + other),
                ]
            own = jnp.einsum(*factors, (player, count + player), precision="highest")
            payoffs.append(own.ravel())
        return tuple(payoffs)

    def visits(self, log_probs: Profile) -> Profile:
        return tuple(
            jnp.repeat(self._marginal(player).ravel(), sizes[0]) / self.prior.sum()
            for player, sizes in enumerate(self.points)
        )

    def payoff_ranges(self) -> Float[Array, " players"]:
        count = len(self.payoffs)
        return jnp.stack(
            [jnp.ptp(a, count + player).max() for player, a in enumerate(self.payoffs)]
        )
