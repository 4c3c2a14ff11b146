"""A fit set up again, to be repeated on other counts or under constraints."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from quantal.behaviour.model import Model, as_model
from quantal.data.observations import Observations, as_list, game_names
from quantal.data.sample import Counts, Layout
from quantal.estimation import multistart
from quantal.estimation.fit import fit as fit_model
from quantal.estimation.problem import Problem, arrange, pose, settings_for
from quantal.estimation.result import Fit
from quantal.games.form import spans
from quantal.parameters import Domain

REPLICATIONS = Domain(1.0, 1e6)
SETS_AT_ONCE = 64
# Frequencies that were rounded for print sum to within this of 1.
_ROUNDING = 0.05


class Refit(NamedTuple):
    fit: Fit
    """With its numbers in NumPy."""
    problem: Problem
    """Whose given coordinates are the estimate."""
    layout: Layout

    def counts(self, sets: int = 1) -> Counts:
        counts = self.problem.sample.counts
        return jax.tree.map(lambda a: np.broadcast_to(a, (sets, *a.shape)), counts)

    def estimates(self) -> np.ndarray:
        """The fit's, but infinite beyond the search limit."""
        if self.fit.options.whole_branch:
            return self.fit.estimates
        return multistart.estimates(self.problem, self.problem.coordinates.given[None])[0]


def set_up_again(fit: Fit, data: Any, wanted: str) -> Refit:
    """`wanted` names what the caller makes, for the error if the fit failed."""
    fit.refuse_if_failed(wanted)
    data, model, options = as_list(data), as_model(fit.model), fit.options
    if not np.isfinite(fit.estimates).all():
        # Only a single λ is ever infinite or NaN, and it needs no start.
        model = Model(model.response.with_lam(None))
    bare, sample, layout = arrange(model, data, options)
    totals = sample.counts.totals[layout.slots]
    if totals.shape != fit.observed.shape or not np.allclose(totals, fit.observed, rtol=1e-6):
        raise ValueError("data are not the observations that the fit was made from")
    if fit.design_effects is None:
        # A fit saved by release 0.1 lacks what its intervals need.
        return set_up_again(fit_model(model, data, **options._asdict()), data, wanted)
    in_numpy = jax.tree.map(lambda a: np.asarray(a) if isinstance(a, jax.Array) else a, fit)
    with np.errstate(all="ignore"):
        return Refit(in_numpy, pose(bare, sample, options.fixed, settings_for(model)), layout)


def refuse_frequencies(data: Sequence[Observations]) -> None:
    for name, each in zip(game_names(data), data, strict=True):
        flat, form = np.concatenate(each.profile), each.game.form
        by_point = [flat[span] for span in spans(form.all_points)]
        # Among many points, one may have a single choice that rounding made fractional.
        sums_to_one = [abs(n.sum() - 1) <= _ROUNDING and np.any(n % 1) for n in by_point]
        if any(sums_to_one) and (not form.told_by or max(map(sum, by_point)) <= 1 + _ROUNDING):
            raise ValueError(
                f"game {name!r} has frequencies in place of counts, so its sample size is "
                "unknown; multiply them by the number of choices"
            )


def stacked(refit: Refit, sets: Iterable[Counts]) -> Counts:
    dtype = refit.problem.sample.counts.totals.dtype
    return jax.tree.map(lambda *arrays: np.stack(arrays).astype(dtype), *sets)


def in_batches(count: int) -> list[int]:
    """Sizes of batches of data sets, small enough that memory does not grow with `count`."""
    return np.diff([*range(0, count, SETS_AT_ONCE), count]).tolist()
