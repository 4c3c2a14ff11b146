"""`homogeneity_test`: the choice of a method for the design, and the cases that it refuses."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from quantal.agents.kinds import distribution_of
from quantal.behaviour.model import as_model, behaviour_of, is_plain
from quantal.data.observations import as_list
from quantal.estimation.result import Fit
from quantal.inference.homogeneity import learning, residuals
from quantal.inference.homogeneity.efficient_score import EfficientScoreTest
from quantal.inference.homogeneity.likelihood_ratio import Ratios
from quantal.inference.homogeneity.panel import Panel, build_panel
from quantal.inference.homogeneity.score_variance import MAJORITY, ScoreVariance
from quantal.inference.refit import REPLICATIONS, refuse_frequencies, set_up_again
from quantal.inference.significance import TestResult, simulated_p_value
from quantal.noise import Noise
from quantal.parameters import checked, replaced

HYPOTHESIS = "one lam for everyone"

_LEARNING = (
    f"subjects are learning: their choices agree at lags {learning.LAGS[0]} to "
    f"{learning.LAGS[-1]} more than types with inertia explain"
)
_OTHER_DIFFERENCES = (
    "subjects show differences that are not in lam, such as a bias towards an action: their "
    "residuals exceed those of simulated subjects who each have their own lam"
)
_INERTIA = (
    "types cannot be told apart from subjects who repeat themselves; that takes several "
    "games for each subject, or a round column with three or more single choices each"
)
_CONFOUNDED = "this design cannot separate a difference in lam from a bias towards an action"
_ONE_CHOICE = (
    "without several choices by each subject, the data cannot separate a difference in lam from a "
    "bias towards an action"
)
# A diagnostic refuses above this many standard deviations of its null draws. That costs about 1%
# of the test's power.
_REFUSAL_THRESHOLD = 2.5
_DIAGNOSTIC_REPLICATIONS = 48


def homogeneity_test(
    fit: Fit,
    data: Any,
    replications: int = 199,
    seed: Any = 0,
    progress: Callable[[int], Any] | None = None,
) -> TestResult:
    """Test that every subject has the same λ.

    Where subjects make several choices, the statistic is the variance of their scores for λ. The
    null allows inertia, and also a bias towards each action if subjects meet the same actions at
    different payoffs. Otherwise choices count as independent, and the statistic is the likelihood
    ratio.

    Args:
        fit: A fit of one response with a free distribution of λ.
        data: The observations that `fit` was made from.
        replications: The number of draws under the null.
        seed: The seed of those draws.
        progress: Called with the number of draws that have just finished.

    Returns:
        The result. Its `p_value` is NaN, and `method` gives the cause, if subjects are learning,
        if they differ in a way that the design would mistake for λ, or if inertia is not
        identified. Its `caveat` says when the design cannot separate λ from a bias.

    Raises:
        ValueError: If `fit` failed or is of another kind of model, or if `data` are other
            observations or are frequencies.
    """
    checked(replications, "replications", REPLICATIONS)
    data = as_list(data)
    model = as_model(fit.model)
    rng = np.random.default_rng(seed)
    response = behaviour_of(model).response
    population = distribution_of(response)
    has_only_lam = is_plain(replaced(model, response=response)) and not fit.options.fixed
    if population is None or not population.persists or not has_only_lam or fit.num_parameters < 2:
        raise ValueError(
            "the fit must be of one response with a free distribution of lam, and nothing else"
        )
    refuse_frequencies(data)
    progress = progress or (lambda _: None)
    set_up_again(fit, data, "test")
    payoffs = [solution.play.payoffs for solution in fit.solutions]
    if (panel := build_panel(data, payoffs, fit.options.cluster)) is not None:
        result = run_panel_test(panel, response.noise, replications, rng)
        progress(replications)
        return result
    ratios = Ratios(model, data)
    counts = ratios.counts_of(data)
    start, sample_null = ratios.null(counts)
    draws = ratios.drawn(start, sample_null, replications, rng, progress)
    # The data get the same search as the replications: a more thorough one would reject too often.
    observed = float(ratios.of(start, [counts], lambda _: None)[0])
    method = f"likelihood ratio, {replications} parametric replications"
    return _build_result(method, observed, draws, _ONE_CHOICE)


def run_panel_test(
    panel: Panel | None, noise: Noise, replications: int, rng: np.random.Generator
) -> TestResult:
    """Test one λ in `panel`, whose subjects respond with `noise`; refuse if `panel` is `None`."""
    if panel is None:
        return _build_refusal(_INERTIA)
    if _exceeds_null(learning.simulate_lag_agreement(panel, _DIAGNOSTIC_REPLICATIONS, rng)):
        return _build_refusal(_LEARNING)
    efficient_score = EfficientScoreTest(panel)
    score_variance = ScoreVariance(panel)
    repeats_labels = efficient_score.compute_recurring_share() >= MAJORITY
    if repeats_labels and efficient_score.compute_separable_share() >= MAJORITY:
        method = (
            f"variance of subjects' efficient scores, {replications} replications with fitted "
            "action biases and inertia"
        )
        return _build_result(method, *efficient_score.bootstrap(replications, rng))
    if not (samplers := score_variance.build_null_samplers()):
        return _build_refusal(_INERTIA)
    # Biases towards different actions are unrelated, so they do not carry over between games.
    is_confounded = repeats_labels or score_variance.multi_infoset_share < MAJORITY
    if is_confounded and _exceeds_null(
        residuals.simulate_deviance(panel, noise, _DIAGNOSTIC_REPLICATIONS, rng)
    ):
        return _build_refusal(_OTHER_DIFFERENCES)
    observed = score_variance.compute_statistic(panel.counts)
    results = [
        _build_result(
            f"variance of subjects' scores, {replications} {description}",
            observed,
            np.array([sample(rng) for _ in range(replications)]),
            _CONFOUNDED if is_confounded else "",
        )
        for description, sample in samplers.items()
    ]
    # The test rejects only if it rejects every null model.
    return max(results, key=lambda result: result.p_value)


def _exceeds_null(diagnostic: tuple[float, Float[np.ndarray, " draws"]] | None) -> bool:
    """Return whether a diagnostic's observed value lies far above its null draws."""
    if diagnostic is None:
        return False
    observed, draws = diagnostic
    threshold = draws.mean() + _REFUSAL_THRESHOLD * draws.std(ddof=1)
    return bool(observed > threshold and not np.isclose(observed, threshold))


def _build_result(
    method: str, observed: float, draws: Float[np.ndarray, " draws"], caveat: str = ""
) -> TestResult:
    method = f"{method}; {caveat}" if caveat else method
    p_value = simulated_p_value(observed, draws)
    return TestResult(HYPOTHESIS, method, observed, p_value, draws, caveat)


def _build_refusal(cause: str) -> TestResult:
    return TestResult(HYPOTHESIS, cause, np.nan, np.nan)
