"""The command line, the audit and the plots."""

import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from known_games import FOLDED, STAG_HUNT
from numpy.testing import assert_allclose
from scipy import special, stats

import quantal as q
from quantal_cli import main

matplotlib.use("agg")


@pytest.fixture
def run(capsys):
    def run(*arguments, code=0):
        assert main([str(each) for each in arguments]) == code
        printed = capsys.readouterr()
        return (
            printed.err
            if code == 2
            else json.loads(printed.out)
            if "--json" in arguments
            else printed.out
        )

    return run


def test_help_and_import_load_nothing_heavy():
    for module, heavy in (
        ("quantal_cli", "{'jax', 'numpy'}"),
        ("quantal", "{'pandas', 'pyarrow', 'matplotlib'}"),
    ):
        subprocess.run(
            [sys.executable, "-c", f"import sys, {module}; assert not {heavy} & set(sys.modules)"],
            check=True,
        )


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"{q.__version__}\n"


def test_solve(run, tmp_path):
    q.write_nfg(STAG_HUNT, tmp_path / "hunt.nfg")
    assert_allclose(
        run("solve", "guyer_rapoport_1972", "--lam", 1, 3, 8, "--json")["probs"][0], 0.8944324518
    )
    assert "0.617522" in run("solve", "ochs_1995", "--lam", 2)
    assert (
        len(
            run("solve", tmp_path / "hunt.nfg", "--symmetric", "--lam", 10, "--all", "--json")[
                "equilibria"
            ]
        )
        == 3
    )
    q.write_nfg(FOLDED, tmp_path / "folded.nfg")
    assert "folds at lam = 1.34942, 1.32419" in run("solve", tmp_path / "folded.nfg")


def test_fit(run, tmp_path):
    printed = run("fit", "guyer_rapoport_1972", "--json", "--save", tmp_path / "fit.json")
    assert_allclose(
        [printed["parameters"]["lam"], printed["loglik"]],
        [np.log(9), 214 * (0.9 * np.log(0.9) + 0.1 * np.log(0.1))],
    )
    saved = q.load_fit(tmp_path / "fit.json")
    assert (saved.loglik, saved.model.lam) == (printed["loglik"], printed["parameters"]["lam"])
    held = run(
        "fit",
        "guyer_rapoport_1972",
        "--types",
        2,
        "--fix",
        "lam.values[0]=0",
        "lam.weights[0]=0.1",
        "--json",
    )
    assert_allclose(held["parameters"]["lam.values[1]"], np.log(17), rtol=1e-6)


@pytest.mark.slow
def test_fit_of_wrong_beliefs(run):
    # With a dominant strategy by a fixed margin, beliefs make no difference.
    fixed = "--fix", "lam.values[0]=0", "lam.weights[0]=0.1"
    held = run("fit", "guyer_rapoport_1972", "--model", "subjective", *fixed, "--json")
    assert_allclose(held["parameters"]["lam.values[1]"], np.log(17), rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "nowhere"], "not a file, a folder or a bundled experiment"),
        (["solve", "stahl_wilson_1995", "--lam", "1"], "g1, g2"),
        (["solve", "ochs_1995", "--lam", "-1"], "lam must be"),
        (["fit", "ochs_1995", "--fix", "beta=1"], "the parameters are lam"),
        (["fit", "ochs_1995", "--cluster", "group"], "no column 'group'"),
        (["fit", "ochs_1995", "--save", "no/such/folder.json"], "cannot write"),
        (["study", "--trials", "0"], "trials"),
        (["study", "--strategies", "1"], "strategies"),
    ],
)
def test_bad_input_gets_one_line(run, arguments, message):
    printed = run(*arguments, code=2)
    assert message in printed
    assert printed.count("\n") == 1


def test_a_folder_of_grids_with_the_users_own_column_names(run, tmp_path):
    (tmp_path / "pick.csv").write_text(",a,b\na,1,1\nb,0,0\n")
    rows = ["Game,Choice,Count,Pay Scale", "pick,a,3,low", "pick,b,1,low", "pick,a,9,high"]
    (tmp_path / "choices.csv").write_text("\n".join([*rows, "pick,b,1,high"]))
    assert q.read_game(tmp_path).names.strategies == (("a", "b"),)
    columns = ["--columns", "strategy=Choice", "arm=Pay Scale"]
    printed = run("fit", tmp_path, *columns, "--effects", "Pay Scale=high", "--json")
    assert list(printed["parameters"].values()) == pytest.approx([np.log(3), np.log(2)])


@pytest.fixture
def lab(tmp_path):
    return Path(
        shutil.copytree(Path(__file__).parents[1] / "awkward_files/sessions", tmp_path / "lab")
    )


def test_check_and_fit_say_what_they_read(run, lab):
    assert "subject=session,subject" in run("check", lab, code=2)
    columns = "--columns", "subject=session,subject"
    (game,) = run("check", lab, *columns, "--json")["games"]
    assert [game[key] for key in ("shape", "choices", "subjects", "sessions")] == [[2], 8, 4, 2]
    assert "8 in 1 game, by 4 subjects" in run("fit", lab, *columns)


