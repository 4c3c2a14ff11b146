"""Labels, numbers and positions: a value resolves to the intended index, or is refused."""

import csv
import io
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import quantal as q
from quantal.files.efg import parse_efg
from quantal.files.planned import refuse_unwritable, write_planned

CASES = Path(__file__).parents[1] / "awkward_files"
HUNT = q.SymmetricGame([[3, 0], [2, 2]], strategies=["stag", "hare"])


def flatten_counts(observations):
    return np.concatenate(observations.profile).tolist()


def read_text_choices(directory, text, game, **options):
    (directory / "choices.csv").write_text(text)
    (observations,) = q.read_experiment(directory / "choices.csv", games={"g": game}, **options)
    return flatten_counts(observations)


@pytest.mark.parametrize(
    ("column", "expected"), [("infoset_label", [9, 1, 2, 8]), ("infoset_number", [2, 8, 9, 1])]
)
def test_digit_labels_are_ambiguous_until_the_column_selects_a_reading(column, expected):
    with pytest.raises(ValueError, match=r"row \d.*ambiguous.*infoset_label"):
        q.read_experiment(CASES / "digit-labels")
    (observations,) = q.read_experiment(CASES / "digit-labels", columns={column: "infoset"})
    assert flatten_counts(observations) == expected


def test_a_written_ultimatum_keeps_each_answer_at_its_offer(tmp_path):
    tree = q.library.ultimatum()
    q.write_efg(tree, tmp_path / "g.efg")
    text = "player,infoset,action,count\nresponder,3,accept,4\nresponder,5,reject,1\n"
    expected = np.zeros(33)
    expected[[11 + 2 * 3, 11 + 2 * 5 + 1]] = 4, 1
    for game in (tree, q.read_efg(tmp_path / "g.efg")):
        assert_array_equal(read_text_choices(tmp_path, text, game), expected)


def test_numbers_for_information_sets_and_leaves_in_memory():
    tree = q.library.centipede(6)
    actions = ["pass", "pass", "take"]
    with pytest.raises(ValueError, match=r"infoset 1 .*ambiguous.*as text"):
        q.Observations.from_choices(tree, actions, role=[1, 2, 1], infoset=[1, 1, 2])
    by_label = q.Observations.from_choices(tree, actions, role=[1, 2, 1], infoset=["1", "1", "2"])
    by_position = q.Observations.from_choices(tree, actions, role=[0, 1, 0], infoset=[0, 0, 1])
    with pytest.raises(ValueError, match="ambiguous"):
        q.Observations.from_leaves(tree, pd.Series({1: 0, 3: 1}))
    by_leaf = q.Observations.from_leaves(tree, {"3": 1})
    for observations in (by_label, by_position, by_leaf):
        assert flatten_counts(observations) == [0, 1, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0]


def test_one_player_s_numbers_settle_the_reading_for_the_others():
    tree = q.library.centipede(6)
    observations = q.Observations.from_choices(tree, ["take"] * 2, role=["1", "2"], infoset=[3, 1])
    assert np.flatnonzero(flatten_counts(observations)).tolist() == [4, 6]


def test_a_label_on_several_leaves_is_refused():
    with pytest.raises(ValueError, match=r"leaf '1' matches several labels.*ambiguous"):
        q.read_experiment(CASES / "shared-leaf-label")
    tree = q.read_efg(CASES / "shared-leaf-label/g.efg")
    with pytest.raises(ValueError, match="several labels"):
        q.Observations.from_leaves(tree, {"1": 7, "2": 3})
    (observations,) = q.read_experiment(
        CASES / "shared-leaf-label", columns={"leaf_number": "leaf"}
    )
    assert flatten_counts(observations) == [7, 3, 0]


def test_pygambit_s_numbers_for_information_sets_are_not_taken_for_the_file_s(tmp_path):
    gambit = pytest.importorskip("pygambit")
    source = (CASES / "digit-labels/draw.efg").read_text()
    source = source.replace('1 1 "2"', '1 2 ""').replace('1 2 "1"', '1 1 ""')
    converted = q.read_game(gambit.read_efg(io.BytesIO(source.encode())))
    text = "player,infoset,action,count\nholder,2,bet,9\nholder,1,fold,8\n"
    assert read_text_choices(tmp_path, text, parse_efg(source)) == [9, 0, 0, 8]
    with pytest.raises(ValueError, match=r"pygambit.*ambiguous"):
        read_text_choices(tmp_path, text, converted)
    columns = {"infoset_number": "infoset"}
    assert read_text_choices(tmp_path, text, converted, columns=columns) == [0, 8, 9, 0]


