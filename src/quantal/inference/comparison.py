"""Comparing models by their likelihoods, in and out of sample."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
lazy import pandas as pd

from quantal.behaviour.model import as_model
from quantal.data.codes import codes_of
from quantal.data.observations import Observations, as_list, split_by
from quantal.data.sample import Counts
from quantal.estimation import multistart
from quantal.estimation.fit import fit as fit_model
from quantal.estimation.result import Fit
from quantal.inference.refit import set_up_again, stacked

_MAX_FOLDS = 24
_STARTS_PER_REPEAT = 2
_LOGLIK_TOLERANCE = 1e-6
_HELD_OUT_COLUMNS = ["held_out", "held_out_shares"]


class HeldOutScores(NamedTuple):
    """Sums over games of each one's log-likelihood under the fit to all the others."""

    subjects: float
    """Under the model's own likelihood, in which a persistent type is inferred from other games."""
    shares: float
    """Of the game's totals, under the predicted shares of the whole population."""


def compute_held_out_scores(fit: Fit, data: Any) -> HeldOutScores:
    """Leave out one game at a time, or one of 24 groups of games if there are more.

    A score is minus infinity if the others give an infinite λ, under which a choice is impossible.
    """
    refit = set_up_again(fit, data, "prediction")
    _, problem, layout = refit
    games = len({place.game for place in layout.places})
    if games < 2:
        return HeldOutScores(np.nan, np.nan)
    (totals, repeats), folds = problem.sample.counts, min(games, _MAX_FOLDS)
    fold = np.concatenate(
        [np.full(sum(place.sizes), place.game % folds) for place in layout.places]
    )
    kept = (layout.into_slots(fold != each, len(totals)) for each in range(folds))
    training = stacked(refit, (Counts(totals * mask, repeats) for mask in kept))
    box = problem.coordinates
    summit = multistart.search(problem, training, _STARTS_PER_REPEAT, slice(-1, None), box.given)
    theta = multistart.at_limits(problem, summit.theta, training)
    nearer = theta - (box.column("is_lam") & box.at_limits(theta)[1])
    everything = multistart.evaluate(problem, np.vstack([theta, nearer]), refit.counts(2 * folds))
    # A λ that runs off to its limit never settles, and need not.
    if not (summit.settled | (nearer != theta).any(1)).all():
        return HeldOutScores(np.nan, np.nan)

    def sum_folds(logliks: Float[np.ndarray, "2 folds"]) -> float:
        # Where a loss still grows with a λ at the search limit, that λ rules out a choice.
        at_estimate, at_nearer = logliks
        return float(np.where(at_nearer > at_estimate + 1, -np.inf, at_estimate).sum())

    left_out_counts = totals - training.totals
    log_probs = everything.log_probs.reshape(2, folds, -1)
    return HeldOutScores(
        sum_folds(everything.loglik.value.reshape(2, folds) - summit.loglik),
        sum_folds((left_out_counts * np.where(left_out_counts > 0, log_probs, 0)).sum(2)),
    )


def _compute_subject_saturated_fit(
    fits: Sequence[Fit], data: Sequence[Observations]
) -> tuple[float, int]:
    """Return the log-likelihood and the parameter count of each subject's own frequencies."""
    effects = {effect.partition("=")[0] for fit in fits for effect in as_model(fit.model).effects}
    loglik = 0.0
    parameter_count = 0
    for _, part in split_by(data, sorted(effects)):
        choices = part.choices
        if choices is None or not (is_made := choices.count > 0).any():
            continue
        infoset_sizes = np.array(part.game.form.all_points)
        action = choices.positions(part.game.sizes)[is_made]
        infoset = np.repeat(np.arange(len(infoset_sizes)), infoset_sizes)[action]
        entry = codes_of(part.by_row("subject")[is_made], infoset)
        for groups, sign in ((codes_of(entry, action), 1), (entry, -1)):
            counts = np.bincount(groups, choices.count[is_made])
            loglik += sign * float(counts @ np.log(counts))
        first_rows = np.unique(entry, return_index=True)[1]
        parameter_count += int((infoset_sizes[infoset[first_rows]] - 1).sum())
    return loglik, parameter_count


