"""The numbers of some games that may be tuned, as one vector from 0 to 1."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from quantal.alignment import get_axis_labels, reorder_axes
from quantal.games.form import spans
from quantal.games.game import Game
from quantal.games.numeric import Actions
from quantal.games.tables import NormalFormGame
from quantal.parameters import NONNEGATIVE, checked


def _tables(game: Game) -> list[np.ndarray]:
    if isinstance(game.details(), Actions):
        raise ValueError(
            f"the payoffs of this {type(game).__name__} follow from its rules; give bounds for "
            "its params by name, as bounds={'cost': (0, 1)}"
        )
    return list(map(np.asarray, game.payoff_tables()))


def _ties(game: Game, tables: list[np.ndarray]) -> np.ndarray:
    """For each payoff, the first that symmetry makes equal to it."""
    own = np.arange(sum(table.size for table in tables))
    if type(game) is not NormalFormGame or len(set(game.sizes)) > 1:
        return own
    profiles, twins = np.indices(game.sizes).reshape(len(tables), -1), []
    for player in range(len(tables)):
        others = np.sort(np.delete(profiles, player, 0), 0)
        twins.append(np.ravel_multi_index([profiles[player], *others], game.sizes))
    twin, flat = np.concatenate(twins), np.concatenate(tables, None)
    return twin if np.array_equal(flat, flat[twin]) else own


def _held(fixed: Any, game: Game, tables: list[np.ndarray]) -> np.ndarray:
    """A mask like the payoffs, or like one player's if it holds for all."""
    if labelled_rank := len(get_axis_labels(fixed)):
        fixed = reorder_axes(fixed, game.get_payoff_axes()[-labelled_rank:], "keep")
    with contextlib.suppress(ValueError):
        mask = np.asarray(False if fixed is None else fixed, bool)
        return np.broadcast_to(mask, (len(tables), *tables[0].shape)).ravel()
    raise ValueError(f"keep must be true or false for each payoff, of shape {tables[0].shape}")


class Knobs:
    def __init__(self, games: Sequence[Game], bounds: Any, step: Any, keep: Sequence | None):
        self.games, self.by_name = games, isinstance(bounds, Mapping)
        if keep is not None and (self.by_name or len(keep) != len(games)):
            raise ValueError("keep needs an entry for each game, and bounds that are one pair")
        if self.by_name:
            self.names = [
                [n for n in bounds if n in (getattr(g, "params", None) or {})] for g in games
            ]
            if unknown := bounds.keys() - {name for own in self.names for name in own}:
                raise ValueError(f"no game has a parameter {min(unknown)!r}")
            for game, names in zip(games, self.names, strict=True):
                for name in names:
                    checked(bounds[name], f"bounds of {name}", game.get_param_domains()[name])
            pairs = list(zip(games, self.names, strict=True))
            parts = [np.array([float(game.params[name]) for name in own]) for game, own in pairs]  # type: ignore[attr-defined]
            flat = [name for own in self.names for name in own]
            step = [step.get(name) or 0 for name in flat] if isinstance(step, Mapping) else step
            bounds, twins, held = [bounds[name] for name in flat], np.arange(len(flat)), False
        else:
            self.tables = list(map(_tables, games))
            parts = [np.concatenate(own, None) for own in self.tables]
            ties = list(map(_ties, games, self.tables, strict=True))
            starts = [span.start for span in spans(list(map(len, parts)))]
            twins = np.concatenate([own + start for own, start in zip(ties, starts, strict=True)])
            held = np.concatenate(
                list(map(_held, keep or [None] * len(games), games, self.tables, strict=True))
            )
        self.spans, self.given, self.twins = (
            spans(list(map(len, parts))),
            np.concatenate(parts),
            twins,
        )
        self.held = np.bincount(twins, np.broadcast_to(held, len(twins)), len(twins))[twins] > 0
        self._set_range(bounds, step)

    def _set_range(self, bounds: Any, step: Any) -> None:
        count = len(self.given)
        low, high = np.broadcast_to(checked(bounds, "bounds"), (count, 2)).T
        self.step = np.broadcast_to(
            checked(0 if step is None else step, "step", NONNEGATIVE), count
        )
        # Bounds move inwards to round numbers, and a little outwards first against rounding.
        grain = np.where(self.step > 0, self.step, 1)
        self.low = np.where(self.step > 0, np.ceil(low / grain - 1e-9) * grain, low)
        self.high = np.where(self.step > 0, np.floor(high / grain + 1e-9) * grain, high)
        if np.any(self.high <= self.low):
            raise ValueError("bounds must be a lowest and a higher value, at least one step apart")
        if self.held.all():
            raise ValueError("every payoff is kept, so there is nothing to tune")

    def start(self) -> np.ndarray:
        return ((self.given - self.low) / (self.high - self.low)).clip(0, 1)

    def values(self, knobs: Float[Array, " knobs"]) -> Array:
        return jnp.where(
            self.held, self.given, (self.low + knobs * (self.high - self.low))[self.twins]
        )

    def rounded(self, knobs: Any) -> np.ndarray:
        values, grain = np.asarray(self.values(knobs)), np.where(self.step > 0, self.step, 1)
        return np.where(
            (self.step > 0) & ~self.held, (np.rint(values / grain) * grain).round(12), values
        )

    def games_at(self, values: Any) -> list[Game]:
        games = []
        for number, (game, span) in enumerate(zip(self.games, self.spans, strict=True)):
            own = checked(values[span], "payoffs").astype(game.dtype)
            if self.by_name:
                params = dict(zip(self.names[number], own, strict=True))
                games.append(game.with_params(params) if params else game)
                continue
            pieces = iter(own[each] for each in spans([a.size for a in self.tables[number]]))
            games.append(game.map_payoffs(lambda old, new=pieces: next(new).reshape(old.shape)))  # type: ignore[misc]
        return games
