"""Percentile intervals from resampled clusters or choices."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
lazy from scipy import special

from quantal import lanes
from quantal.arrays import fetched
from quantal.compiling import optimised
from quantal.data.observations import as_list
from quantal.data.sample import Counts
from quantal.estimation import branch_search, errors, multistart
from quantal.estimation.branch_search import Scans
from quantal.estimation.problem import Problem
from quantal.estimation.result import Fit
from quantal.inference import profile_branch
from quantal.inference.intervals import LEVEL, Intervals, critical_values
from quantal.inference.profile import profile
from quantal.inference.refit import (
    REPLICATIONS,
    SETS_AT_ONCE,
    Refit,
    in_batches,
    refuse_frequencies,
    set_up_again,
    stacked,
)
from quantal.parameters import checked
from quantal.status import FAILURES, Status

_STARTS = 4
# With fewer degrees of freedom, the resamples are too few in kind to show a tail.
_COARSE = 10
# How far below the best a resample's log-likelihood can plausibly peak, on the data themselves.
_PLAUSIBLE_DROP = 50


def bootstrap(
    fit: Fit, data: Any, replications: int = 999, level: float = 0.95, seed: Any = 0
) -> Intervals:
    """Percentile intervals, resampling the fit's clusters, or single choices if it has none.

    Each replication follows the fit's own rule for equilibria. Resamples of few clusters vary too
    little, so the interval is widened as a t distribution would be.
    """
    checked(level, "level", LEVEL), checked(replications, "replications", REPLICATIONS)
    refuse_frequencies(as_list(data))
    refit, rng = set_up_again(fit, data, "interval"), np.random.default_rng(seed)
    fit = refit.fit
    if not np.isfinite(fit.estimates).all():
        raise ValueError(f"the fit has no finite estimate to resample ({fit.status}); use profile")
    critical = critical_values(fit, list(range(len(fit.names))), level)
    estimate, least = (
        functools.partial(_by_climbing, refit.problem),
        np.full((2, len(fit.names)), np.nan),
    )
    if fit.options.whole_branch:
        scans = profile_branch.scanned(refit, float(fit.loglik) - _PLAUSIBLE_DROP)
        estimate = functools.partial(_on_branches, refit.problem, scans)
        least[:, 0] = _profile_round_a_fold(fit, data, level, scans)
    draws = np.concatenate(
        [
            estimate(stacked(refit, (_resample(refit, rng) for _ in range(size))))
            for size in in_batches(replications)
        ]
    )
    if np.isnan(draws).all():
        raise ValueError("every replication failed; use profile")
    tails = [(1 - level) / 2, (1 + level) / 2]
    ends = np.nanquantile(draws, tails, axis=0, method="inverted_cdf")
    estimates = refit.estimates()
    lower, upper = _widened(refit, ends, critical, special.ndtri(tails[1]))
    return Intervals(
        fit.names, estimates, np.fmin(lower, least[0]), np.fmax(upper, least[1]), level, draws
    )


def _profile_round_a_fold(fit: Fit, data: Any, level: float, scans: Scans) -> tuple[float, float]:
    """The profile interval, if a fold lies in it: λ turns there, so resamples fall to one side."""
    scans = fetched(scans)
    folds = [
        (scan.points[:, 1:, -1] / system.unit[:, None] * scans.largest)[
            np.diff(scan.passed[..., 0]) > 0
        ]
        for system, scan in zip(scans.systems, scans.paths, strict=True)
    ]
    if not len(lams := np.concatenate(folds)):
        return np.nan, np.nan
    lower, upper = profile(fit, data, level=level)["lam"]
    # The recorded point lies a step past its fold.
    near = (lams > 0.9 * lower) & (lams < 1.1 * upper)
    return (lower, upper) if near.any() else (np.nan, np.nan)


def _widened(refit: Refit, ends: np.ndarray, critical: np.ndarray, normal: float) -> np.ndarray:
    fit = refit.fit
    estimates, degrees = fit.estimates, fit.degrees_of_freedom
    stretch = np.where(fit.notes == errors.LIMIT, 1, critical / normal * np.sqrt(1 + 1 / degrees))
    ends = np.where(stretch == 1, ends, estimates + (ends - estimates) * stretch)
    reach = np.where(degrees < _COARSE, critical * fit.errors, np.nan)
    ends = np.stack([np.fmin(ends[0], estimates - reach), np.fmax(ends[1], estimates + reach)])
    # Resamples cannot move a parameter that the likelihood ignores.
    ends = np.where(fit.notes == errors.UNIDENTIFIED, [[-np.inf], [np.inf]], ends)
    domains = refit.problem.coordinates.rows.domains
    return ends.clip([each.lower for each in domains], [each.upper for each in domains])


def _resample(refit: Refit, rng: np.random.Generator) -> Counts:
    (totals, repeats), layout = refit.problem.sample.counts, refit.layout
    if (units := layout.units) is None:
        seen, drawn = refit.fit.observed.astype(float), np.zeros(len(layout.slots))
        for span in (span for place in layout.places for span in place.spans):
            if (size := seen[span].sum()) > 0:
                drawn[span] = rng.multinomial(max(1, round(size)), seen[span] / size)
        return Counts(layout.into_slots(drawn, len(totals)))
    group = units.cluster if layout.num_clusters else np.arange(len(units.cluster))
    groups = group.max() + 1
    times = rng.multinomial(groups, np.full(groups, 1 / groups))[group]
    if repeats is not None:
        return Counts(totals, np.pad(times, (0, len(repeats) - len(times))))
    cells = units.cells(totals) * times[:, None]
    return Counts(np.bincount(units.slots.ravel(), cells.ravel(), len(totals)))


def _by_climbing(problem: Problem, counts: Counts) -> np.ndarray:
    summit = multistart.search(problem, counts, _STARTS, slice(-1, None), problem.coordinates.given)
    values = multistart.estimates(problem, multistart.at_limits(problem, summit.theta, counts))
    return np.where((summit.settled | np.isinf(values).any(1))[:, None], values, np.nan)


def _on_branches(problem: Problem, scans: Scans, counts: Counts) -> np.ndarray:
    """The branches do not depend on the counts, so they are traced once."""
    totals = np.resize(counts.totals, (SETS_AT_ONCE, counts.totals.shape[1]))
    return np.asarray(_best_lams(problem, scans, totals))[: len(counts.totals), None]


@optimised
def _best_lams(problem: Problem, scans: Scans, totals: Float[Array, "sets slots"]) -> Array:
    def best(scans: Scans, counts: list[Array]) -> Array:
        found = branch_search.best_on(
            branch_search.rescored(scans, counts), counts, problem.settings
        )
        status = Status(found.code)
        lam = jnp.where(status == "infinite", jnp.inf, found.lam)
        return jnp.where(status.is_among([*FAILURES, "unidentified"]), jnp.nan, lam)

    size = sum(scan.points.size for scan in scans.paths)
    return jax.vmap(
        lambda each: lanes.blockwise(
            best, scans, problem.sample.by_stack(each), footprint=4 * size, lanes_last=False
        )
    )(totals)