def _list_benchmarks(fits: Sequence[Fit], data: Any) -> dict[str, tuple[float, int]]:
    """Return uniform play and, if it bounds the likelihood of every fit, the saturated model."""
    finest = max(fits, key=lambda fit: len(fit.places))
    share_count = sum(size - 1 for part in finest.places for size in part.form.all_points)
    saturated = finest.saturated_loglik, share_count
    has_panel = any(fit.options.persistent for fit in fits)
    if has_panel and data is not None:
        saturated = _compute_subject_saturated_fit(fits, as_list(data))
    is_exceeded = any(fit.loglik > saturated[0] + _LOGLIK_TOLERANCE for fit in fits)
    benchmarks = {"uniform play": (finest.uniform_loglik, 0)}
    if is_exceeded or (has_panel and data is None):
        return benchmarks
    return benchmarks | {"saturated": saturated}


def _totals_by_game(fit: Fit) -> dict[int, np.ndarray]:
    totals: dict[int, Any] = {}
    for place in fit.places:
        totals[place.game] = totals.get(place.game, 0) + np.asarray(fit.observed)[place.span]
    return totals


def compare(fits: Mapping[str, Fit], data: Any = None) -> pd.DataFrame:
    """One row for each named fit, and for uniform play and the saturated model.

    With `data`, a fit that lies past a fold is redone under `solve`'s rule, like the richer models,
    and each game is left out of the fit in turn. `held_out` scores its choices by the model's own
    likelihood, which rewards persistence within subjects. `held_out_shares` scores its totals by
    the population's predicted shares. A fit that failed has only its status.

    If subjects keep their types, the saturated model gives each subject its own frequencies, and
    needs `data`.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError("fits must map names to fits, as {'one lam': fit, 'two types': other}")
    first = next(iter(fits.values()))
    if not first.num_choices:
        raise ValueError("every count is 0, so there is nothing to compare")
    expected = _totals_by_game(first)
    rows: dict[str, tuple] = {}
    for name, fit in fits.items():
        totals = _totals_by_game(fit)
        same = totals.keys() == expected.keys() and all(
            totals[game].shape == expected[game].shape and np.allclose(totals[game], expected[game])
            for game in totals
        )
        if not same:
            raise ValueError(
                f"{name!r} was fitted to other observations, so its likelihood is not comparable"
            )
        if fit.status.name == "past_fold" and fit.options.whole_branch:
            if data is None:
                raise ValueError(
                    f"{name!r} lies past a fold; pass data, so that it can be refitted under "
                    "solve's rule"
                )
            fit = fit_model(fit.model, data, cluster=fit.options.cluster, whole_branch=False)
        usable = data is not None and not fit.failed and np.all(np.isfinite(fit.estimates))
        held_out = compute_held_out_scores(fit, data) if usable else (np.nan, np.nan)
        loglik, aic, bic = [np.nan] * 3 if fit.failed else (float(fit.loglik), fit.aic, fit.bic)
        rows[name] = (loglik, fit.num_parameters, aic, bic, *held_out, fit.status.name)
    for name, (loglik, count) in _list_benchmarks(list(fits.values()), data).items():
        criteria = (penalty * count - 2 * loglik for penalty in (2, np.log(first.num_choices)))
        held_out_loglik = np.nan if count else loglik
        rows[name] = (loglik, count, *criteria, held_out_loglik, held_out_loglik, "")
    columns = ["loglik", "parameters", "aic", "bic", *_HELD_OUT_COLUMNS, "status"]
    frame = pd.DataFrame.from_dict(rows, "index", columns=columns)
    return frame if data is not None else frame.drop(columns=_HELD_OUT_COLUMNS)
