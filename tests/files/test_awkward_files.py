"""Files that are easy to misread. Their data are invented."""

import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import quantal as q

FILES = Path(__file__).parents[1] / "awkward_files"
HUNT = q.SymmetricGame([[3, 0], [2, 2]], strategies=["stag", "hare"])
PAIR = [[[3, 0], [2, 1]], [[1, 0], [2, 4]]]


@pytest.mark.parametrize(
    "case",
    [
        *("break-in-title", "break-in-header", "break-in-later-header", "rate-in-payoffs"),
        *("two-games-in-file", "one-point-zero", "dollars", "total-row", "merged-game.xlsx"),
        *("stata", "old-excel.xls"),
    ],
)
def test_experiments_that_read_as_the_plain_one(case):
    (data,) = q.read_experiment(FILES / case)
    assert_array_equal(data.game.payoffs, HUNT.payoffs)
    assert_array_equal(data.counts, [12, 36])
    assert data.exchange_rate == (0.05 if case == "rate-in-payoffs" else None)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("count-number", "'number'"),
        ("count-times-chosen", "'times_chosen'"),
        ("stray-quote", "row 3: a stray quote"),
        ("thousands-in-counts", r"row 2: count '4\.491' is ambiguous"),
        ("thousands-in-payoffs", r"row 2: row_payoff '1\.500' is ambiguous"),
        ("sessions", "more than one 'session'"),
        ("formulas.xlsx", "row 4: the formula =.* has no stored value"),
        ("ref-errors.xlsx", "row 4: .*#REF!"),
    ],
)
def test_experiments_that_are_refused(case, cause):
    with pytest.raises(ValueError, match=cause):
        q.read_experiment(FILES / case)


