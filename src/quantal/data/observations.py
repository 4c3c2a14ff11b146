"""Observed play."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from quantal.alignment import align_weights
from quantal.arrays import segment_sum, xp
from quantal.data.choices import Choices
from quantal.data.codes import codes_of, groups_of
from quantal.data.columns import build_choices
from quantal.games.game import Game
from quantal.parameters import NONNEGATIVE, POSITIVE, any_traced, checked, field, replaced
from quantal.segments import firsts
from quantal.text import briefly, column_key

_MAX_SITUATIONS = 20_000


class Observations(eqx.Module):
    """How often each strategy of a game was chosen.

    `counts` is shaped like `Solution.probs` and may be fractional. `exchange_rate` is the money
    that one unit of payoff is worth, so that λ is per unit of money. `covariates` maps names to
    one value each for the whole game. Under the `strategy_method`, people answered at every
    information set of a tree, so those who answer at a late one are not a selected group.
    """

    game: Game
    counts: Any = field(NONNEGATIVE)
    exchange_rate: Float[Array, ""] | None = field(POSITIVE)
    covariates: tuple[tuple[str, Any], ...] = eqx.field(static=True)
    listed: Choices | None = eqx.field(static=True, repr=False)
    drawn: Float[Array, " rows"] | None = eqx.field(repr=False)
    """The counts of those rows, if JAX drew them. Their own then only bound how many are made."""
    strategy_method: bool = eqx.field(static=True)

    __getattribute__ = Game.__getattribute__

    def __init__(
        self,
        game: Game,
        counts: Any,
        *,
        exchange_rate: Any = None,
        covariates: Mapping[str, Any] | None = None,
        choices: Choices | None = None,
        strategy_method: bool = False,
    ):
        if not isinstance(game, Game):
            raise TypeError(
                f"game must be a game such as SymmetricGame(payoffs), not {briefly(game)}"
            )
        if game.tastes:
            raise TypeError("give the game in money, and its preferences as Model(utility=...)")
        profile = [checked(each, "counts", NONNEGATIVE) for each in game.aligned(counts, "counts")]
        if [each.shape[-1:] for each in profile] != [(size,) for size in game.sizes]:
            raise ValueError(
                f"counts have shapes {[each.shape for each in profile]}, "
                f"but the game's populations have {list(game.sizes)} strategies"
            )
        self.game, self.counts = game, game.from_profile(profile)
        self.listed, self.drawn = choices, None
        self.strategy_method = strategy_method
        self.exchange_rate = (
            None if exchange_rate is None else checked(exchange_rate, "exchange_rate", POSITIVE)
        )
        self.covariates = tuple(
            (name, np.asarray(value).item()) for name, value in (covariates or {}).items()
        )

    @classmethod
    def of(cls, game: Game, choices: Choices, **options: Any) -> Self:
        return cls(game, game.from_profile(choices.totals(game.sizes)), choices=choices, **options)

    @classmethod
    def from_leaves(cls, game: Game, counts: Any, **options: Any) -> Self:
        """How often each leaf of a tree was reached, depth first or by the leaves' labels."""
        if game.form.told_by != "infoset":
            raise TypeError(f"only a tree has leaves, and this is a {type(game).__name__}")
        paths = game.details()
        labels = game.names.get_leaf_labels(len(paths.tables.leaves))
        names = labels.names
        counts = checked(align_weights(counts, labels, "counts: leaf"), "counts", NONNEGATIVE)
        if counts.shape != (len(names),):
            raise ValueError(f"counts have shape {counts.shape}, but there are {len(names)} leaves")
        leaf, actions = paths.moves_to(np.arange(len(names)))
        totals = segment_sum(xp.asarray(counts)[leaf], actions, sum(game.sizes))
        return cls(game, game.from_profile(game.split(totals)), **options)

    @classmethod
    def from_choices(
        cls,
        game: Game,
        strategy: Any,
        *,
        role: Any = None,
        count: Any = None,
        exchange_rate: Any = None,
        strategy_method: bool = False,
        **columns: Any,
    ) -> Self:
        """One row per choice. `strategy` and `role` are labels, or numbers that count from 0.

        In a tree, `infoset=` says where each choice was made, and with signals `signal=` does.
        `subject=` names the chooser, by one column or a DataFrame of several. Any other keyword is
        a column for covariates or clusters. `count` is how often each row's choice was made, by
        default once. A number that has two readings is an error; give labels as text.
        """
        choices = build_choices(game, strategy, role, count, columns)
        return cls.of(game, choices, exchange_rate=exchange_rate, strategy_method=strategy_method)

    @property
    def choices(self) -> Choices | None:
        if self.listed is None or self.drawn is None:
            return self.listed
        count = self.drawn if any_traced(self.drawn) else np.asarray(self.drawn)
        return dataclasses.replace(self.listed, count=count)

    def with_choices(
        self, choices: Choices, drawn: Any = None, /, **covariates: Any
    ) -> Observations:
        made = Observations.of(
            self.game,
            choices,
            exchange_rate=self.exchange_rate,
            covariates=dict(self.covariates) | covariates,
            strategy_method=self.strategy_method,
        )
        if drawn is None:
            return made
        sizes = self.game.sizes
        totals = self.game.split(segment_sum(drawn, choices.positions(sizes), sum(sizes)))
        return replaced(made, counts=self.game.from_profile(totals), drawn=drawn)

    def take(self, rows: Any, /, **covariates: Any) -> Observations:
        assert self.listed is not None
        drawn = None if self.drawn is None else xp.asarray(self.drawn)[rows]
        return self.with_choices(self.listed.take(rows), drawn, **covariates)

    @property
    def profile(self) -> tuple:
        # The counts, as a flat array for each role.
        return self.game.as_profile(self.counts)

    @property
    def shares(self) -> tuple:
        # The counts as shares of their decision points', and NaN at one without any.
        counts, points = np.concatenate(self.profile), self.game.form.all_points
        totals = np.repeat(np.add.reduceat(counts, firsts(points)), points)
        return self.game.split(counts / np.where(totals > 0, totals, np.nan))

    @property
    def is_played_out(self) -> bool:
        # Whether play decides who comes to which decision point.
        return self.game.form.told_by == "infoset" and not self.strategy_method

    @property
    def name(self) -> str:
        return self.game.labels.title if self.game.labels else ""

    def _columns(self) -> dict[str, Any]:
        by_row = self.choices.columns if self.choices else {}
        return {"game": self.name, **by_row, **dict(self.covariates)}

    def has_column(self, name: str) -> bool:
        return column_key(name) in map(column_key, self._columns())

    def column(self, name: str) -> Any:
        """A covariate's one value, or an array with one for each row of `choices`."""
        known = self._columns()
        for each in (name, *known):
            if each in known and column_key(each) == column_key(name):
                return known[each]
        raise ValueError(f"game {self.name!r} has no column {name!r}; it has {', '.join(known)}")

    def by_row(self, name: str) -> np.ndarray:
        # A value for each row of `choices`, or for each strategy of bare totals.
        rows = sum(self.game.sizes) if self.choices is None else len(self.choices.role)
        return np.broadcast_to(self.column(name), rows)


