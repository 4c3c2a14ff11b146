"""Gambit's files: the format's rules, round trips, fuzzing and Gambit's own answers."""

import collections
import json
import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import quantal as q
from quantal.files.nfg import parse_nfg

FLAT = """NFG 1 R "a \\"title\\"" { "Row" "Col" } { 2 3 } "a
comment"
3 1   0 0   1/2 2   .5 1e2   -1 0   4 4"""
OUTCOMES = (
    'NFG 1 D "" { "" "" } { { "U" "U" } { "" "}" } } { { "win" 3, 1 } { "{" -1/4 2 } } 1 0 2 1\n'
)


def test_the_payoff_form_runs_with_player_one_fastest():
    game = parse_nfg(FLAT)
    assert_array_equal(game.payoffs, [[[3, 0.5, -1], [0, 0.5, 4]], [[1, 2, 0], [0, 100, 4]]])
    assert game.labels[:3] == ('a "title"', ("Row", "Col"), (("1", "2"), ("1", "2", "3")))


def test_the_outcome_form_has_a_null_outcome():
    game = parse_nfg(OUTCOMES)
    assert_array_equal(game.payoffs, [[[3, -0.25], [0, 3]], [[1, 2], [0, 1]]])
    assert game.labels.strategies == (("U_1", "U_2"), ("_1", "}"))


@pytest.mark.parametrize("form", ["payoff", "outcome"])
def test_random_games_survive_a_round_trip(form, tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(40):
        sizes = rng.integers(1, 4, rng.integers(1, 4))
        tables = rng.normal(size=(len(sizes), *sizes)) * 10.0 ** rng.integers(-30, 30)
        names = [
            [f"{n} " + "".join(rng.choice(list('a"{}\\,'), 4)) for n in range(size)]
            for size in sizes
        ]
        game = q.NormalFormGame(*tables, strategies=names, title=names[0][0] + "\né")
        q.write_nfg(game, tmp_path / "game.nfg", form)
        again = q.read_nfg(tmp_path / "game.nfg")
        assert_array_equal(again.payoffs, tables)
        assert again.labels == game.labels


@pytest.mark.parametrize("label", ["go\ton", "go  on", " go"])
def test_labels_that_gambit_refuses_are_not_written(label, tmp_path):
    with pytest.raises(ValueError, match=re.escape(repr(label))):
        q.write_nfg(q.SymmetricGame(np.eye(2), strategies=[label, "b"]), tmp_path / "game.nfg")
    assert not list(tmp_path.iterdir())


def test_replacing_a_file_keeps_its_mode_and_follows_a_link(tmp_path):
    target, link = tmp_path / "private.nfg", tmp_path / "link.nfg"
    target.touch(0o600)
    link.symlink_to(target)
    q.write_nfg(parse_nfg(FLAT), link)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    assert q.read_nfg(target).sizes == (2, 3)


def test_damaged_files_give_a_game_or_an_error_with_its_line():
    rng, outcomes = np.random.default_rng(1), collections.Counter()
    pieces = [
        "",
        "{",
        "}",
        '"',
        "0",
        "/0",
        "-",
        "1e999",
        "nan",
        "9" * 30,
        "\\",
        "\0",
        "1_0",
        "٣",
        ",",
    ]
    for text in [FLAT, OUTCOMES] * 1500:
        start = rng.integers(len(text))
        try:
            game = parse_nfg(
                text[:start] + str(rng.choice(pieces)) + text[start + rng.integers(4) :]
            )
            outcomes[bool(np.isfinite(game.payoffs).all())] += 1
        except ValueError as error:
            outcomes["refused" if str(error).startswith("the game, line ") else str(error)] += 1
    assert set(outcomes) == {True, "refused"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('NFG 1 R "" { "" "" } { 1000000 1000000 } 1 2', "limit"),
        ('EFG 2 R "" { "" }', "is a game tree"),
        (FLAT + " 7", "expected 12 payoffs, but found 13"),
        (FLAT.replace("1e2", "ten"), "line 3: 'ten'"),
        (OUTCOMES.replace("2 1\n", "3 1"), "no outcome 3"),
    ],
)
def test_errors_name_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        parse_nfg(text)


@pytest.mark.slow
def test_gambits_sample_games(shared, tmp_path):
    answers = json.loads((shared / "nfg/answers.json").read_text())
    for name, answer in answers.items():
        game = q.read_nfg(shared / "nfg" / name)
        assert list(game.sizes) == answer["shape"]
        q.write_nfg(game, tmp_path / name)
        assert_array_equal(q.read_nfg(tmp_path / name).payoffs, game.payoffs)
        for reach in (1, 10, 100, 1e4, 1e6):
            solution = q.solve(game, q.Logit(reach / (answer["payoff_range"] or 1)))
            assert solution.ok, (name, reach)
            assert np.isfinite(np.concatenate(solution.log_probs)).all()
            assert solution.residual < 1e-8
        for known in answer["solutions"]:
            probs = q.solve(game, q.Logit(known["lam"])).probs
            assert_allclose(
                np.concatenate(probs), np.concatenate(known["probs"]), atol=2e-6, err_msg=name
            )


def test_the_three_player_bifurcation_in_gambits_samples(shared):
    game = q.read_nfg(shared / "nfg/2x2x2.nfg")
    assert_allclose([each.lam for each in q.trace(game).bifurcations()], [0.59675515], atol=1e-8)
    for lam in (0.59675515, 4.0):
        probs = q.solve(game, q.Logit(lam)).probs
        assert_allclose([x[0] for x in probs], [0.5, 0.5, special.expit(lam / 2)], atol=1e-8)
        exact = ([0.5, 0.5], [0.5, 0.5], special.softmax([lam / 2, 0]))
        assert_allclose(q.fit(q.Logit(), q.Observations(game, exact)).model.lam, lam, rtol=1e-7)


def test_against_pygambit(tmp_path):
    gambit = pytest.importorskip("pygambit")
    tables = np.random.default_rng(0).random((2, 3, 3))
    theirs = getattr(gambit, "StrategicGame", gambit.Game).from_arrays(*tables)
    game = q.read_game(theirs)
    assert_array_equal(game.payoffs, tables)
    found = gambit.qre.logit_solve_lambda(theirs, 10.0)[0]
    expected = [found[index] for index in range(6)]
    assert_allclose(
        np.concatenate(jax.device_get(q.solve(game, q.Logit(10.0)).probs)), expected, atol=1e-6
    )
    for form in ("payoff", "outcome"):
        q.write_nfg(game, tmp_path / "game.nfg", form)
        assert_array_equal(q.read_game(gambit.read_nfg(str(tmp_path / "game.nfg"))).payoffs, tables)
    (tmp_path / "tree.efg").write_text('EFG 2 R "" { "1" }\np "" 1 1 "" { "a" } 0\nt "" 0\n')
    assert q.from_gambit(gambit.read_efg(str(tmp_path / "tree.efg"))).points == ((1,),)
