"""The front doors for files. pandas is imported only when a table is read."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from quantal.data.observations import Observations
from quantal.files import datasets, efg, nfg
from quantal.files.contents import Contents
from quantal.files.reading import PAYOFF_COLUMNS, Reading
from quantal.games.game import Game
from quantal.label_resolution import Renumbered
lazy from quantal.files import experiment


def read_game(
    source: Any,
    name: str | None = None,
    *,
    columns: Mapping[str, Any] | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> Game:
    """A game from an `.nfg` or `.efg` file, a grid, a table, an experiment or a pygambit game.

    `name` picks one game where there are several. The other options are `read_experiment`'s.
    """
    if hasattr(source, "to_nfg") or hasattr(source, "to_efg"):
        return from_gambit(source)
    reading = Reading(columns, decimal, encoding)
    if _is_bundled(source):
        games = {each.name: each.game for each in datasets.load(source)}
    elif isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in (".nfg", ".efg"):
        return efg.read_gambit(Path(source), encoding)
    else:
        games = {key: game for key, (game, _) in experiment.read_games(source, reading).items()}
    # The choices are not read, so only a name for a column of payoffs must match.
    reading.refuse_unmatched(excused=set(reading.renames.values()) - set(PAYOFF_COLUMNS))
    if name is None and len(games) == 1:
        return next(iter(games.values()))
    if name not in games:
        raise ValueError(f"name one of the games: {', '.join(games)}")
    return games[name]


def from_gambit(game: Any) -> Game:
    """A pygambit game: a `TreeGame` if it is a tree, and else a `NormalFormGame`."""
    # Version 16 has one class and a flag. Version 17 has a class for trees, which alone have sets.
    if getattr(game, "is_tree", hasattr(game, "get_infosets")):
        return _mark_renumbered(efg.parse_efg(game.to_efg()))
    return nfg.parse_nfg(game.to_nfg())


def _mark_renumbered(tree: Game) -> Game:
    """pygambit discards a file's numbers for information sets, so data cannot rely on its own.

    A player whose sets share no action is exempt, since a wrong number then causes an error.
    """
    names = tree.names
    assert names.aliases is not None
    aliases = tuple(
        Renumbered(numbers) if len(set(actions)) < len(actions) else numbers
        for numbers, actions in zip(names.aliases, names.strategies, strict=True)
    )
    return tree.with_labels(names._replace(aliases=aliases))


def read_experiment(
    source: Any,
    choices: Any = None,
    *,
    games: Mapping[str, Game] | None = None,
    columns: Mapping[str, Any] | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> list[Observations]:
    """One `Observations` for each game of an experiment.

    `source` is a folder with `payoffs.csv` and `choices.csv`, a workbook with those two sheets, or
    the name of a bundled experiment. Or pass the two tables, each a file or a DataFrame.
    `games` supplies games by name in place of a table of payoffs. `columns` maps our names for
    columns to yours, as `{"strategy": "action", "subject": ["session", "seat"]}`. `decimal`
    settles a number such as `1,234`.
    """
    return check(
        source, choices, games=games, columns=columns, decimal=decimal, encoding=encoding
    ).data


def check(
    source: Any,
    choices: Any = None,
    *,
    games: Mapping[str, Game] | None = None,
    columns: Mapping[str, Any] | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> Contents:
    """What `read_experiment` reads with these arguments, and what it ignores. Print it.

    The result has the `data`, the `files` read, and what was `ignored`, each with its reason.
    """
    reading = Reading(columns, decimal, encoding)
    if choices is None and _is_bundled(source):
        data = datasets.load(source)
        reading.refuse_unmatched()
    else:
        data = experiment.read(source, choices, games, reading)
    return Contents(data, reading.files, reading.account())


def _is_bundled(source: Any) -> bool:
    """Whether `source` names a bundled experiment. Any other missing path is an error."""
    if not isinstance(source, str | os.PathLike) or Path(source).exists():
        return False
    if source not in datasets.sources():
        raise FileNotFoundError(
            f"{source} is not a file, a folder or a bundled experiment "
            f"({', '.join(datasets.sources())})"
        )
    return True
