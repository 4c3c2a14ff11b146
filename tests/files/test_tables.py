"""Experiments and grids as people save them."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import quantal as q

PAYOFFS = """game,row,col,row_payoff,col_payoff
g,1,NA,1.5,0
g,1,L,0,2
g,01,NA,0,3
g,01,L,-4,0
"""
CHOICES = """game,role,strategy,count
g,row,01,6.5
g,row,1,3
g,col,L,2
g,col,NA,7
g,col,L,1
"""


def read(folder, payoffs=PAYOFFS, choices=CHOICES, **options):
    (folder / "payoffs.csv").write_bytes(payoffs.encode())
    (folder / "choices.csv").write_bytes(choices.encode())
    return q.read_experiment(folder, **options)


def frame(text):
    return pd.read_csv(
        io.StringIO(text), keep_default_na=False, dtype={"row": str, "strategy": str}
    )


def assert_clean(data):
    (only,) = data
    assert_array_equal(only.game.payoffs, [[[1.5, 0], [0, -4]], [[0, 2], [3, 0]]])
    assert_array_equal(only.counts, [[3, 6.5], [7, 3]])
    assert only.game.labels.strategies == (("1", "01"), ("NA", "L"))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: text.replace(",", " , ").replace("-", "−"),
        lambda text: "Session 3, May\n\n" + text.replace("\n", "\n\n,,,\n"),
        lambda text: text.replace("\n", ",,\n"),
        lambda text: "".join(f",{line}\n" for line in text.splitlines()),
        lambda text: (
            text.replace("row_payoff", "Row Payoff")
            .replace("game", "GAME")
            .replace("g,col", "G,Col")
        ),
        lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    ],
)
def test_messy_files_read_as_clean_ones(change, tmp_path):
    assert_clean(read(tmp_path, change(PAYOFFS), change(CHOICES)))


def test_frames_workbooks_and_own_column_names(tmp_path):
    renamed = frame(CHOICES).rename(columns={"strategy": "Action", "count": "times"})
    assert_clean(
        q.read_experiment(frame(PAYOFFS), renamed, columns={"strategy": "action", "count": "times"})
    )
    with pd.ExcelWriter(tmp_path / "lab.xlsx") as book:
        frame(CHOICES).to_excel(book, sheet_name="Choices", startrow=2)
        frame(PAYOFFS).to_excel(book, sheet_name="Sheet2", index=False)
    assert_clean(q.read_experiment(tmp_path / "lab.xlsx"))


def test_one_row_per_choice_with_covariates_and_a_grid(tmp_path):
    (tmp_path / "hunt.csv").write_text(",hare,stag\nstag,0,3\nhare,2,2\n")
    rows = "game,strategy,subject,round,arm,exchange_rate\n"
    rows += "hunt,stag,01,1,a,0.5\nhunt,stag,1,2,b,0.5\nhunt,Hare,1,3,b,0.5\n"
    (tmp_path / "Choices.CSV").write_text(rows)
    (data,) = q.read_experiment(tmp_path)
    assert_array_equal(data.game.payoffs, [[3, 0], [2, 2]])
    assert_array_equal(data.counts, [2, 1])
    assert [data.column(name).tolist() for name in ("subject", "round", "arm")] == [
        ["01", "1", "1"],
        [1, 2, 3],
        ["a", "b", "b"],
    ]
    assert data.exchange_rate == 0.5


@pytest.mark.parametrize(
    ("text", "payoffs"),
    [
        ("4,2\n3,1\n", [[4, 2], [3, 1]]),
        ("No conflict\n\n4  2\n3  1/2\n", [[4, 2], [3, 0.5]]),
        (',L,R\nU,"3,1","0,2"\n', [[[3, 0]], [[1, 2]]]),
        ("Title\n\tL\tR\nU\t(3.5, 1)\t(0, 2)\n\n", [[[3.5, 0]], [[1, 2]]]),
        ("L,R\nU,3 1,0 2\n", [[[3, 0]], [[1, 2]]]),
        (",L,R\n1,4,2\n2,3,1\n", [[4, 2], [3, 1]]),
        (";1;2\n1;4;2\n2;3;1\n", [[4, 2], [3, 1]]),
        ("4,5;2\n3;1,25\n", [[4.5, 2], [3, 1.25]]),
    ],
)
def test_grids(text, payoffs, tmp_path):
    (tmp_path / "game.csv").write_text(text)
    assert_array_equal(q.read_game(tmp_path / "game.csv").payoffs, payoffs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("4,2\n3,\n", "row 2: payoff is empty"),
        ("4,5;2,5\n3,5;1,5\n", "one payoff or two"),
        ("3,1\t0,0\n2,2\t1\n", "row 2: every cell must hold one payoff, or every cell two"),
        ("1,2,3\n4,5,6\n", "square"),
        ("", "no payoffs"),
        ("4,2\n3,(1)\n", r"row 2: payoff '\(1\)'"),
        ("x,2\n3,1\n4,y\n", "row 3"),
    ],
)
def test_bad_grids(text, message, tmp_path):
    (tmp_path / "game.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        q.read_game(tmp_path / "game.csv")


@pytest.mark.parametrize(
    ("payoffs", "choices", "message"),
    [
        (
            PAYOFFS.replace("g,01,L,-4,0\n", ""),
            CHOICES,
            r"payoffs.csv, row 4: game 'g' has no cell \(01, L\)",
        ),
        (PAYOFFS + "\ng,1,L,5,5\n", CHOICES, r"payoffs.csv, row 7: .* already has a cell \(1, L\)"),
        (PAYOFFS.replace("-4", "n/a"), CHOICES, "row 5: row_payoff 'n/a' is not a finite number"),
        (PAYOFFS.replace("1.5", "1,5"), CHOICES, "row 2: it has more cells"),
        (PAYOFFS, CHOICES.replace("L,2", "M,2"), "choices.csv, row 4: strategy 'M' is not one of"),
        (
            PAYOFFS,
            "title\n" + CHOICES.replace(",7", ",-7"),
            "choices.csv, row 6: count -7 is negative",
        ),
        (PAYOFFS, CHOICES.replace(",7", ","), "row 5: count is empty"),
        (PAYOFFS, CHOICES.replace("g,row,1", "h,row,1"), "row 3: game 'h' is not one of"),
        (PAYOFFS, CHOICES.replace("6.5", '"1,234"'), "ambiguous"),
        (PAYOFFS, CHOICES.replace("count", "n"), "no column 'count'"),
        (PAYOFFS, CHOICES.replace("count", "times"), "no column 'count'"),
        (PAYOFFS, CHOICES.replace("strategy", "pick"), "no column 'strategy'"),
        (
            PAYOFFS,
            "game,role,strategy,count\ng,row,1,3\n",
            "one role only, but the game is not symmetric",
        ),
        (PAYOFFS, "game,role,strategy,count\n", "no rows"),
    ],
)
def test_errors_give_the_file_the_row_and_the_cause(payoffs, choices, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, payoffs, choices)


def test_accents_match_however_they_are_composed(tmp_path):
    (data,) = read(tmp_path, PAYOFFS.replace("L", "\u00e9"), CHOICES.replace("L", "e\u0301"))
    assert_array_equal(data.counts[1], [7, 3])


def test_other_encodings_and_digit_groups_need_their_option(tmp_path):
    assert (
        read(tmp_path, choices=CHOICES.replace("6.5", '"1,234"'), decimal=".")[0].counts[0][1]
        == 1234
    )
    for name, text in (("payoffs", PAYOFFS), ("choices", CHOICES)):
        (tmp_path / f"{name}.csv").write_text(text, "utf-16")
    with pytest.raises(ValueError, match="save it as UTF-8"):
        q.read_experiment(tmp_path)
    assert_clean(q.read_experiment(tmp_path, encoding="utf-16"))


@pytest.mark.parametrize("name", ["stahl_wilson_1995", "ochs_1995", "rogers_palfrey_camerer_2009"])
def test_bundled_experiments_match_their_files(name, shared):
    for ours, theirs in zip(
        q.datasets.load(name), q.read_experiment(shared / "data" / name), strict=True
    ):
        assert ours.game.labels == theirs.game.labels
        assert_array_equal(ours.game.payoffs, theirs.game.payoffs)
        assert_array_equal(np.hstack(ours.counts), np.hstack(theirs.counts))
