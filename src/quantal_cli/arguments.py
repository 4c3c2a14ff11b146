"""The command line's options."""

import argparse
from typing import Any

lazy from quantal.version import __version__

_RESPONSES = ("logit", "probit", "logistic", "laplace", "cauchy")
_MODELS = (
    *("single", "types", "uniform", "gamma", "lognormal", "grid"),
    *("level-k", "hierarchy", "subjective", "truncated"),
)
_AUDITED = (
    *("two types", "uniform", "gamma", "cognitive hierarchy", "log-normal", "level-k"),
    *("subjective", "truncated", "risk aversion"),
)
_EXPERIMENT = (
    "a folder with payoffs.csv and choices.csv, a workbook, or a bundled experiment such as "
    "stahl_wilson_1995"
)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(__version__)
        parser.exit()


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def _add_command(
    commands: Any, name: str, summary: str, reads_files: bool = True
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")
    if reads_files:
        files = parser.add_argument_group("reading files")
        files.add_argument(
            "--columns",
            nargs="+",
            action="extend",
            type=_assignment,
            default=[],
            metavar="OURS=YOURS",
            help="your names for columns; subject=session,seat takes several",
        )
        files.add_argument(
            "--decimal", choices=(".", ","), metavar="MARK", help="settles numbers such as 1,234"
        )
        files.add_argument("--encoding", default="utf-8-sig", help="of text files (default: UTF-8)")
    return parser


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="quantal",
        description=(
            "Quantal response equilibria of populations whose members differ in rationality (lam)."
        ),
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", required=True)
    check = _add_command(commands, "check", "what is read from an experiment, and what is ignored")
    check.add_argument("source", metavar="FOLDER", help=_EXPERIMENT)
    solve, fit, audit = _add_solve(commands), _add_fit(commands), _add_audit(commands)
    study, plan = _add_study(commands), _add_plan(commands)
    for each in (solve, fit, audit):
        each.add_argument("--response", choices=_RESPONSES, default="logit")
    for each in (fit, audit):
        each.add_argument(
            "--cluster",
            default="auto",
            metavar="COLUMN",
            help="a column, or none (default: session if there are six, and otherwise subject)",
        )
    for each in (fit, audit, study, plan):
        each.add_argument("--seed", type=int, default=0)
    return parser


def _add_solve(commands: Any) -> argparse.ArgumentParser:
    solve = _add_command(commands, "solve", "the equilibrium of a game, on the principal branch")
    solve.add_argument(
        "source",
        metavar="GAME",
        help="an .nfg or .efg file, a grid or table of payoffs, an experiment, or a game of the "
        "library such as centipede",
    )
    solve.add_argument(
        "--set",
        nargs="+",
        action="extend",
        type=_assignment,
        default=[],
        metavar="NAME=VALUE",
        help="parameters of a game of the library, as moves=6",
    )
    solve.add_argument("--game", help="which game, if there are several")
    solve.add_argument(
        "--lam",
        type=float,
        nargs="+",
        help="one lam, or one for each type (default: show the whole branch)",
    )
    solve.add_argument("--weights", type=float, nargs="+", help="of the types (default: equal)")
    solve.add_argument(
        "--symmetric", action="store_true", help="solve a symmetric game as one population"
    )
    solve.add_argument("--all", action="store_true", help="search for the other equilibria too")
    return solve


def _add_fit(commands: Any) -> argparse.ArgumentParser:
    fit = _add_command(commands, "fit", "estimate lam, or its distribution, from an experiment")
    fit.add_argument("source", metavar="FOLDER", help=_EXPERIMENT)
    fit.add_argument(
        "--model", choices=_MODELS, help="default: single, or types if --types is given"
    )
    fit.add_argument("--types", type=int, help="the number of types, or of points in the grid")
    fit.add_argument("--per-role", action="store_true", help="separate parameters for each role")
    fit.add_argument(
        "--utility",
        choices=("risk", "absolute-risk", "altruism", "inequity"),
        help="estimate preferences too",
    )
    fit.add_argument(
        "--tastes",
        choices=("normal", "uniform", "types", "by-type"),
        help="let people differ in those preferences; by-type goes with --types",
    )
    fit.add_argument(
        "--normalised", action="store_true", help="risk aversion that is free of the unit of money"
    )
    fit.add_argument(
        "--params",
        nargs="+",
        default=[],
        metavar="NAME",
        help="estimate these parameters of the library's games too, such as cost",
    )
    fit.add_argument(
        "--effects",
        nargs="+",
        default=[],
        metavar="COLUMN",
        help="covariates of lam, such as round or treatment=high",
    )
    fit.add_argument(
        "--empirical", action="store_true", help="take payoffs at the observed frequencies"
    )
    fit.add_argument(
        "--fix",
        nargs="+",
        action="extend",
        type=_assignment,
        default=[],
        metavar="NAME=VALUE",
        help="hold parameters fixed, as lam.low=0",
    )
    fit.add_argument("--independent", action="store_true", help="subjects do not keep a type")
    fit.add_argument("--intervals", choices=("profile", "bootstrap"), help="add 95%% intervals")
    fit.add_argument("--save", metavar="FILE", help="write the fit as JSON that load_fit reads")
    return fit


def _add_audit(commands: Any) -> argparse.ArgumentParser:
    audit = _add_command(commands, "audit", "how wrong is an experiment's single lam?")
    audit.add_argument("source", metavar="FOLDER", help=_EXPERIMENT)
    audit.add_argument("--html", metavar="FILE", help="also write a web page with plots")
    audit.add_argument("--replications", type=int, default=99, help="of the homogeneity test")
    audit.add_argument(
        "--models",
        nargs="+",
        choices=_AUDITED,
        default=_AUDITED[:4],
        metavar="NAME",
        help=f"of {_AUDITED} (default: the first four)",
    )
    audit.add_argument("--unit", help="what payoffs are counted in, such as dollar")
    audit.add_argument("--agents", type=int, help="the number that Proposition 2's bounds assume")
    return audit


def _add_plan(commands: Any) -> argparse.ArgumentParser:
    plan = _add_command(commands, "plan", "tune an experiment's games to a pilot's fit")
    plan.add_argument("source", metavar="FOLDER", help=f"the games to start from: {_EXPERIMENT}")
    plan.add_argument("pilot", metavar="FIT", help="a fit that quantal fit --save wrote")
    plan.add_argument("--out", metavar="FOLDER", required=True, help="a new folder for the plan")
    plan.add_argument("--subjects", type=int, help="default: as many as in FOLDER")
    plan.add_argument("--rounds", type=int, default=1, help="of each game (default: 1)")
    plan.add_argument("--sessions", type=int)
    plan.add_argument(
        "--target",
        nargs="+",
        metavar="NAME",
        help="the parameters to measure, or all (default: lam.mean, or all if there is none)",
    )
    plan.add_argument(
        "--bounds",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="default: the lowest and the highest payoff in FOLDER",
    )
    plan.add_argument(
        "--step",
        type=float,
        help="round to multiples of this (default: about a hundredth of the bounds)",
    )
    plan.add_argument(
        "--params",
        nargs="+",
        metavar="NAME",
        help="tune these parameters of the library's games, within --bounds, and not the payoffs",
    )
    plan.add_argument("--steps", type=int, default=600, help="of the search (default: 600)")
    return plan


def _add_study(commands: Any) -> argparse.ArgumentParser:
    study = _add_command(commands, "study", "the Monte Carlo study of the bias", reads_files=False)
    study.add_argument("--trials", type=int, default=8013, help="in all (default: 8013)")
    study.add_argument(
        "--out",
        metavar="FOLDER",
        help="stream trials to Parquet here; run again to resume or extend",
    )
    study.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster")
    design = study.add_argument_group("design", "Several values for an option make a grid.")
    for name, kind, choices, summary in (
        ("strategies", int, None, "default: 2 3 4"),
        ("types", int, None, "equally weighted (default: 3)"),
        ("payoffs", str, ("uniform", "normal", "integer"), "default: uniform"),
        ("stakes", float, None, "multiplies the payoffs (default: 1)"),
        ("lams", str, ("uniform", "gamma", "lognormal"), "default: uniform"),
        ("mean-lam", float, None, "default: 5"),
        ("spread", float, None, "of lam, relative to its mean (default: 1)"),
        ("response", str, _RESPONSES, "default: logit"),
        ("sample-size", int, None, "choices to fit (default: the exact equilibrium)"),
    ):
        design.add_argument(f"--{name}", type=kind, choices=choices, nargs="+", help=summary)
    design.add_argument(
        "--fixed-payoffs", action="store_true", help="plain choices in place of games"
    )
    return study
