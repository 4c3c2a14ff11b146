"""The audit: how wrong is an experiment's single λ?"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from tqdm import tqdm

from quantal.agents.densities import Gamma, LogNormal, Uniform
from quantal.agents.distributions import Types
from quantal.agents.responses import LamResponse, Logit
from quantal.agents.tastes import Normal
from quantal.behaviour.levels import CognitiveHierarchy, LevelK
from quantal.behaviour.model import Model, as_model
from quantal.behaviour.subjective import Subjective
from quantal.behaviour.truncated import Truncated
from quantal.data.clustering import select_cluster
from quantal.data.observations import Observations, as_list, game_names
from quantal.estimation.errors import NOTES, UNIDENTIFIED
from quantal.estimation.estimate import estimate
from quantal.estimation.fit import fit
from quantal.estimation.problem import Options, arrange, settings_for
from quantal.estimation.result import Fit
from quantal.games.preferences import RiskAversion
from quantal.inference.comparison import compare
from quantal.inference.equality import equality_test
from quantal.inference.homogeneity.procedure import homogeneity_test
from quantal.inference.profile import profile
from quantal.inference.refit import REPLICATIONS
from quantal.parameters import Domain, checked
from quantal.studies.agent_bounds import agent_bounds
from quantal.studies.findings import SINGLE, Audit

_POPULATIONS: dict[str, Callable] = {
    "two types": lambda: Types.free(2),
    "uniform": Uniform,
    "gamma": Gamma,
    "log-normal": LogNormal,
}
_RIVALS: dict[str, Callable] = {
    "level-k": lambda _: LevelK(),
    "cognitive hierarchy": lambda _: CognitiveHierarchy(),
    "subjective": lambda response: Subjective(response.with_lam(Types.free(2))),
    "truncated": lambda response: Truncated(response.with_lam(Types.free(2))),
    "risk aversion": lambda own: Model(own, utility=RiskAversion(Normal(), normalised=True)),
}
MODELS = (*_POPULATIONS, *_RIVALS)
_GAMES_AT_ONCE = 32


def audit(
    data: Any,
    response: LamResponse | None = None,
    *,
    models: Any = ("two types", "uniform", "gamma", "cognitive hierarchy"),
    cluster: str | None = "auto",
    replications: int = 99,
    num_agents: int | None = None,
    unit: str | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Audit:
    """Fit one λ and several populations to an experiment, compare them, and test homogeneity.

    `models` may also name `"log-normal"`, and the rival explanations `"level-k"`, `"subjective"`,
    `"truncated"` and `"risk aversion"`, in which one λ goes with normally distributed tastes. The
    test uses the first population named. `unit` is what payoffs are counted in, for the report.
    Proposition 2's bounds need a number of equally weighted agents: a role's subjects if the data
    name them, or `num_agents`.
    """
    data, response = as_list(data), (response or Logit()).with_lam(None)
    checked(replications, "replications", REPLICATIONS)
    if num_agents is not None:
        checked(num_agents, "num_agents", Domain(1.0))
    if not any(np.asarray(counts).any() for each in data for counts in each.profile):
        raise ValueError("every count is 0, so there is nothing to audit")
    if unknown := [name for name in models if name not in MODELS]:
        raise ValueError(f"there is no model {unknown[0]!r}; there are {', '.join(MODELS)}")
    candidates = {SINGLE: response} | {
        name: response.with_lam(_POPULATIONS[name]())
        if name in _POPULATIONS
        else _RIVALS[name](response)
        for name in models
    }
    tested = next((name for name in models if name in _POPULATIONS), None)
    skipped: list[str] = []
    bar = tqdm(
        total=len(candidates) + 3 + (tested is not None),
        unit=" steps",
        desc="audit",
        disable=None if progress is None else not progress,
    )

    def attempt(what: str, step: Callable, *args: Any, **options: Any) -> Any:
        try:
            return step(*args, **options)
        except ValueError as error:
            skipped.append(f"No {what}: {error}.")
            return None

    def examine(name: str) -> tuple:
        fitted = fit(candidates[name], data, cluster=cluster)
        interval = None
        if name in _POPULATIONS and fitted.ok:
            interval = attempt(f"interval for {name}", profile, fitted, data, "lam.mean")
        bar.update()
        if name != tested:
            return fitted, interval, None
        verdict = attempt("test of homogeneity", homogeneity_test, fitted, data, replications, seed)
        bar.update()
        return fitted, interval, verdict

    with bar:
        examined = zip(*map(examine, candidates), strict=True)
        fits, intervals, verdicts = (dict(zip(candidates, a, strict=True)) for a in examined)
        comparison = compare(fits, data)
        bar.update()
        equal = len(data) > 1 and attempt(
            "test across games", equality_test, response, data, cluster=cluster
        )
        bar.update()
        game_cluster = _select_game_cluster(data) if cluster == "auto" else cluster
        games = _by_game(fits[SINGLE].options._replace(cluster=game_cluster), response, data)
        bar.update()

    bounds, unbounded = agent_bounds(response, data, num_agents)
    if unbounded:
        skipped.append("No bounds on each agent's lam for totals: they need the number of agents.")
    return Audit(
        fits,
        games,
        comparison,
        _means(fits, intervals),
        bounds,
        [verdict for verdict in (*verdicts.values(), equal) if verdict],
        sorted(skipped),
        data,
        unit
        or ("payoff unit" if all(each.exchange_rate is None for each in data) else "money unit"),
        game_cluster,
    )


def _means(fits: dict[str, Fit], intervals: dict[str, Any]) -> pd.DataFrame:
    rows = {}
    single = float(fits[SINGLE].model.lam) if fits[SINGLE].ok else np.nan
    for name, interval in intervals.items():
        if interval is not None:
            value, _, note = fits[name].to_frame().loc["lam.mean"]
            mean = np.nan if note == NOTES[UNIDENTIFIED] else value
            rows[name] = (mean, *interval["lam.mean"], single / mean if mean else np.nan)
    return pd.DataFrame.from_dict(
        rows, "index", columns=["mean", "lower", "upper", "single / mean"]
    )


def _select_game_cluster(data: list[Observations]) -> str | None:
    """Return the default cluster for games that are fitted alone, which have fewer sessions."""
    has_sessions = all(select_cluster([game]) == "session" for game in data)
    if has_sessions and select_cluster(data) == "session":
        return "session"
    return "subject" if all(game.has_column("subject") for game in data) else None


def _by_game(options: Options, response: LamResponse, data: list[Observations]) -> pd.DataFrame:
    model, rows = as_model(response), []
    # Each game is fitted among blanks, by the programs of the pooled fit.
    for batch in itertools.batched(data, _GAMES_AT_ONCE, strict=False):
        bare, sample, layout = arrange(model, batch, options)
        for row in layout.rows:
            alone = bare, sample.only(row), layout.units, (layout.slots, layout.rows)
            fitted = estimate(*alone, options, settings_for(model))
            numbers = (
                fitted.estimates[0],
                fitted.errors[0],
                fitted.loglik,
                fitted.degrees_of_freedom[0],
            )
            lam, error, loglik, degrees = np.where(fitted.failed, np.nan, numbers).tolist()
            rows.append(
                (lam, error, loglik, fitted.status.name, special.stdtrit(degrees, 0.975) * error)
            )
    frame = pd.DataFrame(rows, columns=["lam", "std_error", "loglik", "status", "margin_95"])
    frame.insert(0, "game", game_names(data))
    return frame