@pytest.mark.parametrize(
    ("case", "payoffs"),
    [
        *((case, HUNT.payoffs) for case in ("row-names-square.csv", "header-order.csv")),
        *((case, HUNT.payoffs) for case in ("title-with-number.csv", "footnote.csv")),
        *((case, PAIR) for case in ("split-cells.xlsx", "players-named.csv", "nfg-as.txt")),
        *((case, PAIR) for case in ("nfg-as.game", "backslash-last.nfg", "repeated-labels.nfg")),
        ("row-names-pairs.csv", [[[3, 0], [2, 1], [0, 4]], [[1, 0], [2, 4], [5, 1]]]),
        ("split-cells.csv", [[[3, 0], [2, 1], [0, 4], [1, 2]], [[1, 0], [2, 4], [5, 1], [1, 3]]]),
        ("percent-payoffs", [[0.75, 0], [0.25, 0.25]]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_games(case, payoffs):
    assert_array_equal(q.read_game(FILES / case).payoffs, payoffs)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("formulas-grid.xlsx", "has no stored value"),
        ("first-row-typo.csv", "row 1: .*'O 0'"),
        ("grouped-comma.csv", "'1,500' may be one payoff or two"),
        ("grouped-space.csv", "'1 500' may be one payoff or two"),
        ("decimal-comma.tsv", "'3,5' may be one payoff or two"),
        ("slash-pairs.csv", "'3/3'"),
        ("header-typo.csv", "row 1: 'stg'"),
    ],
)
def test_grids_that_are_refused(case, cause):
    with pytest.raises(ValueError, match=cause):
        q.read_game(FILES / case)


def test_options_settle_what_was_refused():
    for case in ("grouped-comma.csv", "grouped-space.csv"):
        grouped = q.read_game(FILES / case, decimal=".")
        assert_array_equal(grouped.payoffs, [[1500, 1000], [1200, 1200]])
    assert q.read_game(FILES / "decimal-comma.tsv", decimal=",").payoffs[0, 0] == 3.5
    assert q.read_experiment(FILES / "thousands-in-counts", decimal=",")[0].counts[0] == 4491
    for subject, people in ((["session", "subject"], 4), (["subject"], 2)):
        contents = q.check(FILES / "sessions", columns={"subject": subject})
        assert contents.games()[0]["subjects"] == people
    for columns in ({"subject": "idd"}, {"subject": ["id", "idd"]}, {"subjekt": "id"}):
        with pytest.raises(ValueError, match=r"idd|did you mean 'subject'"):
            q.read_experiment(FILES / "columns-typo", columns=columns)


def test_gambits_labels_and_rationals():
    assert_array_equal(
        q.as_symmetric(q.read_game(FILES / "header-order-pairs.csv")).payoffs, HUNT.payoffs
    )
    for case, label in (("backslash.nfg", "in\\out"), ("backslash-last.nfg", "up\\")):
        assert q.read_game(FILES / case).names.strategies[0][0] == label
    assert q.read_game(FILES / "repeated-labels.nfg").names.strategies == (
        ("go_1", "go_2"),
        ("_1", "_2"),
    )
    for case in ("huge-rational.nfg", "huger-rational.nfg"):
        assert q.read_game(FILES / case).payoffs[0][0, 0] == 0.5


def with_choices(folder, text):
    shutil.copy(FILES / "total-row/payoffs.csv", folder)
    (folder / "choices.csv").write_text(text)
    return q.check(folder)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("strategy,count\nstag,12\nhare,36\nTotal,50\n", "row 4: the total 50 is not the sum"),
        ("strategy,count\nstag,12\nhrae,12\n", "row 3: strategy 'hrae'"),
        ("strategy,count\nstag,25%\nhare,75%\n", "row 2: count '25%'"),
        ("strategy,count\nstag,12\nhare\n", "row 3: count is empty"),
        ("strategy;count\nstag;1.234\nhare;36\n", "row 2: count '1.234' is ambiguous"),
        ("subject,strategy,k\n1,stag,7\n1,hare,\n2,stag,1\n2,hare,9\n", "perhaps in 'k'"),
        ('strategy,count,note\nstag,5,"pilot\nhare,20,x\n', "row 2: a quote is never closed"),
        ("stag,5\nstrategy,count\nstag,12\nhare,36\n", "row 1: it looks like a row of data"),
        ("strategy,,count\nstag,7,12\nhare,,36\n", "row 2: it has more cells"),
        ('note,strategy,count\n"a,stag,12\nb",hare,36\nc,stag,1\n', "row 2: a stray quote"),
        (
            "lab,subject,round,strategy\n" + "a,1,1,stag\na,2,1,stag\nb,1,1,hare\nb,2,1,stag\n",
            "'lab'",
        ),
    ],
)
def test_other_choices_that_are_refused(text, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        with_choices(tmp_path, text)


def test_everything_ignored_is_listed_with_its_reason(tmp_path, compilations):
    (tmp_path / "notes.txt").write_text("pilot")
    rows = ["Spring term", ",subject,strategy,count,note", '0,a,stag,7,"slow start,\nthen fine"']
    rows += ["1,a,hare,3", ",a,Total,10", rows[1], "2,b,hare,5", ",,Total,15", "Source: our lab"]
    contents = with_choices(tmp_path, "\n".join(rows))
    assert_array_equal(contents.data[0].counts, [7, 8])
    assert sorted((Path(each.source).name, each.part) for each in contents.ignored) == [
        *(("choices.csv", part) for part in ("column 1", "row 1", "row 6", "row 9", "rows 5, 8")),
        ("notes.txt", ""),
    ]
    assert "15 in 1 game, by 2 subjects" in str(contents)
    assert not compilations


def test_what_must_stay_readable(tmp_path):
    assert q.check(FILES / "subject-na").games()[0]["subjects"] == 3
    ages = "subject,age,period,strategy\n1,20,1,stag\n1,20,2,stag\n2,31,1,hare\n2,31,2,stag\n"
    assert_array_equal(with_choices(tmp_path, ages).data[0].counts, [3, 1])
    frame = pd.DataFrame({"strategy": ["part", "total"], "count": [4.125, 4.125]})
    games = {"g": q.DiscreteChoice([1, 0], strategies=["part", "total"])}
    frame.set_index("strategy").to_parquet(tmp_path / "raw.parquet")
    (data,) = q.read_experiment(tmp_path / "raw.parquet", games=games, decimal=",")
    assert_array_equal(data.counts, [4.125, 4.125])


def test_a_long_name_without_its_count_is_no_note(tmp_path):
    (tmp_path / "choices.csv").write_text("strategy,count\nstay,12\ngo far away,\n")
    games = {"g": q.DiscreteChoice([1, 0], strategies=["stay", "go far away"])}
    with pytest.raises(ValueError, match="row 3: it names a game or a strategy"):
        q.read_experiment(tmp_path, games=games)


def test_a_workbooks_shares_and_merged_counts_are_no_counts(tmp_path):
    for cause in ("'1200%' must be a plain number", "merged across rows"):
        book = openpyxl.load_workbook(FILES / "merged-game.xlsx")
        if "%" in cause:
            book["choices"]["C2"].number_format = "0%"
        else:
            book["choices"].merge_cells("C2:C3")
        book.save(tmp_path / "lab.xlsx")
        with pytest.raises(ValueError, match=cause):
            q.read_experiment(tmp_path / "lab.xlsx")


def test_labelled_arguments_are_aligned_by_their_labels():
    chosen = pd.Series(["hare"] * 3 + ["stag"])
    assert_array_equal(q.Observations(HUNT, chosen.value_counts()).counts, [1, 3])
    assert_array_equal(q.Observations(HUNT, chosen[:3].value_counts()).counts, [0, 3])
    table = pd.DataFrame([[0, 3], [2, 2]], ["stag", "hare"], ["hare", "stag"])
    assert_array_equal(q.SymmetricGame(table).payoffs, HUNT.payoffs)
    game = q.NormalFormGame(table, table[::-1], players=["a", "b"])
    assert_array_equal(game.payoffs[0], game.payoffs[1])
    counts = {"b": {"stag": 1, "hare": 2}, "a": {"stag": 3, "hare": 4}}
    assert_array_equal(q.Observations(game, counts).counts, [[3, 4], [2, 1]])
    data = q.Observations.from_choices(HUNT, chosen, count=pd.Series([10, 1, 1, 1], [3, 2, 1, 0]))
    assert_array_equal(data.counts, [10, 3])
    seats = pd.DataFrame({"session": ["1/1", "1", "1", "1"], "seat": ["1", "1/1", "2", "2"]})
    assert len(set(q.Observations.from_choices(HUNT, chosen, subject=seats).column("subject"))) == 3
    assert q.SymmetricGame(np.eye(2, dtype=object) * Fraction(1, 2)).payoffs[0, 0] == 0.5


def test_arguments_with_two_readings_are_refused():
    from_choices, numbered = (
        q.Observations.from_choices,
        q.SymmetricGame(np.eye(3), strategies=[1, 2, 3]),
    )
    assert_array_equal(from_choices(numbered, [1, 3, 3]).counts, [1, 0, 2])
    assert_array_equal(
        from_choices(q.SymmetricGame(np.eye(3), title="t"), [1, 2]).counts, [0, 1, 1]
    )
    lost = pd.read_csv(FILES / "subject-na/choices.csv")
    for call, cause in [
        (lambda: from_choices(numbered, [1, 1, 2]), "1 may be a label or a position"),
        (lambda: from_choices(q.NormalFormGame(*PAIR, players=[1, 2]), [0], role=1), "role 1 may"),
        (lambda: from_choices(HUNT, ["stag", "hare"], counts=[12, 36]), "'counts'"),
        (
            lambda: from_choices(HUNT, lost.strategy, subject=lost.subject.tolist()),
            "subject is miss",
        ),
        (lambda: q.Observations(HUNT, pd.Series({"stag": 1, "deer": 2})), "'deer'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
