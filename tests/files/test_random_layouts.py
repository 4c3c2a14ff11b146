"""Random experiments in random layouts read back as the same data or as an error, never as other.

Set `LAYOUTS` in the environment for a longer run.
"""

import collections
import csv
import os

import numpy as np
import openpyxl
from numpy.testing import assert_allclose

import quantal as q

NAMES = [
    ["stag", "hare", "total", "go left"],
    ["1", "2", "3", "4"],
    ["0", "10", "out", "20"],
    ["A", "B", "NA", "D"],
]
TITLES = ["Stag hunt", "Game 1", "Session,3", "Spring\nterm", "Lab; room 2", "Results, May", "2021"]
NOTES = ["Payoffs in points", "Source: our lab, May", "* pilot", "n = 48"]


class Writer:
    """One person's habits."""

    def __init__(self, rng):
        self.rng = rng
        self.separator = self.pick([",", ";", "\t", "|", "workbook"])
        self.comma = self.separator != "workbook" and rng.random() < 0.3
        self.groups, self.unit = rng.random() < 0.15, self.pick(["", "", "", "$"])

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def maybe(self, chance=0.3):
        return self.rng.random() < chance

    def number(self, value, unit=""):
        text = f"{value:,.10g}" if self.groups else f"{value:.10g}"
        return unit + (text.translate(str.maketrans(".,", ",.")) if self.comma else text)

    def cell(self, value, unit=""):
        return float(value) if self.separator == "workbook" else self.number(value, unit)

    def table(self, header, rows):
        order = self.rng.permutation(len(header))
        header = [self.pick([str.upper, str.title, str])(name) for name in header]
        return [[row[column] for column in order] for row in [header, *rows]]

    def save(self, stem, rows):
        rows = [self.pick(TITLES).split(",") for _ in range(self.rng.integers(3))] + rows
        rows += [[self.pick(NOTES)]] * self.maybe()
        for _ in range(self.rng.integers(3)):
            rows.insert(self.rng.integers(len(rows) + 1), [])
        width, margin = max(map(len, rows)) * self.maybe(0.5), [""] * self.maybe(0.2)
        rows = [margin + row + [""] * (width - len(row)) for row in rows]
        if self.separator == "workbook":
            book = openpyxl.Workbook()
            for row in rows:
                book.active.append(row)
            return book.save(stem.with_suffix(".xlsx"))
        quoting = self.pick([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        with stem.with_suffix(".csv").open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=self.separator, quoting=quoting).writerows(rows)


def payoff_rows(writer, names, table):
    order, cells = writer.rng.permutation(len(names)), range(len(names))
    style = writer.pick(["long", "single", "single", "pair", "split"])

    def both(i, j):
        return [writer.cell(x, writer.unit) for x in (table[i, j], table[j, i])]

    if style == "long":
        rows = [[names[i], names[j], *both(i, j)] for i in cells for j in cells]
        return writer.table(["row", "col", "row_payoff", "col_payoff"], rows)
    form = writer.pick(["{} {}", "({}, {})", "({}; {})"])

    def shown(i, j):
        texts = [writer.number(x) for x in (table[i, j], table[j, i])]
        return {"single": both(i, j)[:1], "split": both(i, j), "pair": [form.format(*texts)]}[style]

    heads = [cell for j in order for cell in [names[j]] + [""] * (style == "split")]
    rows = [[names[i], *(cell for j in order for cell in shown(i, j))] for i in cells]
    return [[writer.pick(["", "", "row\\col"]), *heads], *rows]


def choice_rows(writer, names, counts):
    if counts.sum() < 100 and writer.maybe(0.5):
        chosen = writer.rng.permutation(np.repeat(names, counts.sum(0)))
        rows = [[f"s{n}", str(name), writer.cell(20 + n % 7)] for n, name in enumerate(chosen)]
        return writer.table(["subject", "strategy", "age"], rows)
    comments = ["", "fine", "slow,\nthen fast", 'said "no"']
    rows = [
        [f"s{number}", name, writer.cell(count), writer.pick(comments)]
        for number, own in enumerate(counts)
        for name, count in zip(names, own, strict=True)
    ]
    rows += [["Grand total", "", writer.cell(counts.sum()), ""]] * writer.maybe()
    return writer.table(
        ["subject", "strategy", writer.pick(["count"] * 5 + ["times"]), "note"], rows
    )


def outcome(seed, folder):
    rng = np.random.default_rng(seed)
    writer = Writer(rng)
    names = writer.pick(NAMES)[: rng.integers(2, 5)]
    table = rng.integers(-3, 40, (len(names),) * 2) * writer.pick([1, 1, 0.5, 0.125, 250])
    counts = rng.integers(1, writer.pick([9, 3000]), (2, len(names)))
    writer.save(folder / "payoffs", payoff_rows(writer, names, table))
    writer.save(folder / "choices", choice_rows(writer, names, counts))
    # Grouped digits are by their nature a number in another notation, so they come with theirs.
    decimal = ".,"[writer.comma] if writer.groups or writer.maybe(0.2) else None
    try:
        (data,) = q.read_experiment(folder, decimal=decimal)
    except ValueError as error:
        assert folder.name in str(error), seed
        return "refused"
    assert data.game.names.strategies == (tuple(names),), seed
    assert_allclose(data.game.payoffs, table, rtol=1e-12, err_msg=f"seed {seed}")
    assert_allclose(data.counts, counts.sum(0), err_msg=f"seed {seed}")
    return "read"


def test_the_same_data_or_an_error(tmp_path):
    outcomes = collections.Counter()
    for seed in range(int(os.environ.get("LAYOUTS", 150))):
        outcomes[outcome(seed, tmp_path)] += 1
        for file in tmp_path.iterdir():
            file.unlink()
    print(dict(outcomes))
    assert outcomes["read"] > 2 * outcomes["refused"]
