"""The likelihood ratio of a distribution of λ against one λ, for independent choices."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from quantal.behaviour.model import Model, behaviour_of
from quantal.data.observations import Observations
from quantal.data.sample import Counts
from quantal.estimation import multistart
from quantal.estimation.problem import Options, arrange, pose, settings_for
from quantal.estimation.simulate import sampler
from quantal.inference.refit import SETS_AT_ONCE
from quantal.parameters import replaced

_STARTS_PER_REPEAT = 4
# Only the heights of the peaks count here, and this is far below what makes two of them a tie.
_ENOUGH = 1e-9


class Ratios:
    """Likelihood ratios of a population against one λ, for any totals in these games.

    They have no chi-squared law, as the null lies on a boundary. With one choice each, subjects
    who keep their types are independent choices.
    """

    def __init__(self, model: Model, like: list[Observations]):
        self.behaviour, self.like = behaviour_of(model), like
        bare, sample, self.layout = arrange(model, like, Options((), None, False))
        with np.errstate(all="ignore"):
            self.problem = pose(bare, sample, (), settings_for(model))

    def counts_of(self, data: list[Observations]) -> np.ndarray:
        totals, slots = (
            [n for each in data for n in each.profile],
            self.problem.sample.counts.totals,
        )
        return self.layout.into_slots(np.concatenate(totals), len(slots)).astype(slots.dtype)

    def null(self, counts: np.ndarray) -> tuple[np.ndarray, Callable]:
        """The single λ that fits these counts, as coordinates and as a way to draw data."""
        problem, behaviour = self.problem, self.behaviour
        # The first stage of the search is the single λ.
        theta = multistart.search(
            problem, Counts(counts[None]), problem.settings.starts, slice(1)
        ).theta
        lam = multistart.estimates(problem, theta)[
            0, problem.coordinates.rows.names.index("lam.mean")
        ]
        if not np.isfinite(lam):
            raise ValueError("the single lam is infinite, so there is no null model to draw from")
        single = replaced(behaviour, response=behaviour.response.with_lam(lam))
        return theta, sampler(single, self.like, False)

    def of(self, start: np.ndarray, sets: Iterable[np.ndarray], progress: Callable) -> np.ndarray:
        problem, ratios = self.problem, []
        for batch in itertools.batched(sets, SETS_AT_ONCE, strict=False):
            counts = Counts(np.stack(batch))
            single = multistart.search(problem, counts, 1, slice(1), start, enough=_ENOUGH)
            richer = multistart.search(
                problem, counts, _STARTS_PER_REPEAT, slice(1, None), single.theta, enough=_ENOUGH
            )
            ratios.append(2 * np.maximum(richer.loglik - single.loglik, 0))
            progress(len(batch))
        return np.concatenate(ratios)

    def drawn(
        self, start: np.ndarray, draw: Callable, count: int, rng: Any, progress: Callable
    ) -> np.ndarray:
        return self.of(start, (self.counts_of(draw(rng)) for _ in range(count)), progress)
