"""The models that a design should serve: those given, and more like them if they are few."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from quantal.behaviour.model import Model, as_model
from quantal.compiling import freeze
from quantal.estimation.coordinates import parameters_of
from quantal.estimation.result import Fit
from quantal.parameters import cast, refuse_missing

# Games tuned to fewer models than this sit on those models' folds, and are useless for any other.
_ENOUGH, _MADE = 32, 160
_HELD_OUT = 5
"""One model in so many is kept for judging."""
# Relative to a λ or a weight, and in a preference's own units. A pilot's errors are kept between
# the last two: its model may be wrong, and a design cannot serve every λ at once.
_SPREAD, _TASTE_SPREAD, _NARROWEST, _WIDEST = 0.3, 0.1, 0.15, 0.5
# A pilot's λ of 0 or weight of 0 is taken as this share of the largest beside it.
_FLOOR = 0.02


def _varied(model: Model, errors: dict[str, float], fixed: Sequence[str], rng: Any) -> Model:
    leaves, structure = jax.tree.flatten(model)
    for each in parameters_of(model, fixed):
        value, domain = np.asarray(each.value, float).ravel(), each.domain
        error, draw = (
            np.array([errors.get(n, np.nan) for n in each.names]),
            rng.normal(size=len(value)),
        )
        if domain.lower == 0 or domain.kind == "per_payoff":
            least = np.maximum(value, _FLOOR * value.max()) if domain.lower == 0 else value
            with np.errstate(all="ignore"):
                spread = np.nan_to_num(error / abs(least), nan=_SPREAD).clip(_NARROWEST, _WIDEST)
            moved = least * np.exp(spread * draw)
        else:
            usual = _SPREAD if domain.kind == "log_lam" else _TASTE_SPREAD
            moved = value + np.nan_to_num(error, nan=usual).clip(usual / 2, _WIDEST) * draw
        moved = np.where(each.held, value, moved.clip(*domain[:2]))
        leaves[each.leaf] = moved.reshape(np.shape(each.value))
    return jax.tree.unflatten(structure, leaves)


def plausible(models: Any, fixed: Sequence[str], rng: Any) -> tuple[list[Model], list[Model]]:
    """Those to tune to, and those to judge by."""
    given = list(models) if isinstance(models, list) else [models]
    if not given:
        raise ValueError("models is empty")
    seeds = []
    for each in given:
        errors = {}
        if isinstance(each, Fit):
            if each.failed or each.status == "infinite" or not np.isfinite(each.estimates).all():
                raise ValueError(f"the pilot gives no model to plan for ({each.status})")
            each, errors = each.model, dict(zip(each.names, np.asarray(each.errors), strict=True))
        refuse_missing(model := as_model(each))
        seeds.append((freeze(cast(model, float)), errors))
    if len(seeds) >= _ENOUGH:
        every = [seeds[row][0] for row in rng.permutation(len(seeds))]
    else:
        rows = np.arange(_MADE) * len(seeds) // _MADE
        every = [_varied(seeds[row][0], seeds[row][1], fixed, rng) for row in rows]
    return [m for row, m in enumerate(every) if row % _HELD_OUT], every[::_HELD_OUT]


def stacks_of(models: list[Model]) -> list[Model]:
    """Those of each structure, along a leading axis."""
    alike: dict[tuple, list[Model]] = {}
    for model in models:
        leaves, structure = jax.tree.flatten(model)
        alike.setdefault((structure, *map(np.shape, leaves)), []).append(model)
    return [jax.tree.map(lambda *leaves: np.stack(leaves), *group) for group in alike.values()]
