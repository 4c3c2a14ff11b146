"""What each command does. Each returns its text, its JSON and whether it succeeded."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import quantal as q
from quantal import text
from quantal.agents.responses import response_named
from quantal.data.resizing import num_subjects
from quantal.files.named_games import kind_of, named_game
from quantal.games.numeric import Actions
from quantal.parameters import replaced
from quantal_cli.models import column_as_read, make_model, with_values
lazy from quantal.files import planned

_MOST_COLUMNS = 16
_TEST_KEYS = ("hypothesis", "method", "statistic", "p_value", "caveat")
Output = tuple[str, dict[str, Any], bool]


def run(options: Namespace) -> int:
    q.keep_compiled_code()
    commands = {
        "check": _check,
        "solve": _solve,
        "fit": _fit,
        "audit": _audit,
        "study": _study,
        "plan": _plan,
    }
    shown, data, succeeded = commands[options.command](options)
    print(json.dumps(text.json_ready(data), indent=1) if options.json else shown, flush=True)
    return 0 if succeeded else 1


def _experiment(options: Namespace, output: str | None) -> list[q.Observations]:
    """The data, once it is sure that the output can be written and will destroy none of them."""
    path = Path(output) if output else None
    if path and (not path.resolve().parent.is_dir() or path.is_dir()):
        raise ValueError(f"cannot write {path}: it is a folder, or its folder does not exist")
    contents = q.check(options.source, **_reading(options))
    for source in contents.files:
        if path and path.exists() and path.samefile(source):
            raise ValueError(f"cannot write {path}: it is the input {source}")
    return contents.data


def _reading(options: Namespace) -> dict[str, Any]:
    columns = dict(options.columns)
    if "," in columns.get("subject", ""):
        columns["subject"] = list(filter(None, columns["subject"].split(",")))
    return {
        "columns": columns,
        "decimal": options.decimal,
        "encoding": options.encoding,
    }


def _cluster(options: Namespace) -> str | None:
    return None if options.cluster.lower() == "none" else column_as_read(options, options.cluster)


def _check(options: Namespace) -> Output:
    contents = q.check(options.source, **_reading(options))
    ignored = [each._asdict() for each in contents.ignored]
    return str(contents), {"games": contents.games(), "ignored": ignored}, True


def _solve(options: Namespace) -> Output:
    if kind_of(options.source) in q.library.GAMES and not Path(options.source).exists():
        game = named_game(options.source, dict(options.set))
    elif options.set:
        raise ValueError(f"--set is for the library's games: {', '.join(q.library.GAMES)}")
    else:
        game = q.read_game(options.source, options.game, **_reading(options))
    if options.symmetric and isinstance(game, q.NormalFormGame):
        game = q.as_symmetric(game)
    labels = _labels(game)
    if options.lam is None:
        if options.weights or options.all:
            raise ValueError("--weights and --all need --lam")
        return _branch(q.trace(game, response_named(options.response)), labels)
    several = len(options.lam) > 1 or options.weights
    response = response_named(
        options.response, q.Types(options.lam, options.weights) if several else options.lam[0]
    )

    def described(solution: q.Solution) -> dict[str, Any]:
        names = (*solution.SHOWN, "beliefs", "outcomes", "mean_action")
        known = {name: getattr(solution, name) for name in names if hasattr(solution, name)}
        return known | {"status": solution.status.name}

    if not options.all:
        solution = q.solve(game, response)
        return str(solution), labels | described(solution), bool(solution.ok)
    found = q.equilibria(game, response)
    shown = [
        f"{'principal' if each.principal else 'other'}, "
        f"{'stable' if each.stable else 'unstable'}\n{each.solution}"
        for each in found
    ]
    listed = [
        described(each.solution) | {"principal": each.principal, "stable": each.stable}
        for each in found
    ]
    return (
        "\n\n".join([*shown, "The search may have missed equilibria."]),
        labels | {"equilibria": listed},
        bool(found),
    )


def _labels(game: Any) -> dict[str, Any]:
    names, told_by = game.names, game.form.told_by
    strategies = game.form.nested(list(map(np.array, names.strategies)), "")
    points = {f"{told_by}s": names.points} if told_by else {}
    return {"players": names.players, "strategies": strategies, **points}


def _branch(branch: q.Branch, labels: dict[str, Any]) -> Output:
    frame = branch.to_frame()
    marks = {
        "folds": [each.lam for each in branch.folds()],
        "bifurcations": [each.lam for each in branch.bifurcations()],
    }
    if isinstance(branch.details, Actions) and frame.shape[1] > _MOST_COLUMNS:
        points = [f"mean {point.name}".strip() for point in branch.form.listed(branch.labels)]
        means = np.reshape(branch.mean_action, (len(frame), -1))
        frame = frame.iloc[:, :3].assign(**dict(zip(points, means.T, strict=True)))
    rows = frame.iloc[np.unique(np.linspace(0, len(frame) - 1, 20).astype(int))]
    lines = [text.table(list(frame), rows.itertuples(index=False)), ""]
    lines += [
        f"{kind} at lam = {', '.join(map(text.number, lams)) or 'none'}"
        for kind, lams in marks.items()
    ]
    data = (
        labels
        | marks
        | {"lam": branch.lam, "probs": branch.probs, "ok": branch.ok, "status": branch.status.name}
    )
    return "\n".join(lines if branch.ok else [*lines, str(branch.status)]), data, bool(branch.ok)


def _fit_data(fit: q.Fit) -> dict[str, Any]:
    rows = fit.parameter_rows()
    keys, play = fit.play_table()
    return {
        "loglik": fit.loglik,
        "parameters": {name: value for name, value, _, _ in rows},
        "std_errors": {name: error for name, _, error, _ in rows},
        "degrees_of_freedom": dict(zip(fit.names, np.asarray(fit.degrees_of_freedom), strict=True)),
        "notes": {name: note for name, _, _, note in rows if note},
        "ok": fit.ok,
        "status": fit.status.name,
        "message": fit.status.message,
        "choices": fit.num_choices,
        "subjects": fit.num_subjects,
        "cluster": fit.options.cluster,
        "gradient_norm": fit.gradient_norm,
        "aic": fit.aic,
        "bic": fit.bic,
        "play": [dict(zip(keys, row, strict=True)) for row in play],
    }


def _fit(options: Namespace) -> Output:
    data = _experiment(options, options.save)
    model, fixed = make_model(options, data), dict(options.fix)
    if fixed:
        model = with_values(model, fixed, data)
    # As in the library, a plain fit's `model` is a response, which `solve` takes.
    is_plain = model.utility is None and not model.effects and not model.empirical
    fit = q.fit(
        model.response if is_plain else model,
        data,
        fixed=list(fixed),
        cluster=_cluster(options),
        persistent=False if options.independent else None,
    )
    if options.save:
        q.save_fit(fit, options.save)
    shown, described = str(fit), _fit_data(fit)
    if options.intervals and not fit.failed:
        intervals = (
            q.profile(fit, data)
            if options.intervals == "profile"
            else q.bootstrap(fit, data, seed=options.seed)
        )
        shown += f"\n\n{intervals}"
        described["intervals"] = {name: intervals[name] for name in intervals.names}
        described["gaps"] = intervals.gaps
    return shown, described, not fit.failed


def _audit(options: Namespace) -> Output:
    data = _experiment(options, options.html)
    # A missing matplotlib should show before the work, not after it.
    write_report = q.write_report if options.html else None
    audit = q.audit(
        data,
        response_named(options.response),
        cluster=_cluster(options),
        replications=options.replications,
        models=options.models,
        num_agents=options.agents,
        unit=options.unit,
        seed=options.seed,
        progress=True,
    )
    if write_report:
        write_report(audit, options.html, f"Audit of λ: {Path(options.source).name}")
    described = {
        "findings": audit.findings(),
        "fits": {name: _fit_data(fit) for name, fit in audit.fits.items()},
        "games": audit.by_game.to_dict("records"),
        "comparison": audit.comparison.to_dict("index"),
        "means": audit.means.to_dict("index"),
        "bounds": audit.bounds.to_dict("records"),
        "tests": [{name: getattr(test, name) for name in _TEST_KEYS} for test in audit.tests],
    }
    return str(audit), described, True


def _redesign(pilot: q.Observations, subjects: int, options: Namespace) -> q.Observations:
    """Return a design for the pilot's game, with its method and its exchange rate."""
    (design,) = q.design(
        pilot.game,
        subjects,
        options.rounds,
        sessions=options.sessions,
        strategy_method=pilot.strategy_method,
    )
    return replaced(design, exchange_rate=pilot.exchange_rate)