@pytest.mark.parametrize(
    ("cell", "decimal", "expected"),
    [('"1,000"', ".", 1000), ("1.000", ",", 1000), ("1.000", ".", 1), ("$250", None, 250)],
)
def test_bids_and_signals_are_parsed_like_other_numbers(cell, decimal, expected, tmp_path):
    grid = [1, 250, 1000]
    text = f"signal,strategy,count\n{cell},{cell},1\n"
    counts = read_text_choices(tmp_path, text, q.Auction(grid, grid), decimal=decimal)
    assert np.argmax(counts) == 4 * grid.index(expected)


def test_grouped_digits_need_a_decimal_mark():
    (observations,) = q.read_experiment(CASES / "grouped-digits", decimal=".")
    assert np.flatnonzero(observations.counts).tolist() == [250, 500, 1000]
    with pytest.raises(ValueError, match="'1,000' is ambiguous"):
        q.read_experiment(CASES / "grouped-digits")


def test_floats_match_with_a_tolerance_and_whole_numbers_exactly():
    grid = np.arange(-0.3, 0.35, 0.1)
    game = q.GroupGame(lambda own, other, _: own * other, grid, 2, "min")
    chosen = np.array([0, 0.1, 0.3], np.float32)
    assert np.flatnonzero(q.Observations.from_choices(game, chosen).counts).tolist() == [3, 4, 6]
    with pytest.raises(ValueError, match="1000001 is not one of"):
        q.Observations.from_choices(q.Auction([1], [1, 1e6]), [1_000_001])
    auction = q.Auction([0.3, 0.6, 0.7], np.arange(0, 1, 0.1), overbid=False)
    assert auction.points == ((4, 7, 8),)


def test_named_numeric_actions_match_their_values():
    (observations,) = q.read_experiment(CASES / "volunteer-zero-one")
    assert flatten_counts(observations) == [3, 1]


def test_priors_payoffs_and_weights_are_aligned_by_label():
    expected = [0.5, 0.3, 0.2]
    for prior in (pd.Series({3: 0.2, 1: 0.5, 2: 0.3}), {"2": 3, "3": 2, "1": 5}):
        assert_allclose(q.Auction([1, 2, 3], [0, 1], prior=prior).prior, expected)
        assert_allclose(q.Types([1.0, 2.0, 3.0], prior).weights, expected)
    table = pd.DataFrame({"value": [1, 2, 3], "share": expected}, index=[2, 3, 1])
    assert_allclose(q.Auction(table.value, [0, 1], prior=table.share[::-1]).prior, expected)
    assert_allclose(q.LevelK(1.0, pd.Series({2: 2, 0: 5, 1: 3})).weights, expected)

    prior = pd.DataFrame([[0.1, 0.2], [0.3, 0.4]], ["low", "high"], ["a", "b"])
    signals = [["high", "low"], ["b", "a"]]
    game = q.BayesianGame(*np.ones((2, 2, 2, 2, 2)), prior=prior, signals=signals)
    assert_allclose(game.prior, [[0.4, 0.3], [0.2, 0.1]])

    leaves = {"x": pd.Series({"B": 2, "A": 1}), "y": q.Move("B", {"z": (3, 4), "w": (5, 6)})}
    tree = q.TreeGame(q.Move("A", leaves))
    assert tree.payoffs.tolist() == [[1, 2], [3, 4], [5, 6]]
    shuffled = pd.DataFrame({"B": [6, 2, 4], "A": [5, 1, 3]}, index=[3, 1, 2])
    assert_array_equal(tree.with_payoffs(shuffled).payoffs, tree.payoffs)

    nested = {"stag": {"hare": 0, "stag": 3}, "hare": pd.Series({"hare": 2, "stag": 2})}
    assert_array_equal(q.SymmetricGame(nested).payoffs, HUNT.payoffs)
    by_strategy = pd.Series({"hare": 4, "stag": 3})
    observations = q.Observations.from_choices(HUNT, ["stag", "hare"], count=by_strategy)
    assert flatten_counts(observations) == [3, 4]


@pytest.mark.parametrize("column", ["frequency", "times"])
def test_totals_in_memory_need_a_count(column):
    with pytest.raises(ValueError, match=f"look like totals, perhaps in '{column}'"):
        q.Observations.from_choices(HUNT, ["stag", "hare"], **{column: [3, 4]})
    confirmed = q.Observations.from_choices(HUNT, ["stag", "hare"], count=1, **{column: [3, 4]})
    assert flatten_counts(confirmed) == [1, 1]


