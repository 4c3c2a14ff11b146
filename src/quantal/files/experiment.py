"""Experiments: finding the games for a table of choices, and matching each row to its game."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from quantal.data.choices import Choices, resolve_strategies
from quantal.data.observations import Observations
from quantal.files import choices as choice_rows
from quantal.files import payoffs, sheets, workbooks
from quantal.files.matching import RowIndices, TableResolver
from quantal.files.named_games import ANSWERS, read_named_games
from quantal.files.payoffs import Priced
from quantal.files.reading import POINT_COLUMNS, Reading
from quantal.files.sheets import Sheet, coded
from quantal.files.tables import MissingColumn, read_table
from quantal.games.game import Game
from quantal.games.symmetric import as_symmetric
from quantal.games.tables import NormalFormGame
from quantal.label_resolution import LabelSet, Scheme, make_default_names, normalise_label

_SUFFIXES = (".csv", ".tsv", ".txt", ".nfg", ".efg", *workbooks.SUFFIXES, *sheets.FRAMES)
_ROLE_NAMES = {"row": 0, "col": 1, "column": 1}
# A heading such as `infoset_label` says which of two readings its column has.
_SCHEME_SUFFIXES: dict[str, Scheme | None] = {"": None, "_label": "label", "_number": "number"}


class _Folder:
    def __init__(self, path: Path, reading: Reading):
        self.path, self.reading = path, reading
        files = sorted(file for file in path.iterdir() if not file.name.startswith("."))
        reading.offer(files)
        self.files: dict[str, list[Path]] = {}
        for file in files:
            if file.suffix.lower() in _SUFFIXES:
                self.files.setdefault(normalise_label(file.stem), []).append(file)

    def find(self, stem: str) -> Path | None:
        found = self.files.get(normalise_label(stem), [])
        if len(found) > 1:
            raise ValueError(f"{self.path} has both {found[0].name} and {found[1].name}; keep one")
        return found[0] if found else None

    def choices(self) -> Path:
        if (path := self.find("choices")) is None:
            raise ValueError(f"{self.path} has no choices.csv")
        return path

    def games(self, choices: Sheet | None = None) -> dict[str, Priced]:
        """From the tables of payoffs and of library games, or else from a file for each game."""
        listed = {}
        if path := self.find("games"):
            listed = {name: Priced(*each) for name, each in self._library(path).items()}
        if path := self.find("payoffs"):
            tabled = payoffs.read_games(path, self.reading)
            if twice := tabled.keys() & listed.keys():
                raise ValueError(f"{self.path} has game {min(twice)!r} in both games and payoffs")
            listed = tabled | listed
            if choices is None or "game" not in choices.cells or not listed.keys() - {"payoffs"}:
                return listed
        if not self.find("choices") and choices is None:
            if listed:
                return listed
            raise ValueError(f"{self.path} has no payoffs.csv")
        if choices is None:
            choices = read_table(self.choices(), "choices", ["game"], self.reading)
        named = coded(choices.cells["game"])[1] if "game" in choices.cells else ["payoffs"]
        known = set(map(normalise_label, listed))
        unlisted = [name for name in named if normalise_label(name) not in known]
        paths = {path: name for name in reversed(unlisted) if (path := self.find(name))}
        if not paths and not listed:
            raise ValueError(
                f"{self.path} has no payoffs.csv, and no file for each game, such as "
                f"{named[0]}.csv, {named[0]}.nfg or {named[0]}.efg"
            )
        ordered = sorted(paths.items(), key=lambda item: named.index(item[1]))
        return listed | {name: self._game(name, path) for path, name in ordered}

    def _library(self, path: Path) -> dict:
        try:
            return read_named_games(path, self.reading)
        except MissingColumn as error:
            if not self.find("payoffs"):
                raise
            self.reading.ignore(path, "", str(error))
            return {}

    def _game(self, name: str, path: Path) -> Priced:
        games = payoffs.read_games(path, self.reading)
        matches = [
            each
            for each in games
            if normalise_label(each) == normalise_label(name) or len(games) == 1
        ]
        if len(matches) != 1:
            raise ValueError(
                f"{path} holds the games {', '.join(games):.200}, and not one {name!r}"
            )
        for other in games.keys() - matches:
            self.reading.ignore(path, f"game {other!r}", f"the file is read for {name!r}")
        return games[matches[0]]


def is_folder(source: Any) -> bool:
    return not isinstance(source, pd.DataFrame) and Path(source).is_dir()


def read_games(source: Any, reading: Reading, choices: Sheet | None = None) -> dict[str, Priced]:
    if is_folder(source):
        return _Folder(Path(source), reading).games(choices)
    return payoffs.read_games(source, reading)


def read(
    source: Any, choices: Any, games: Mapping[str, Game] | None, reading: Reading
) -> list[Observations]:
    if choices is None and is_folder(source):
        table, chosen = _read_choices(_Folder(Path(source), reading).choices(), reading)
    else:
        table, chosen = _read_choices(source if choices is None else choices, reading)
        holds_both = not isinstance(source, pd.DataFrame) and workbooks.is_workbook(Path(source))
        if choices is None and games is None and not holds_both:
            raise ValueError(
                "the payoffs are missing: give their table too, or the folder that holds both"
            )
    if games is None:
        priced = read_games(source, reading, table)
    else:
        priced = {str(name): Priced(game) for name, game in games.items()}
    reading.refuse_unmatched()
    table = _with_points(table, [game for game, _ in priced.values()])
    strategies = {
        name
        for game, _ in priced.values()
        for names in (game.names.leaves or (), *game.names.strategies)
        for name in names
    }
    if table.notes is not None:
        table.notes.refuse(
            table.notes.cells.isin({*strategies, *priced} - {""}).any(axis=1),
            lambda _: "it names a game or a strategy, but its other cells are empty",
        )
    return _observations(choice_rows.without_totals(table, strategies), priced, chosen == "leaf")


def _read_choices(source: Any, reading: Reading) -> tuple[Sheet, str]:
    """The table, and which of the headings for what was chosen it has. That is now `strategy`."""
    errors = []
    for heading in ("strategy", "action", *(f"leaf{suffix}" for suffix in _SCHEME_SUFFIXES)):
        try:
            table = read_table(source, "choices", [heading], reading)
            chosen = heading.partition("_")[0]
            reading.label_schemes[chosen] = chosen, _SCHEME_SUFFIXES[heading.removeprefix(chosen)]
            return table.with_cells(table.cells.rename(columns={heading: "strategy"})), chosen
        except MissingColumn as error:
            errors.append(error)
    raise errors[0]


def _with_points(table: Sheet, games: Sequence[Game]) -> Sheet:
    """In other games, these headings are free for covariates and subjects."""
    forms = [game.form for game in games if game.form.told_by]
    headings = {form.told_by: POINT_COLUMNS[form.told_by] for form in forms} | {"role": "role"}
    if any(form.per_player for form in forms):
        headings["player"] = "role"
    renames: dict[str, str] = {}
    for suffix, scheme in _SCHEME_SUFFIXES.items():
        for heading, column in headings.items():
            if heading + suffix in table.cells and column not in renames.values():
                renames[heading + suffix] = column
                table.reading.label_schemes[column] = heading, scheme
    return table.with_cells(table.cells.rename(columns=renames))


def _observations(table: Sheet, games: Mapping[str, Priced], by_leaf: bool) -> list[Observations]:
    resolver = TableResolver(table)
    names, which = list(games), np.zeros(len(table.cells), int)
    if "game" in table.cells:
        if names in ([""], ["payoffs"]) and len(named := coded(table.labels("game"))[1]) == 1:
            # Payoffs that name no game belong to the only one that was played.
            names = named
        which = resolver.resolve_all("game", LabelSet(names), "the games with payoffs")
    elif len(names) > 1:
        raise ValueError(f"{table.source} needs a column 'game', as there are {len(names)} games")
    counts, rates = choice_rows.counts_of(table), payoffs.exchange_rates(table)
    columns, methods = choice_rows.other_columns(table), _methods(table, games)
    by_game = np.split(
        np.argsort(which.astype(np.min_scalar_type(len(names))), kind="stable"),
        np.cumsum(np.bincount(which, minlength=len(names)))[:-1],
    )
    data = []
    for name, (game, rate), rows in zip(names, games.values(), by_game, strict=True):
        game = game.with_labels(game.names._replace(title=name))
        if rates is not None and len(rows):
            rate = payoffs.get_game_rate(table, rows, rates, rate)
        if by_leaf:
            leaf, actions = _moves(table.where(rows), game, "subject" in columns)
            rows, moves = rows[leaf], Choices.at(game.sizes, actions, leaf, {})
            role, strategy = moves.role, moves.strategy
        else:
            game, role, strategy = _resolve_choices(resolver, rows, game)
        others = {key: values[rows] for key, values in columns.items()}
        made = Choices(role, strategy, counts[rows], others)
        for method in np.unique(methods[rows]).tolist() or [False]:
            own_rows = (
                made if np.all(methods[rows] == method) else made.take(methods[rows] == method)
            )
            data.append(Observations.of(game, own_rows, exchange_rate=rate, strategy_method=method))
    return data


def _methods(table: Sheet, games: Mapping[str, Priced]) -> np.ndarray:
    """Whether each row was answered under the strategy method."""
    has_trees = any(game.form.told_by == "infoset" for game, _ in games.values())
    if "strategy_method" not in table.cells or not has_trees:
        return np.zeros(len(table.cells), bool)
    answers = LabelSet(list(ANSWERS))
    which = TableResolver(table).resolve_all("strategy_method", answers, "yes or no")
    return np.array(list(ANSWERS.values()))[which]


def _moves(part: Sheet, game: Game, has_subjects: bool) -> tuple[np.ndarray, np.ndarray]:
    """The moves on the way to each row's leaf: the row, and the action."""
    name = game.names.title
    if game.form.told_by != "infoset":
        raise ValueError(f"{part.source} counts leaves, but game {name!r} is not a tree")
    if has_subjects:
        raise ValueError(
            f"{part.source} names subjects, but a leaf is reached by several; give a row for "
            "each move, with its player, infoset and action"
        )
    paths, part = game.details(), part.with_cells(part.cells.rename(columns={"strategy": "leaf"}))
    labels = game.names.get_leaf_labels(len(paths.tables.leaves))
    return paths.moves_to(TableResolver(part).resolve_all("leaf", labels, f"in game {name!r}"))


