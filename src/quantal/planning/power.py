"""How often a test rejects, and how many subjects it needs."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import optimize, special
from tqdm import tqdm

from quantal import text
from quantal.agents.distributions import Types
from quantal.agents.kinds import distribution_of
from quantal.agents.responses import LamResponse, Logit
from quantal.behaviour.model import Model, as_model, behaviour_of
from quantal.data.clustering import select_cluster
from quantal.data.observations import Observations, as_list
from quantal.data.resizing import num_subjects, resized
from quantal.estimation.fit import fit
from quantal.estimation.simulate import predict_payoffs, sampler
from quantal.inference.equality import equality_test
from quantal.inference.homogeneity.likelihood_ratio import Ratios
from quantal.inference.homogeneity.panel import build_panel
from quantal.inference.homogeneity.procedure import run_panel_test
from quantal.inference.intervals import LEVEL, index_of
from quantal.inference.refit import REPLICATIONS
from quantal.inference.significance import simulated_p_value
from quantal.parameters import Domain, checked

MAX_SUBJECTS = 100_000
# The search tries so many sizes at most, each within this factor of the one before.
_MOST_SIZES, _LONGEST_STRIDE = 6, 6.0
_FEWEST_SUBJECTS = 4
# Null draws for each p-value, as a multiple of the fewest that can reject.
_NULL_DRAWS = 10


@dataclasses.dataclass(frozen=True)
class Power(text.Printable):
    """The `rate` at which the test rejects with these `subjects`, and its 95% `interval`.

    `needed` is the number of subjects for the `target`, read off the rates at the sizes `tried`.
    A replication without a p-value counts among `failed`, and does not reject.
    """

    rate: float
    interval: tuple[float, float]
    subjects: int
    failed: int
    target: float | None
    needed: float | None
    tried: dict[int, float]

    def __str__(self) -> str:
        low, high = self.interval
        lines = [f"power {self.rate:.0%} ({low:.0%} to {high:.0%}) with {self.subjects:,} subjects"]
        lines += [f"{self.failed} replications gave no p-value"] * bool(self.failed)
        if self.needed is not None:
            count = f"about {self.needed:,}" if self.needed <= MAX_SUBJECTS else "too many"
            rates = ", ".join(f"{rate:.0%} with {n:,}" for n, rate in sorted(self.tried.items()))
            lines.append(f"{self.target:.0%} needs {count} subjects ({rates})")
        return "\n".join(lines)


def power(
    model: Any,
    like: Any,
    test: str | Callable = "homogeneity",
    *,
    null: float = 0.0,
    level: float = 0.05,
    target: float | None = None,
    replications: int = 200,
    fixed: Iterable[str] | str = (),
    persistent: bool | None = None,
    seed: Any = 0,
    progress: bool | None = None,
) -> Power:
    """How often a test rejects at this `level`, in experiments like `like` if `model` is true.

    `test` is `"homogeneity"`, `"equality"` (across games), `"equality:column"`, the name of a
    parameter, which is tested against `null` by its standard error, or your function from data to
    a p-value. With a `target`, such as 0.8, it also finds how many subjects give that power.
    """
    checked(level, "level", LEVEL), checked(replications, "replications", REPLICATIONS)
    if target is not None:
        checked(target, "target", Domain(level, 1.0, strict=True))
    like, truth, rng = as_list(like), as_model(model), np.random.default_rng(seed)
    options = {"fixed": fixed, "persistent": persistent}
    if not (subjects := num_subjects(like)):
        raise ValueError("like has no choices")

    def p_values(data: list[Observations], size: int) -> np.ndarray:
        draw = sampler(truth, data, persistent)
        disable = None if progress is None else not progress
        with tqdm(total=replications, desc=f"{size:,} subjects", disable=disable) as bar:
            p_value = _one_at_a_time(test, truth, data, null, level, rng, options)
            if p_value is None:
                return _by_likelihood_ratios(
                    truth, data, draw, replications, level, rng, bar.update
                )
            return np.array([(p_value(draw(rng)), bar.update())[0] for _ in range(replications)])

    first = p_values(like, subjects)
    tried, needed = {subjects: float(np.mean(first <= level))}, None
    while target is not None:
        size, rate = list(tried.items())[-1]
        needed = _needed(tried, target, level, replications)
        size = round(np.clip(needed, size / _LONGEST_STRIDE, size * _LONGEST_STRIDE))
        size = min(max(size, _FEWEST_SUBJECTS), MAX_SUBJECTS)
        is_close = abs(rate - target) <= math.sqrt(target * (1 - target) / replications)
        if is_close or size in tried or len(tried) == _MOST_SIZES:
            break
        tried[size] = float(np.mean(p_values(resized(like, size), size) <= level))
    rejected, kept = np.sum(first <= level), np.sum(~(first <= level))
    interval = (
        float(special.betaincinv(rejected, kept + 1, 0.025)) if rejected else 0.0,
        float(special.betaincinv(rejected + 1, kept, 0.975)) if kept else 1.0,
    )
    failed = int(np.isnan(first).sum())
    return Power(tried[subjects], interval, subjects, failed, target, needed, tried)


def _needed(tried: dict[int, float], target: float, level: float, replications: int) -> float:
    """Power is about Φ(a + b √subjects), and is the level when there are none."""
    sizes, rates = np.array(list(tried.items())).T
    roots, rates = np.sqrt(sizes / sizes[-1]), (rates * replications + 0.5) / (replications + 1)

    def misfit(line: np.ndarray) -> float:
        z = line[0] + line[1] * roots
        loglik = rates * special.log_ndtr(z) + (1 - rates) * special.log_ndtr(-z)
        return (line[0] - special.ndtri(level)) ** 2 / 2 - replications * loglik.sum()

    start, slope = optimize.minimize(misfit, [special.ndtri(level), 1.0]).x
    root = max(special.ndtri(target) - start, 0) / slope if slope > 0 else math.inf
    size = sizes[-1] * root**2
    return max(math.ceil(size), _FEWEST_SUBJECTS) if size <= MAX_SUBJECTS else math.inf


def _response(truth: Model) -> LamResponse:
    response = behaviour_of(truth).by_role[0]
    return response if isinstance(response, LamResponse) else Logit()


def _one_at_a_time(
    test: Any, truth: Model, like: list, null: float, level: float, rng: Any, options: dict
) -> Callable[[list[Observations]], float] | None:
    """The p-value of one data set, unless the test is better done for a batch of them."""
    if callable(test):
        return lambda data: float(getattr(result := test(data), "p_value", result))
    if test == "homogeneity":
        return _build_panel_test(truth, like, round(_NULL_DRAWS / level) - 1, rng)
    if test.partition(":")[0] == "equality":
        by = test.partition(":")[2] or "game"
        return functools.partial(_of_equality, _response(truth).with_lam(None), by)
    return functools.partial(_of_parameter, truth, test, null, options)


def _build_panel_test(
    truth: Model, like: list[Observations], replications: int, rng: np.random.Generator
) -> Callable[[list[Observations]], float] | None:
    """Return the homogeneity test's p-value as a function of data, if `like` is a panel."""
    payoffs = predict_payoffs(truth, like)
    if build_panel(like, payoffs, None) is None:
        return None
    cluster = select_cluster([game for game in like if game.has_column("subject")])
    noise = _response(truth).noise

    def compute_p_value(data: list[Observations]) -> float:
        panel = build_panel(data, payoffs, cluster)
        return run_panel_test(panel, noise, replications, rng).p_value

    return compute_p_value


