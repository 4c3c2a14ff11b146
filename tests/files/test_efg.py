import json

import jax
import numpy as np
import pytest
from known_trees import poker, signalling
from numpy.testing import assert_allclose

import quantal as q
from quantal.files.efg import parse_efg
from quantal_cli import main

SAMPLE = """EFG 2 R "title" { "Player 1" "Player 2" } "optional comment"
c "node" 1 "set" { "heads" 1/2 "tails" .5 } 0
p "node" 1 7 "set" { "stop" "go" } 1 "fee" { -1, 0 }
t "node" 2 "outcome" { 3 1 }
t "" 0
p "" 1 7 1
t "" 2
t "" 3 "" { 0, 1e2 }
"""
FOUR_MOVES = [[20, 261], [104, 57], [100, 161], [43, 14]]


def counts(data):
    return np.array(jax.tree.leaves(data.counts)).tolist()


def folder(path, **files):
    for name, text in files.items():
        (path / name.replace("_", ".")).write_text(text)
    return path


def test_outcomes_stand_on_any_node_and_definitions_may_be_left_out():
    tree = parse_efg(SAMPLE)
    assert tree.payoffs.tolist() == [[2, 1], [-1, 0], [2, 1], [-1, 100]]
    assert tree.points == ((2,), ())
    assert tree.names[:4] == (
        "title",
        ("Player 1", "Player 2"),
        (("stop", "go"), ()),
        (("set",), ()),
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('t "" 3 "" { 0, 1e2 }', "", "line 7: expected a node"),
        ('t "" 2\n', 't "" 9\n', "line 7: outcome 9 is used before it is defined"),
        ('p "" 1 7 1', 'p "" 1 7 "set" { "a" "b" } 1', "does not match its first definition"),
        ("1/2", "1/3", "sum to 1"),
        ("{ 3 1 }", "{ 3 }", "needs 2 payoffs"),
        ('p "node" 1', 'p "node" 3', "there is no player 3"),
        ("1e2 }\n", '1e2 }\nt "" 0', "the tree is complete"),
        ("1e2", "nan", "not a finite number"),
    ],
)
def test_damaged_files_name_the_cause(old, new, message):
    with pytest.raises(ValueError, match=message):
        parse_efg(SAMPLE.replace(old, new))


@pytest.mark.parametrize("tree", [poker(), signalling(), q.library.ultimatum(), parse_efg(SAMPLE)])
def test_trees_come_back_as_written(tree, tmp_path):
    q.write_efg(tree, tmp_path / "tree.efg")
    again = q.read_game(tmp_path / "tree.efg")
    assert again.paths.shape == tree.paths.shape
    assert again.names[:3] == tree.names[:3]
    assert np.array_equal(again.payoffs, tree.payoffs)
    assert_allclose(again.paths.chances, tree.paths.chances, 1e-15)


def test_gambit_reads_our_trees_and_we_read_its(tmp_path):
    gambit = pytest.importorskip("pygambit")
    q.write_efg(poker(), tmp_path / "poker.efg")
    tree = q.read_game(gambit.read_efg(str(tmp_path / "poker.efg")))
    assert np.array_equal(tree.payoffs, poker().payoffs)


@pytest.mark.parametrize(
    "choices",
    [
        "Game;Player;Infoset;Action;Count\n"
        + "".join(
            f"four;{n // 2 + 1};{n % 2 + 1};{action};{count}\n"
            for n, pair in enumerate(FOUR_MOVES)
            for action, count in zip(("Take", "pass"), pair, strict=True)
        ),
        "game,leaf,count\nfour,1,20\nfour,2,100\nfour,3,104\nfour,4,43\nfour,5,14\n",
    ],
)
@pytest.mark.parametrize("listed", [True, False])
def test_counts_of_moves_or_leaves_for_a_file_or_a_named_game(choices, listed, tmp_path):
    if listed:
        folder(tmp_path, games_csv="Game,Kind,Moves,Cost\nfour,Centipede,4,\n")
    else:
        q.write_efg(q.library.centipede(), tmp_path / "four.efg")
    (data,) = q.read_experiment(folder(tmp_path, choices_csv=choices))
    assert counts(data) == FOUR_MOVES
    assert_allclose(data.game.payoffs, q.library.centipede().payoffs)


def test_rows_of_moves_by_a_file_s_numbers_and_by_method(tmp_path):
    rows = "game,player,infoset,action,subject,strategy_method\n"
    rows += "g,1,7,go,a,no\ng,Player 1,set,stop,b,yes\n"
    direct, asked = q.read_experiment(folder(tmp_path, g_efg=SAMPLE, choices_csv=rows))
    assert (counts(direct), counts(asked)) == ([[0, 1]], [[1, 0]])
    assert (direct.strategy_method, asked.strategy_method) == (False, True)


def test_signals_and_numbers_in_a_folder(tmp_path):
    games = "game;kind;highest;step;overbid;cost\n"
    games += "sale;auction;1;0,5;no;\nteam;minimum effort;111;;;0,25\n"
    rows = "game;signal;strategy;count\nsale;1;0,50;3\nsale;0,5;0;2\nteam;;111;4\n"
    sale, team = q.read_experiment(folder(tmp_path, games_csv=games, choices_csv=rows))
    assert sale.counts.tolist() == [[0, 0, 0], [2, 0, 0], [0, 3, 0]]
    assert (team.counts.tolist(), team.game.params["cost"]) == ([0, 4], 0.25)


@pytest.mark.parametrize(
    ("games", "rows", "message"),
    [
        ("g,millipede,4", "leaf,count\n1,2", "row 2: there is no game 'millipede'"),
        ("g,centipede,4.5", "leaf,count\n1,2", "moves must be a whole number"),
        ("g,turnout,4", "leaf,count\n1,2", "turnout takes minority"),
        ("g,centipede,4", "leaf,count\n6,2", "leaf '6' is not one of"),
        ("g,centipede,4", "leaf,subject\n1,2", "reached by several"),
        ("g,centipede,4", "player,action,count\n1,take,2", "needs a column 'infoset'"),
        ("g,centipede,4", "infoset,action,count\n1,take,2", "needs a column 'role'"),
        ("g,centipede,4", "player,infoset,action,count\n1,3,take,2", "row 2: information set '3'"),
    ],
)
def test_bad_folders_name_the_cause(games, rows, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        q.read_experiment(
            folder(tmp_path, games_csv=f"game,kind,moves\n{games}\n", choices_csv=rows)
        )


def test_the_command_line_solves_a_named_tree(capsys):
    assert main(["solve", "centipede", "--set", "moves=4", "--lam", "0.5", "5", "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert_allclose(shown["probs"][1][1], [0.88605408, 0.11394592], atol=1e-8)
    assert (shown["strategies"][1][1], shown["infosets"][1]) == (["take", "pass"], ["1", "2"])


def test_the_centipede_s_folder(shared):
    theirs = q.read_experiment(shared / "data/mckelvey_palfrey_1992")
    assert list(map(counts, theirs)) == list(
        map(counts, q.read_experiment("mckelvey_palfrey_1992"))
    )