def _plan(options: Namespace) -> Output:
    data, pilot, out = _experiment(options, None), q.load_fit(options.pilot), Path(options.out)
    games = list({each.name: each for each in data}.values())
    if len(games) < len(data):
        repeated = next(each.name for each in data if not any(each is game for game in games))
        raise ValueError(
            f"game {repeated!r} was both played out and run by the strategy method, so the method "
            "to plan is ambiguous; start from a folder that has the rows of one method"
        )
    subjects = options.subjects or num_subjects(data)
    like = [_redesign(each, subjects, options) for each in games]
    planned.refuse_unwritable(like, out)
    if options.params and not options.bounds:
        raise ValueError("--params needs --bounds")
    payoffs = np.concatenate([table for each in games for table in each.game.payoff_tables()], None)
    bounds = options.bounds or (payoffs.min(), payoffs.max())
    step = 10 ** np.round(np.log10(abs(bounds[1] - bounds[0]) / 100 or 1))
    target = options.target or ["lam.mean" if "lam.mean" in pilot.names else "all"]
    plan = q.best_games(
        pilot,
        like,
        "all" if target == ["all"] else target,
        dict.fromkeys(options.params, bounds) if options.params else bounds,
        step if options.step is None else options.step,
        fixed=pilot.options.fixed,
        steps=options.steps,
        seed=options.seed,
        progress=True,
    )
    planned.write_planned(plan, out)
    medians = {"before": np.nanmedian(plan.before), "after": np.nanmedian(plan.after)}
    shown = f"{plan}\n\nFill in the strategies in {out / 'choices.csv'}, and fit {out}."
    return (
        shown,
        {"measure": plan.measure, **medians, "gain": plan.gain, "subjects": subjects},
        True,
    )


def _study(options: Namespace) -> Output:
    given = {name: value for name, value in vars(options).items() if value is not None}
    for name in ("command", "json", "scheduler"):
        given.pop(name, None)
    study = q.study(client=options.scheduler, **given)
    *by_design, overall = study.summary.to_dict("records")
    described = {
        "seed": options.seed,
        **{k: v for k, v in overall.items() if v != "all"},
        "designs": study.sweep.designs,
        "by_design": by_design,
    }
    return str(study), described, True
