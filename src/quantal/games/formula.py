"""Payoffs that are a table, or a formula whose parameters can be swept and estimated."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
from jaxtyping import Array, PyTree

from quantal.compiling import thaw
from quantal.games.game import Game
from quantal.parameters import NONNEGATIVE, REAL, Domain, checked, is_number, replaced


def checked_params(params: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: checked(leaf, "params") if is_number(leaf) else leaf, params)


def merged_params(game: Any, params: Mapping[str, Any]) -> Game:
    """Return `game` with new values for some of its `params`; an unknown name is an error."""
    if not isinstance(game.params, dict):
        return Game.with_params(game, params)
    validate_param_names(params, game.params)
    return replaced(game, params={**game.params, **params})


def validate_param_names(names: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"the game has no parameter {unknown[0]!r} that can vary; "
            f"its parameters are {', '.join(sorted(known)) or 'none'}"
        )


class Lottery(NamedTuple):
    """A table of payoffs in which each cell is `won` with `probability`, and otherwise `lost`."""

    won: Array
    lost: Array
    probability: Array


def _is_lottery(node: Any) -> bool:
    return isinstance(node, Lottery)


def _map_outcomes(function: Callable[[Array], Array], tables: PyTree) -> PyTree:
    """Apply `function` to every table of payoffs, and to no probability."""

    def apply(table: Any) -> Any:
        if _is_lottery(table):
            return Lottery(function(table.won), function(table.lost), table.probability)
        return function(table)

    return jax.tree.map(apply, tables, is_leaf=_is_lottery)


def _average_lottery(table: Any) -> Array:
    if not _is_lottery(table):
        return table
    return table.probability * table.won + (1 - table.probability) * table.lost


class FormulaGame(Game):
    """Its outcomes are the `table` if there is one, and else `factor × formula(game, params)`."""

    table: PyTree = eqx.field(default=None, kw_only=True)
    formula: Callable | None = eqx.field(static=True, default=None, kw_only=True)
    params: PyTree = eqx.field(default=None, kw_only=True)
    factor: Any = eqx.field(default=None, kw_only=True)
    nonnegative_params: tuple[str, ...] = eqx.field(
        static=True, default=(), kw_only=True, repr=False
    )

    def _worked_out(self, params: PyTree) -> PyTree:
        assert self.formula is not None
        return jax.tree.map(lambda a: a.astype(self.dtype), self.formula(self, params))

    @property
    def _outcomes(self) -> PyTree:
        if self.formula is None:
            return self.table
        table = self._worked_out(thaw(self.params))
        return table if self.factor is None else _map_outcomes(lambda a: a * self.factor, table)

    @property
    def payoffs(self) -> Any:
        # The outcomes, with each lottery replaced by its expectation.
        return jax.tree.map(_average_lottery, self._outcomes, is_leaf=_is_lottery)

    def _with_table(self, table: PyTree) -> Any:
        return replaced(
            self, table=table, formula=None, params=None, factor=None, nonnegative_params=()
        )

    def tabulated(self, dtype: Any) -> Game:
        return self._with_table(self.payoffs)

    def map_payoffs(self, fn: Callable[[Array], Array]) -> Game:
        return self._with_table(_map_outcomes(fn, self._outcomes))

    def scaled(self, factor: Array) -> Game:
        if self.formula is None:
            return super().scaled(factor)
        return replaced(self, factor=factor if self.factor is None else self.factor * factor)

    def with_params(self, params: Mapping[str, Any]) -> Game:
        return super().with_params(params) if self.formula is None else merged_params(self, params)

    def get_param_domains(self) -> dict[str, Domain]:
        names = self.params if isinstance(self.params, dict) else ()
        return {name: NONNEGATIVE if name in self.nonnegative_params else REAL for name in names}
