"""The test of one λ for every game, or for every value of a column."""

from typing import Any

import numpy as np
lazy from scipy import special

from quantal import text
from quantal.behaviour.model import as_model, is_one_lam
from quantal.data.clustering import select_cluster
from quantal.data.observations import as_list, split_by
from quantal.estimation.fit import fit as fit_model
from quantal.estimation.problem import arrange
from quantal.inference.refit import refuse_frequencies
from quantal.inference.significance import TestResult, simulated_p_value

# Six clusters have 64 patterns of signs, the fewest that can give a p-value below 5%.
_FEWEST_CLUSTERS = 6
# All patterns are tried up to this many clusters, and as many at random beyond it.
_MOST_ENUMERATED = 16
# From here on, a sum of flipped scores is as good as normal.
_MOST_FLIPPED = 256
_NEGLIGIBLE = 1e-10


def equality_test(
    response: Any, data: Any, by: str = "game", cluster: str | None = "auto"
) -> TestResult:
    """Test that one λ holds across games, or across the values of any column.

    This is a score test at the pooled estimate, so a group whose own λ is 0 or infinite does no
    harm. With clusters, of which it needs six, the null comes from flipping their scores' signs.
    The default `cluster` is as in `fit`, but uses sessions only if each value of `by` has two.
    """
    data = as_list(data)
    if not is_one_lam(as_model(response)):
        raise ValueError("the test is for a response with a single lam, such as Logit()")
    refuse_frequencies(data)
    parts = split_by(data, [by])
    levels = np.unique(
        [index if by == "game" else str(part.column(by)) for index, part in parts],
        return_inverse=True,
    )[1]
    if levels.max() == 0:
        raise ValueError(f"{by!r} has only one value, so there is nothing to compare")
    groups = [part for _, part in parts]
    cluster = select_cluster(data, by) if cluster == "auto" else cluster
    pooled = fit_model(response, groups, cluster=cluster)
    if pooled.status.name not in ("ok", "past_fold"):
        raise ValueError(f"the pooled fit has no interior estimate to test at ({pooled.status})")
    _, sample, layout = arrange(as_model(response), groups, pooled.options)
    by_strategy = (
        np.asarray(pooled.log_prob_slopes)[:, 0],
        np.asarray(pooled.solutions.joined.probs),
        np.repeat(levels, [sum(place.sizes) for place in layout.places]),
    )
    totals, points = sample.counts.totals, sample.points()
    slopes, probs, level_of = (layout.into_slots(each, len(totals)) for each in by_strategy)
    expected = np.bincount(points, totals)[points] * probs
    information = np.bincount(level_of, expected * slopes**2)
    informative = information > _NEGLIGIBLE * information.sum()
    if informative.sum() < 2:
        raise ValueError(f"fewer than two values of {by!r} have choices that depend on lam")
    hypothesis, scores = f"one lam across values of {by}", totals * slopes
    if (units := layout.units) is None:
        by_level = np.bincount(level_of, scores, len(information))[informative]
        statistic, degrees = float(by_level**2 @ (1 / information[informative])), len(by_level) - 1
        method = f"score test, {text.counted(degrees, 'degree')} of freedom"
        return TestResult(hypothesis, method, statistic, float(special.chdtrc(degrees, statistic)))
    by_cluster, cells = np.zeros((2, layout.num_clusters, len(information))), units.cells(totals)
    where = units.cluster[:, None], level_of[units.slots]
    for sums, by_choice in zip(by_cluster, (slopes, slopes**2), strict=True):
        np.add.at(sums, where, cells * by_choice[units.slots])
    bears = by_cluster[1][:, informative] > 0
    if bears.any(1).sum() < _FEWEST_CLUSTERS or (bears.sum(0) > 1).sum() < 2:
        raise ValueError(
            f"too few clusters for a test: it takes {_FEWEST_CLUSTERS}, and two or more for each "
            f"of two values of {by!r}; pass cluster=None only if the choices are independent"
        )
    scores = by_cluster[0][bears.any(1)][:, informative]
    return _sign_flips(hypothesis, scores, information[informative], str(cluster))


def _sign_flips(
    hypothesis: str, scores: np.ndarray, information: np.ndarray, cluster: str
) -> TestResult:
    """Kline and Santos's score bootstrap (2012), for scores by cluster and by group."""
    # Each group's score, less the part that estimating the common λ absorbs.
    scores = scores - scores.sum(1, keepdims=True) * information / information.sum()
    scores /= np.sqrt(information)
    statistic, count = float((scores.sum(0) ** 2).sum()), len(scores)
    # A pattern and its opposite give one statistic, and the first pattern is the data's own.
    patterns = np.arange(1, 2 ** (min(count, _MOST_ENUMERATED) - 1))[:, None]
    rng = np.random.default_rng(0)
    if count > _MOST_FLIPPED:
        spreads = np.linalg.svd(scores, compute_uv=False)
        draws = sum(spread**2 * rng.chisquare(1, len(patterns)) for spread in spreads)
    else:
        flipped = patterns >> np.arange(count) & 1
        if count > _MOST_ENUMERATED:
            flipped = rng.integers(0, 2, flipped.shape)
        signs = 1.0 - 2 * flipped
        draws = (signs @ (scores @ scores.T) * signs).sum(1)
    method = f"score test, flipping the signs of {count} clusters by {cluster}"
    return TestResult(hypothesis, method, statistic, simulated_p_value(statistic, draws), draws)