def test_no_command_writes_over_its_input(run, lab):
    (lab / "link.json").symlink_to(lab / "choices.csv")
    (lab / "hard.json").hardlink_to(lab / "payoffs.csv")
    before = {file: file.read_bytes() for file in lab.iterdir()}
    for command, option in (("fit", "--save"), ("audit", "--html")):
        for name in ("../lab/choices.csv", "link.json", "hard.json"):
            printed = run(command, lab, "--columns", "subject=subject,", option, lab / name, code=2)
            assert "it is the input" in printed
    assert {file: file.read_bytes() for file in lab.iterdir()} == before


def test_a_narrow_console_gets_its_result(tmp_path):
    (tmp_path / "game.csv").write_text(",α,b\nα,3,0\nb,2,2\n")
    command = [sys.executable, "-m", "quantal", "solve", tmp_path / "game.csv", "--lam", "1"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    printed = subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
    assert "\\u03b1" in printed.stdout and "0.195846" in printed.stdout


@pytest.mark.slow
def test_study_resumes_and_agrees_with_theorem_1(run, tmp_path):
    options = ["study", "--strategies", 2, "--fixed-payoffs", "--out", tmp_path, "--json"]
    assert run(*options, "--trials", 200)["share_below"] == 1
    printed = run(*options, "--trials", 400)
    trials = pd.read_parquet(tmp_path)
    assert trials.trial.tolist() == list(range(400))
    assert_allclose(printed["mean_ratio"], trials.ratio.mean())
    stairs = q.plot.ratios(q.summarise_study(q.open_sweep(tmp_path))).patches[0].get_data()
    assert_allclose(stairs.values[stairs.edges[1:] <= 1.0001].sum(), 1)


@pytest.mark.slow
def test_audit_finds_a_mixed_population_and_keeps_names_as_text(run, tmp_path):
    names = ["<script>$x^$", "b", "c"]
    games = [q.SymmetricGame([[gap, gap], [0, 0]]) for gap in (0.3, 1, 3)]
    data = q.simulate(q.Logit(q.Types([0.3, 5.0])), q.design(games, 60, 10))
    rows = [
        pd.DataFrame({"game": name, "strategy": d.choices.strategy + 1, **d.choices.columns})
        for name, d in zip(names, data, strict=True)
    ]
    pd.concat(rows).to_csv(tmp_path / "choices.csv", index=False)
    for name, game in zip(names, games, strict=True):
        q.write_nfg(game, tmp_path / f"{name}.nfg")
    printed = run(
        "audit",
        tmp_path,
        "--replications",
        19,
        "--models",
        "two types",
        "--html",
        tmp_path / "page.html",
        "--json",
    )
    assert printed["tests"][0]["p_value"] == 0.05
    mean = printed["means"]["two types"]
    assert printed["fits"]["one lam"]["parameters"]["lam"] < mean["lower"] < 2.65 < mean["upper"]
    assert [row["agents"] for row in printed["bounds"]] == [60] * 3
    page = (tmp_path / "page.html").read_text()
    assert "<script" not in page
    assert page.count("data:image/png") == 3
    assert "the data reject one λ for everyone" in page and "Bell, R. M." in page


def test_an_audit_claims_no_more_than_its_data_show():
    choice = q.DiscreteChoice([1.0, 0.0])

    def audit(*counts, **options):
        return q.audit([q.Observations(choice, each) for each in counts], models=[], **options)

    unsized = audit([90, 10])
    assert unsized.bounds.empty and "number of agents" in str(unsized)
    assert audit([90, 10], num_agents=100).bounds[["lower", "upper"]].values.tolist() == [
        [0, np.inf]
    ]
    most = stats.binomtest(10, 100).proportion_ci().high
    assert_allclose(audit([90, 10], num_agents=2).bounds.lower, -special.logit(2 * most))
    assert "a tie, at -103.972" in str(audit(*[[25, 25]] * 3))
    with pytest.raises(ValueError, match="every count is 0"):
        audit([0, 0])


@pytest.mark.slow
def test_an_audit_headlines_only_fits_that_converged(monkeypatch):
    module = sys.modules[q.audit.__module__]
    monkeypatch.setattr(module, "fit", functools.partial(q.fit, max_steps=1))
    data = [q.Observations(q.DiscreteChoice([g, 0.0]), [40, 10]) for g in (0.5, 1, 2)]
    findings = " ".join(q.audit(data, models=["two types"]).findings())
    assert "If people differ" not in findings and "two types failed" in findings


def test_plots_draw_the_numbers():
    (data,) = q.datasets.load("ochs_1995")
    branch = q.trace(data.game)
    lines = q.plot.branch(branch, data).lines
    assert lines[0].get_label() == "row: U"
    assert_allclose(lines[0].get_ydata(), branch.probs[0][:, 0])
    assert_allclose(q.plot.path(branch, data).lines[2].get_xydata(), [[0.527, 0.366]])
    assert_allclose(
        q.plot.bias(q.Logit(q.Types([1, 3, 8])), [1.0]).lines[0].get_ydata(), 2.1368383694545386
    )
    low, high = q.plot.compatible_types(q.Logit(np.log(9)), 1).lines[0].get_xydata()[50]
    assert_allclose(q.Logit(q.Types([low, high]))([1, 0])[0], 0.9)