def test_stata_value_labels(tmp_path):
    (observations,) = q.read_experiment(CASES / "repeated-covariate.dta", games={"g": HUNT})
    assert flatten_counts(observations) == [2, 4]
    assert set(observations.column("major")) == {"Econ", "Other"}
    effort = q.library.minimum_effort(lowest=1, highest=4)
    (observations,) = q.read_experiment(CASES / "ends.dta", games={"g": effort})
    assert flatten_counts(observations) == [1, 1, 2, 2]
    with pytest.raises(ValueError, match=r"choices\.dta cannot be read"):
        q.read_experiment(CASES / "stata-truncated")
    table = pd.DataFrame({"subject": [1, 2, 3], "round": 1, "strategy": "stag"})
    labels = {"subject": {1: "Kim", 2: "Kim", 3: "Lee"}}
    table.to_stata(tmp_path / "choices.dta", write_index=False, value_labels=labels)
    (observations,) = q.read_experiment(tmp_path / "choices.dta", games={"g": HUNT})
    assert len(set(observations.column("subject"))) == 3


def test_ztree_output(tmp_path):
    options = {
        "games": {"g": q.library.minimum_effort(lowest=1, highest=3)},
        "columns": {"strategy": "Effort", "round": "Period"},
    }
    contents = q.check(CASES / "ztree.xls", **options)
    assert flatten_counts(contents.data[0]) == [1, 1, 2]
    assert contents.data[0].column("profit").tolist() == [0.9, 0.7, 0.9, 0.7]
    assert "table 'globals'" in str(contents)

    first = (CASES / "ztree.xls").read_text()
    quiz = "300101_0900\t2\tsubjects\tPeriod\tSubject\tQuiz\n300101_0900\t2\tsubjects\t1\t1\t7\n"
    (tmp_path / "both.xls").write_text(first + quiz + first.replace("0900", "1400"), newline="\r\n")
    contents = q.check(tmp_path / "both.xls", **options)
    assert flatten_counts(contents.data[0]) == [2, 2, 4]
    assert contents.games()[0]["subjects"] == 4
    assert "row 12: their treatment has no column" in str(contents)
    (tmp_path / "bad.xls").write_text(first.replace("0.9\t2", "0.9\t9"))
    with pytest.raises(ValueError, match="row 9: strategy '9'"):
        q.check(tmp_path / "bad.xls", **options)


@pytest.mark.parametrize("names", [("", ""), ("U;", "D;")])
def test_a_mistyped_first_row_is_not_taken_for_a_header(names, tmp_path):
    path = tmp_path / "grid.csv"
    path.write_text("{}4 two;O 7;6 x\n{}1 8;5 1;2 9\n".format(*names))
    with pytest.raises(ValueError, match=r"row 1.*mistyped"):
        q.read_game(path)
    path.write_text("{}bid 1;bid 2;bid 3\n{}1 8;5 1;2 9\n".format(*names))
    assert q.read_game(path).names.strategies[1] == ("bid 1", "bid 2", "bid 3")


def test_efg_comments_and_restated_labels_follow_gambit():
    source = (CASES / "digit-labels/draw.efg").read_text()
    assert_array_equal(parse_efg(source + 'a "comment\n').payoffs, parse_efg(source).payoffs)
    with pytest.raises(ValueError, match="does not match its first definition"):
        parse_efg(source.replace('1 2 "1"', '1 1 "1"'))


def test_a_plan_keeps_the_method_accents_and_names_as_text(tmp_path):
    answers = {"accepté": (1, 1), "rejeté": (0, 0)}
    tree = q.TreeGame(
        q.Move(2, {0: q.Move(1, answers, 2), 1: q.Move(1, answers, 1)}),
        players=[2, 1],
        title="g;=1+1;",
    )
    write_planned(q.design(tree, 4, strategy_method=True), tmp_path / "plan")
    path = tmp_path / "plan/choices.csv"
    cells = [
        cell for row in csv.reader(path.read_text().splitlines(), delimiter=";") for cell in row
    ]
    assert not any(cell.startswith("=") for cell in cells)
    table = pd.read_csv(path, dtype=str)
    answer = np.where(table.infoset == "2", "accepté", "rejeté")
    table.assign(strategy=np.where(table.role_label == "2", "1", answer)).to_csv(path, index=False)
    (observations,) = q.read_experiment(tmp_path / "plan")
    assert observations.strategy_method
    assert jax.tree.map(list, observations.counts) == (([0, 2],), ([2, 0], [0, 2]))


@pytest.mark.parametrize("label", ["a;=1+1", "two  spaces"])
def test_a_plan_refuses_an_unwritable_label_before_tuning(label, tmp_path):
    tree = q.TreeGame(q.Move("A", {label: (1,), "b": (0,)}), title="g")
    with pytest.raises(ValueError, match=r"would run|cannot read the label"):
        refuse_unwritable(q.design(tree, 2), tmp_path / "plan")
