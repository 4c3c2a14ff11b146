"""A planned experiment as a folder that can be read once its choices are filled in."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from quantal.data.observations import Observations, game_names
from quantal.files.efg import efg_text
from quantal.files.nfg import nfg_text
from quantal.files.numbers import PLAIN
from quantal.games.game import Game
from quantal.games.tables import NormalFormGame, SymmetricGame
from quantal.games.tree import TreeGame
from quantal.label_resolution import make_default_names, normalise_label
from quantal.storage import write_atomically

_TABLE_NAMES = ("payoffs", "games", "choices")
_FORMULA_STARTS = ("=", "+", "-", "@")
# Quotes protect only a line's first cell from a spreadsheet that splits at another separator.
_EMBEDDED_FORMULA = re.compile(r"[;|\t\r\n][\s\"]*[=+@-]")


def refuse_unwritable(data: Sequence[Observations], folder: Path) -> None:
    """Raise unless `write_planned` can write these games, whatever their payoffs become."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ValueError(f"cannot write {folder}: it exists, and is not an empty folder")
    if not folder.resolve().parent.is_dir():
        raise ValueError(f"cannot write {folder}: its parent does not exist")
    for name, each in zip(game_names(data), data, strict=True):
        names = each.game.names
        labels = (*names.players, *sum((*names.strategies, *(names.points or ())), ()))
        embedded = list(filter(_EMBEDDED_FORMULA.search, (*labels, name * ('"' in name))))
        for label in (name, *labels):
            is_formula = label.lstrip().startswith(_FORMULA_STARTS) and not PLAIN.fullmatch(label)
            if is_formula or label in embedded:
                raise ValueError(f"a spreadsheet would run the name {label!r}; change it")
        if not _is_tabled(each) and not names.recipe:
            if re.search(r"[/\\]|^\.", name) or normalise_label(name) in _TABLE_NAMES:
                raise ValueError(f"no file can be named after game {name!r}; change it")
            _format_game(each.game)


def _format_game(game: Game) -> tuple[str, str]:
    """Return the suffix and the text of a game's Gambit file."""
    if not isinstance(game, TreeGame):
        return ".nfg", nfg_text(game)
    # The planned data name each set by its label, so no label may be another set's number.
    return ".efg", efg_text(game.with_labels(game.names._replace(aliases=None)))


def _is_tabled(each: Observations) -> bool:
    game = each.game
    return isinstance(game, SymmetricGame) or (isinstance(game, NormalFormGame) and game.rank == 2)


def _has_ambiguous_roles(observations: Observations) -> bool:
    """Return whether a player's name is another player's number."""
    players = observations.game.names.players
    pairs = zip(players, make_default_names(len(players)), strict=True)
    is_misnumbered = any(name != number and name.isdecimal() for name, number in pairs)
    return is_misnumbered and not _is_tabled(observations)


def _cells(name: str, each: Observations) -> pd.DataFrame:
    tables = list(map(np.asarray, jax.tree.leaves(each.game.payoffs)))  # type: ignore[attr-defined]
    names = each.game.names.strategies
    second = tables[1] if each.game.per_player else tables[0].T
    cells = pd.MultiIndex.from_product([[name], names[0], names[-1]], names=["game", "row", "col"])
    return pd.DataFrame(
        {"row_payoff": tables[0].ravel(), "col_payoff": second.ravel()}, cells
    ).reset_index()


def _blanks(name: str, each: Observations) -> pd.DataFrame:
    """A row for each choice to be made. In a tree, nobody knows those in advance."""
    rows, form = each.choices, each.game.form
    assert rows is not None
    points = list(form.listed(each.game.labels))
    point = np.repeat(np.arange(len(points)), form.all_points)[rows.positions(form.sizes)]
    players = ["row", "col"] if _is_tabled(each) else each.game.names.players
    columns = {"game": name, "role": np.array(players)[rows.role], **rows.columns}
    if form.told_by:
        columns[form.told_by] = np.array([own.name for own in points])[point]
    if each.exchange_rate is not None:
        columns["exchange_rate"] = float(each.exchange_rate)
    if each.strategy_method:
        columns["strategy_method"] = "yes"
    frame = pd.DataFrame(columns | {"strategy": ""})
    return frame.assign(infoset="") if each.is_played_out else frame


def write_planned(data: Sequence[Observations], folder: Path) -> None:
    refuse_unwritable(data, folder)
    folder.mkdir(exist_ok=True)
    tables: dict[str, list[pd.DataFrame]] = {name: [] for name in _TABLE_NAMES}
    for name, each in zip(game_names(data), data, strict=True):
        game, params = each.game, getattr(each.game, "params", None)
        tables["choices"].append(_blanks(name, each))
        if _is_tabled(each):
            tables["payoffs"].append(_cells(name, each))
        elif game.names.recipe and getattr(game, "formula", None):
            numbers = {key: float(value) for key, value in (params or {}).items()}
            tables["games"].append(
                pd.DataFrame([{"game": name, **dict(game.names.recipe), **numbers}])
            )
        else:
            suffix, content = _format_game(game)
            write_atomically(folder / (name + suffix), content.encode())
    for stem, frames in tables.items():
        if frames:
            table = pd.concat(frames)
            if "strategy_method" in table:
                table = table.fillna({"strategy_method": "no"})
            if stem == "choices" and any(map(_has_ambiguous_roles, data)):
                table = table.rename(columns={"role": "role_label"})
            needs_quotes = any(re.search(r"[;|\t]", name) for name in table["game"].unique())
            quoting = csv.QUOTE_ALL if needs_quotes else csv.QUOTE_MINIMAL
            listed = table.to_csv(index=False, float_format="%.15g", quoting=quoting)
            write_atomically(folder / f"{stem}.csv", listed.encode())
