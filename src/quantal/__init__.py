"""Quantal response equilibria of populations whose members differ in rationality."""

import os

import jax

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)

from quantal import noise
from quantal.agents.densities import Gamma, LogNormal, Uniform
from quantal.agents.distributions import Types
from quantal.agents.responses import Logit, Probit, RandomUtility
from quantal.agents.tastes import ByType, Normal
from quantal.behaviour.behaviour import Behaviour
from quantal.behaviour.levels import CognitiveHierarchy, LevelK
from quantal.behaviour.model import Model
from quantal.behaviour.solve import solve
from quantal.behaviour.subjective import Subjective
from quantal.behaviour.truncated import Truncated
from quantal.bias.homogeneous import homogeneous_lambda, lambda_bounds, lambda_limits
from quantal.bias.measure import measure_bias
from quantal.bias.populations import compatible_lambda, error_rate_range, misleading_population
from quantal.cache import keep_compiled_code
from quantal.data.design import design
from quantal.data.observations import Observations
from quantal.equilibrium.branch import Branch, trace
from quantal.equilibrium.dynamics import dynamics, growth_rate
from quantal.equilibrium.multiplicity import equilibria, side_branches, trace_through
from quantal.equilibrium.solution import Solution
from quantal.estimation.fit import fit, loglik
from quantal.estimation.result import Fit
from quantal.estimation.simulate import simulate
from quantal.files import datasets
from quantal.files.efg import read_efg, write_efg
from quantal.files.nfg import read_nfg, write_nfg
from quantal.files.read import check, from_gambit, read_experiment, read_game
from quantal.games import library
from quantal.games.auction import Auction
from quantal.games.group import GroupGame
from quantal.games.population import PopulationGame
from quantal.games.preferences import (
    AbsoluteRiskAversion,
    Altruism,
    GameParams,
    InequityAversion,
    RiskAversion,
)
from quantal.games.signals import BayesianGame
from quantal.games.symmetric import as_symmetric
from quantal.games.tables import DiscreteChoice, NormalFormGame, SymmetricGame
from quantal.games.teams import NPlayerGame
from quantal.games.tree import TreeGame
from quantal.games.tree_nodes import Chance, Move
from quantal.inference.bootstrap import bootstrap
from quantal.inference.comparison import compare
from quantal.inference.equality import equality_test
from quantal.inference.homogeneity.procedure import homogeneity_test
from quantal.inference.profile import profile
from quantal.parameters import parameter
from quantal.status import Status
from quantal.version import __version__ as __version__

# These need pandas, pyarrow or matplotlib, so they load on first use.
lazy import quantal.plot as plot  # noqa: F401
lazy from quantal.files.fits import load_fit, save_fit
lazy from quantal.planning.power import power
lazy from quantal.planning.precision import precision
lazy from quantal.planning.tuning import best_games
lazy from quantal.reports.page import write_report
lazy from quantal.reports.table import table
lazy from quantal.studies.audit import audit
lazy from quantal.studies.study import draw_trial, study
lazy from quantal.studies.study_summary import summarise_study
lazy from quantal.sweeps.results import Sweep, open_sweep
lazy from quantal.sweeps.sweep import sweep

__all__ = [
    "AbsoluteRiskAversion",
    "Altruism",
    "Auction",
    "BayesianGame",
    "Behaviour",
    "Branch",
    "ByType",
    "Chance",
    "CognitiveHierarchy",
    "DiscreteChoice",
    "Fit",
    "GameParams",
    "Gamma",
    "GroupGame",
    "InequityAversion",
    "LevelK",
    "LogNormal",
    "Logit",
    "Model",
    "Move",
    "NPlayerGame",
    "Normal",
    "NormalFormGame",
    "Observations",
    "PopulationGame",
    "Probit",
    "RandomUtility",
    "RiskAversion",
    "Solution",
    "Status",
    "Subjective",
    "Sweep",
    "SymmetricGame",
    "TreeGame",
    "Truncated",
    "Types",
    "Uniform",
    "as_symmetric",
    "audit",
    "best_games",
    "bootstrap",
    "check",
    "compare",
    "compatible_lambda",
    "datasets",
    "design",
    "draw_trial",
    "dynamics",
    "equality_test",
    "equilibria",
    "error_rate_range",
    "fit",
    "from_gambit",
    "growth_rate",
    "homogeneity_test",
    "homogeneous_lambda",
    "keep_compiled_code",
    "lambda_bounds",
    "lambda_limits",
    "library",
    "load_fit",
    "loglik",
    "measure_bias",
    "misleading_population",
    "noise",
    "open_sweep",
    "parameter",
    "power",
    "precision",
    "profile",
    "read_efg",
    "read_experiment",
    "read_game",
    "read_nfg",
    "save_fit",
    "side_branches",
    "simulate",
    "solve",
    "study",
    "summarise_study",
    "sweep",
    "table",
    "trace",
    "trace_through",
    "write_efg",
    "write_nfg",
    "write_report",
]