def count_distinct(data: Sequence[Observations], name: str) -> int | None:
    """The values of a column among the choices made; `None` if no game has the column."""
    columns = [
        np.unique_values(each.by_row(name)[_made(each)]) for each in data if each.has_column(name)
    ]
    return len(np.unique_values(np.concatenate(columns))) if columns else None


def _made(each: Observations) -> Any:
    rows = each.listed if any_traced(each.drawn) else each.choices
    return slice(None) if rows is None else rows.count > 0


def as_list(data: Any) -> list[Observations]:
    """One `Observations` or several as a list."""
    listed = list(data) if isinstance(data, Iterable) else [data]
    if not listed or not all(isinstance(each, Observations) for each in listed):
        raise TypeError(
            "data must be Observations, or a list of at least one, as read_experiment gives"
        )
    return listed


def game_names(data: Sequence[Observations]) -> list[str]:
    return [each.name or str(number + 1) for number, each in enumerate(data)]


def split_by(data: Sequence[Observations], names: Sequence[str]) -> list[tuple[int, Observations]]:
    """Split each game where these columns vary. Each part comes with its game's index."""
    parts = []
    for index, each in enumerate(data):
        varying = {name: each.column(name) for name in names if np.ndim(each.column(name))}
        if each.choices is not None and not len(each.choices.count):
            # A game that nobody played has no values of its own, and any will do.
            seen = next((d for d in data if d.choices is None or len(d.choices.count)), None)
            values = {name: seen.by_row(name)[0] if seen else 0 for name in varying}
            parts.append((index, each.take(slice(None), **values)))
            continue
        if each.choices is None or not varying:
            parts.append((index, each))
            continue
        codes = codes_of(*varying.values())
        if len(parts) + codes.max(initial=0) > _MAX_SITUATIONS:
            raise ValueError(
                f"{', '.join(varying)} would need more than {_MAX_SITUATIONS:,} separate "
                "equilibria; round the values into fewer groups"
            )
        for rows in groups_of(codes)[1]:
            values = {name: column[rows[0]] for name, column in varying.items()}
            parts.append((index, each.take(rows, **values)))
    return parts