def _resolve_choices(
    resolver: TableResolver, rows: RowIndices, game: Game
) -> tuple[Game, RowIndices, RowIndices]:
    """Return `game` as it was played, and the role and strategy of each of its `rows`."""
    table = resolver.table
    name = game.names.title
    role_count = len(game.sizes)

    def resolve(heading: str, groups: Sequence[tuple[RowIndices, LabelSet]]) -> list[RowIndices]:
        column = POINT_COLUMNS.get(heading, heading)
        if column not in table.cells:
            raise ValueError(f"{table.source} needs a column {heading!r} for game {name!r}")
        table_groups = [(rows[group_rows], labels) for group_rows, labels in groups]
        return resolver.resolve(column, table_groups, f"in game {name!r}")

    role = np.zeros(len(rows), int)
    if "role" in table.cells:
        synonyms = {text: index for text, index in _ROLE_NAMES.items() if index < role_count}
        labels = LabelSet(game.names.players, make_default_names(role_count), synonyms=synonyms)
        (role,) = resolve("role", [(np.arange(len(rows)), labels)])
    elif len(rows) and sum(map(bool, game.sizes)) > 1 and not isinstance(game, NormalFormGame):
        raise ValueError(f"{table.source} needs a column 'role', as game {name!r} has {role_count}")
    if len(rows) and not role.any() and isinstance(game, NormalFormGame) and role_count > 1:
        try:
            game = as_symmetric(game)
        except ValueError as error:
            cause = f"game {name!r} has choices for one role only, but {error}"
            raise table.error(table.cells.index[rows[0]], cause) from None
    return game, role, resolve_strategies(game, role, resolve)
