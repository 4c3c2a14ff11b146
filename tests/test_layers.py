"""Each layer imports only from itself and those above it."""

import re
from pathlib import Path

import quantal

LAYERS = [
    "alignment arrays cache compiling jax_internals label_resolution parameters quadrature "
    "segments status storage text user_code version",
    "lanes",
    "noise agents",
    "games",
    "equilibrium",
    "behaviour",
    "data",
    "estimation",
    "inference",
    "bias planning sweeps",
    "studies",
    "plot files",
    "reports",
]


def test_imports_follow_the_layers():
    depth = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
    root = Path(quantal.__file__).parent
    for file in root.rglob("[!_]*.py"):
        own = file.relative_to(root).parts[0].removesuffix(".py")
        for module, names in re.findall(
            r"from quantal(?:\.(\w+)\S*)? import (.*)", file.read_text()
        ):
            for used in [module] if module else names.split(", "):
                assert depth[used] <= depth[own], f"{file.name} imports {used}"
