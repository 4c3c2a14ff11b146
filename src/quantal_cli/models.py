"""The model that the options of `quantal fit` describe."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import quantal as q
from quantal import text
from quantal.agents.responses import response_named
from quantal.estimation.coordinates import parameters_of
from quantal.estimation.problem import Options, arrange, pose, settings_for
from quantal.parameters import checked


def column_as_read(options: Namespace, name: str) -> str:
    """What a column is called once it is read."""
    ours = {text.column_key(theirs): name for name, theirs in options.columns}
    return ours.get(text.column_key(name), text.column_key(name))


def _types(options: Namespace, default: int = 2) -> int:
    return default if options.types is None else options.types


# The population of each model that has one, and the behaviour of each that is no plain equilibrium.
_POPULATIONS: dict[str, Callable] = {
    "single": lambda _: None,
    "types": lambda options: q.Types.free(_types(options)),
    "grid": lambda options: q.Types.grid(_types(options, 12)),
    "uniform": lambda _: q.Uniform(),
    "gamma": lambda _: q.Gamma(),
    "lognormal": lambda _: q.LogNormal(),
}
_BELIEFS: dict[str, Callable] = {"subjective": q.Subjective, "truncated": q.Truncated}
_LEVELS: dict[str, Callable] = {"level-k": q.LevelK, "hierarchy": q.CognitiveHierarchy}


_TASTES: dict[str | None, Callable] = {
    None: lambda _: 0.0,
    "normal": lambda _: q.Normal(),
    "uniform": lambda _: q.Uniform(),
    "types": lambda _: q.Types.free(2),
    "by-type": lambda options: q.ByType.free(_types(options)),
}


def _utility(options: Namespace) -> Any:
    taste = _TASTES[options.tastes](options)
    risks = {"risk": q.RiskAversion, "absolute-risk": q.AbsoluteRiskAversion}
    if options.utility in risks:
        return risks[options.utility](taste, normalised=options.normalised)
    if options.normalised or (options.tastes and not options.utility):
        raise ValueError("--tastes needs --utility, and --normalised one of risk")
    return {"altruism": q.Altruism(taste), "inequity": q.InequityAversion(taste, taste)}.get(
        options.utility
    )


def make_model(options: Namespace, data: list[q.Observations]) -> q.Model:
    kind = options.model or ("single" if options.types is None else "types")
    if options.types is not None and kind not in ("types", "grid", *_BELIEFS):
        raise ValueError(f"--types does not apply to --model {kind}")
    if kind in _LEVELS:
        if options.per_role or options.response != "logit":
            raise ValueError(f"--model {kind} is logit, and the same for every role")
        behaviour = _LEVELS[kind]()
    elif kind in _BELIEFS:
        if options.per_role:
            raise ValueError(f"--model {kind} is the same for every role")
        behaviour = _BELIEFS[kind](response_named(options.response, _POPULATIONS["types"](options)))
    else:
        behaviour = response_named(options.response, _POPULATIONS[kind](options))
    if options.per_role:
        behaviour = (behaviour,) * max(len(each.game.sizes) for each in data)
    utility = _utility(options)
    if options.params:
        if utility is not None:
            raise ValueError("--params and --utility cannot be combined")
        utility = q.GameParams(**{name: _first_value(name, data) for name in options.params})
    parts = [effect.partition("=") for effect in options.effects]
    effects = [column_as_read(options, name) + equals + level for name, equals, level in parts]
    return q.Model(behaviour, utility=utility, effects=effects, empirical=options.empirical)


def _first_value(name: str, data: list[q.Observations]) -> Any:
    params = [getattr(each.game, "params", None) or {} for each in data]
    if not all(name in each for each in params):
        shared = set.intersection(*map(set, params))
        raise ValueError(f"--params {name}: the games share {', '.join(sorted(shared)) or 'none'}")
    return params[0][name]


def with_values(model: q.Model, values: dict[str, str], data: list[q.Observations]) -> q.Model:
    """The model with these parameters set, and starting values for the others."""
    bare, sample, _ = arrange(model, data, Options((), None, False))
    model = pose(bare, sample, (), settings_for(model)).coordinates.model
    leaves, structure = jax.tree.flatten(model)
    parameters = parameters_of(model, list(values))
    settable = [name for each in parameters for name in (each.name, *each.names)]
    if unset := [name for name in values if name not in settable]:
        known = ", ".join(each.name for each in parameters)
        raise ValueError(f"cannot fix {unset[0]}: the parameters are {known}")
    for each in parameters:
        given = [values.get(name, values.get(each.name)) for name in each.names]
        array, held = np.array(each.value).ravel(), np.not_equal(given, None)
        array[held] = [float(value) for value in given if value is not None]
        if each.domain.kind == "weights" and held.any():
            array[~held] = (1 - array[held].sum()) / max((~held).sum(), 1)
        leaves[each.leaf] = checked(array.reshape(each.value.shape), each.name, each.domain)
    return jax.tree.unflatten(structure, leaves)