def _of_equality(response: LamResponse, by: str, data: list[Observations]) -> float:
    try:
        return equality_test(response, data, by).p_value
    except ValueError as error:
        if "no interior estimate" not in str(error):
            raise
        return math.nan


def _of_parameter(truth: Model, name: str, null: float, options: dict, data: list) -> float:
    fitted = fit(truth, data, **options)
    row = index_of(fitted.names, name)
    estimate, error, degrees = (
        np.asarray(each)[row]
        for each in (fitted.estimates, fitted.errors, fitted.degrees_of_freedom)
    )
    return float(2 * special.stdtr(degrees, -abs(estimate - null) / error))


def _by_likelihood_ratios(
    truth: Model, like: list, draw: Callable, count: int, level: float, rng: Any, progress: Callable
) -> np.ndarray:
    """One set of draws under the single λ that fits best on average serves every replication."""
    response = _response(truth)
    richer = response if distribution_of(response) else response.with_lam(Types.free(2))
    ratios = Ratios(Model(richer), like)
    sets = [ratios.counts_of(draw(rng)) for _ in range(count)]
    start, under_null = ratios.null(np.mean(sets, 0))
    nulls = ratios.drawn(
        start, under_null, max(count, round(_NULL_DRAWS / level)), rng, lambda _: None
    )
    return np.array([simulated_p_value(each, nulls) for each in ratios.of(start, sets, progress)])
