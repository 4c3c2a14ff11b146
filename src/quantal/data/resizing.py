"""The same experiment with more or fewer subjects."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from quantal.data.choices import Choices
from quantal.data.codes import codes_of
from quantal.data.draws import number_of_plays, turns
from quantal.data.observations import Observations, count_distinct


def num_subjects(like: Sequence[Observations]) -> int:
    """Those named or, for totals, as many as make one choice each in the largest game."""
    if all(each.has_column("subject") for each in like):
        return count_distinct(like, "subject") or 0
    return round(max(map(_seats, like)))


def _seats(each: Observations) -> float:
    rows = turns(each)
    if each.is_played_out:
        return number_of_plays(each, np.concatenate(each.profile)) * np.count_nonzero(
            each.game.sizes
        )
    points = np.array(list(map(len, each.game.points)))[rows.role]
    return float(np.sum(rows.count / (points if each.strategy_method else 1)))


def resized(like: Sequence[Observations], subjects: int) -> list[Observations]:
    """Each new subject copies the schedule of an old one, with roles and arms in proportion."""
    rows = list(map(turns, like))
    if not all(each.has_column("subject") for each in like):
        factor = subjects / num_subjects(like)
        scaled = (dataclasses.replace(own, count=own.count * factor) for own in rows)
        return list(map(Observations.with_choices, like, scaled, strict=True))
    listed = [each.with_choices(own) for each, own in zip(like, rows, strict=True)]

    def column(name: str) -> np.ndarray:
        values = [each.by_row(name) for each in listed if each.has_column(name)]
        return codes_of(np.concatenate(values)) if len(values) == len(like) else 0 * game

    game = np.repeat(np.arange(len(like)), [len(own.role) for own in rows])
    subject = column("subject")
    first = np.unique(subject, return_index=True)[1]
    role = np.concatenate([own.role for own in rows])
    stratum = codes_of(game[first], role[first], column("treatment")[first])
    order = np.argsort(stratum, stable=True)
    rank = np.empty(len(first))
    rank[order] = np.arange(len(first)) - np.searchsorted(stratum[order], stratum[order])
    place = np.argsort(np.argsort((rank + 0.5) / np.bincount(stratum)[stratum], stable=True))
    data = []
    for number, (each, own) in enumerate(zip(like, rows, strict=True)):
        names = (
            place[subject[game == number]]
            + len(first) * np.arange(-(-subjects // len(first)))[:, None]
        )
        copy, row = np.nonzero(names < subjects)
        made = own.take(row)
        columns = {**made.columns, "subject": names[copy, row] + 1}
        if "session" in columns:
            columns["session"] = (old := column("session"))[game == number][row] + copy * (
                old.max() + 1
            )
        data.append(each.with_choices(dataclasses.replace(made, columns=columns)))
    return data


def compacted(each: Observations, kept: Collection[str]) -> Observations:
    """With only these columns, and one row for all the choices that they do not tell apart."""
    rows = turns(each)
    columns = {name: each.with_choices(rows).by_row(name) for name in kept if each.has_column(name)}
    if not len(rows.role):
        return each.with_choices(dataclasses.replace(rows, columns=columns))
    codes = codes_of(rows.role, rows.strategy, *columns.values())
    first = np.unique(codes, return_index=True)[1]
    merged = Choices(rows.role, rows.strategy, rows.count, columns, rows.planned).take(first)
    return each.with_choices(dataclasses.replace(merged, count=np.bincount(codes, rows.count)))
