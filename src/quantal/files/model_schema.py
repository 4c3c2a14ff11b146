"""The names under which a saved fit stores each of quantal's classes and its fields.

These names are part of the file format, and stay the same when a class or a field is renamed.
"""

from collections.abc import Mapping
from typing import NamedTuple

import quantal
from quantal import noise


class StoredType(NamedTuple):
    cls: type
    field_names: Mapping[str, str]
    """The field of `cls` that each stored key holds."""


def _declare(cls: type, *keys: str, **renamed_fields: str) -> StoredType:
    """Each of `keys` holds the field of that name; `renamed_fields` maps other keys to fields."""
    return StoredType(cls, frozendict({key: key for key in keys} | renamed_fields))


# The fields of every game whose payoffs come from a formula.
_FORMULA_KEYS = ("labels", "table", "formula", "params", "factor", "nonnegative_params")

STORED_TYPES = frozendict({
    "noise.Gumbel": _declare(noise.Gumbel),
    "noise.Normal": _declare(noise.Normal),
    "noise.Logistic": _declare(noise.Logistic),
    "noise.Laplace": _declare(noise.Laplace),
    "noise.Cauchy": _declare(noise.Cauchy),
    "noise.Custom": _declare(noise.Custom, log_pdf="log_pdf_fn", log_cdf="log_cdf_fn"),
    # Distributions.
    "Types": _declare(quantal.Types, "support", "values", "weights", "num_types", grid="on_grid"),
    "Uniform": _declare(quantal.Uniform, "support", "low", "high"),
    "Gamma": _declare(quantal.Gamma, "support", "shape", "scale"),
    "LogNormal": _declare(quantal.LogNormal, "support", "mu", "sigma"),
    "Normal": _declare(quantal.Normal, "support", "mu", "sigma"),
    "ByType": _declare(quantal.ByType, "support", "values", "num_types"),
    # Responses and behaviours.
    "Logit": _declare(quantal.Logit, "lam"),
    "Probit": _declare(quantal.Probit, "lam", "correlation"),
    "RandomUtility": _declare(quantal.RandomUtility, "lam", noise="draws"),
    "LevelK": _declare(quantal.LevelK, "lam", "top_level", "weights"),
    "CognitiveHierarchy": _declare(quantal.CognitiveHierarchy, "lam", "top_level", "tau"),
    "Subjective": _declare(quantal.Subjective, "response"),
    "Truncated": _declare(quantal.Truncated, "response"),
    "Model": _declare(quantal.Model, "response", "utility", "effects", "empirical", "origins"),
    # Utilities.
    "RiskAversion": _declare(quantal.RiskAversion, "r", "normalised"),
    "AbsoluteRiskAversion": _declare(quantal.AbsoluteRiskAversion, "a", "normalised"),
    "InequityAversion": _declare(quantal.InequityAversion, "envy", "guilt"),
    "Altruism": _declare(quantal.Altruism, "altruism"),
    "GameParams": _declare(quantal.GameParams, "params"),
    # Games, which a user's class may hold.
    "DiscreteChoice": _declare(quantal.DiscreteChoice, "labels", "payoffs"),
    "SymmetricGame": _declare(quantal.SymmetricGame, "labels", "payoffs"),
    "NormalFormGame": _declare(quantal.NormalFormGame, "labels", "payoffs"),
    "BayesianGame": _declare(quantal.BayesianGame, "labels", "payoffs", "prior"),
    "PopulationGame": _declare(
        quantal.PopulationGame, "labels", "payoff_fn", "num_strategies", "params", "factor"
    ),
    "NPlayerGame": _declare(quantal.NPlayerGame, *_FORMULA_KEYS, "num_players", "num_strategies"),
    "GroupGame": _declare(quantal.GroupGame, *_FORMULA_KEYS, "actions", "num_players", "summary"),
    "TreeGame": _declare(quantal.TreeGame, *_FORMULA_KEYS, "paths"),
    "Auction": _declare(
        quantal.Auction, *_FORMULA_KEYS, "values", "bids", "prior", "num_bidders", "rule", "legal"
    ),
})  # fmt: skip
