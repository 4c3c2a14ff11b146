"""Figures. Each function draws on `ax`, or on a new figure, and returns the axes."""

from quantal.plot.curves import branch, path
from quantal.plot.fits import distribution, games, predictions, shares
from quantal.plot.paper import bias, compatible_types, ratios
from quantal.plot.play import actions, tree

__all__ = [
    "actions",
    "bias",
    "branch",
    "compatible_types",
    "distribution",
    "games",
    "path",
    "predictions",
    "ratios",
    "shares",
    "tree",
]
