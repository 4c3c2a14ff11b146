"""The numbers inside games and responses: their ranges, their names and their checks."""

import copy
import dataclasses
import functools
import math
from collections.abc import Iterator
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, PyTree

from quantal.arrays import xp
from quantal.jax_internals import is_tracing
from quantal.text import briefly

Kind = Literal[
    "plain", "lam", "log_lam", "per_payoff", "effect", "weights", "constant", "unchecked"
]
USUAL_LAM = 3
"""The λ × payoff range of play that is halfway between uniform and best responses."""


class Domain(NamedTuple):
    """The values that a parameter may take, and how `fit` should treat it."""

    lower: float = -math.inf
    upper: float = math.inf
    kind: Kind = "plain"
    strict: bool = False

    def holds(self, value: Any) -> Any:
        """Works on NumPy and JAX arrays alike. Weights run along the last axis."""
        above = value > self.lower if self.strict else value >= self.lower
        below = value < self.upper if self.strict else value <= self.upper
        inside = (above & below & (abs(value) < math.inf)).all()
        return inside & (value.sum(-1) > 0).all() if self.kind == "weights" else inside

    def usual_start(self, lam_unit: Any) -> Any:
        if self.kind in ("lam", "log_lam"):
            lam = USUAL_LAM * lam_unit
            return lam if self.kind == "lam" else xp.log(lam)
        middle = (self.lower + self.upper) / 2
        return middle if math.isfinite(middle) else min(max(0.0, self.lower + 1), self.upper - 1)

    def describe(self) -> str:
        if self.kind == "weights":
            return "finite, at least 0 and not all 0"
        words = ("above", "below") if self.strict else ("at least", "at most")
        limits = zip(words, (self.lower, self.upper), strict=True)
        return " and ".join(["finite", *(f"{w} {x:g}" for w, x in limits if math.isfinite(x))])


REAL = Domain()
NONNEGATIVE = Domain(0.0)
POSITIVE = Domain(0.0, strict=True)
LAM = Domain(0.0, kind="lam")
WEIGHTS = Domain(0.0, kind="weights")


class Valued(eqx.Module):
    """A module whose `repr` shows its numbers, and not only their shapes."""

    def __repr__(self) -> str:
        return eqx.tree_pformat(self, short_arrays=False)

    def starting_value(self, name: str, lam_unit: Any) -> Any:
        """For a field left to `fit`, or `None` for the usual. `lam_unit` is 1 / payoff range."""

    def domain_of(self, declared: Domain) -> Domain:
        return declared

    def get_entry_domain(self, key: str, declared: Domain) -> Domain:
        # The range of one entry of a field that is a dict.
        return declared


def replaced[M: eqx.Module](module: M, **fields: Any) -> M:
    """A copy with these fields, which skips the checks of `__init__`."""
    module = copy.copy(module)
    for name, value in fields.items():
        object.__setattr__(module, name, value)
    return module


def field(domain: Domain, **options: Any) -> Any:
    return eqx.field(metadata={"domain": domain}, **options)


def parameter(lower: float = -math.inf, upper: float = math.inf, **options: Any) -> Any:
    """Declare a field of your own Equinox module that must stay within `[lower, upper]`.

    `solve` checks the range and `fit` keeps to it. In a utility it may be a distribution. Other
    options go to `equinox.field`.
    """
    domain = Domain(lower, upper)

    def converted(value: Any) -> Any:
        if hasattr(value, "within"):
            return value.within(domain, "the parameter")
        return float(value) if isinstance(value, int) else value

    return field(domain, **{"converter": converted} | options)


def checked(value: ArrayLike | list, name: str, domain: Domain = REAL) -> Array:
    """`value` as a floating-point array. A concrete value outside `domain` is an error."""
    if isinstance(value, float | int) or not any_traced(value):
        try:
            concrete = np.asarray(value)
        except ValueError:
            raise ValueError(f"{name} must be a rectangular array, but its rows differ") from None
        if concrete.dtype == object and all(isinstance(x, Real | Decimal) for x in concrete.flat):
            concrete = concrete.astype(float)
        if concrete.dtype.kind not in "fiub":
            raise TypeError(f"{name} must hold real numbers, not {briefly(value)}")
        if not domain.holds(concrete):
            shown = np.array2string(concrete, threshold=12)
            raise ValueError(f"{name} must be {domain.describe()}, but is {shown}")
        if not isinstance(value, jax.Array):
            # A Python number stays weakly typed, so that it does not promote float32.
            value = float(concrete) if type(value) in (int, float) else concrete
            if concrete.dtype not in (np.float32, np.float64) and type(value) is not float:
                value = concrete.astype(float)
            if not is_tracing():
                # Unlike `jnp.asarray`, this compiles nothing.
                return jax.device_put(value, may_alias=False)
    array = value if isinstance(value, jax.Array) else jnp.asarray(value)
    return array if array.dtype in (np.float32, np.float64) else array.astype(float)


def optional(value: Any, name: str, domain: Domain) -> Any:
    """`checked`, or `None` for a parameter that is left to `fit`."""
    return None if value is None else checked(value, name, domain)


def any_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_number(leaf: Any) -> bool:
    return isinstance(leaf, float) or eqx.is_inexact_array(leaf)


class Leaf(NamedTuple):
    path: str
    value: Any
    domain: Domain
    owner: Any
    """The module whose field it is, or is in."""


def _own(module: Any, declared: Domain) -> Domain:
    # Through the class, as Equinox builds a module for each bound method, which is slow.
    return type(module).domain_of(module, declared) if isinstance(module, Valued) else declared


def named_leaves(tree: PyTree) -> Iterator[Leaf]:
    """Every leaf, in flattening order."""
    for path, leaf in jax.tree.leaves_with_path(tree):
        node, domain, owner = tree, REAL, None
        for key in path:
            if isinstance(key, jax.tree_util.GetAttrKey):
                declared = getattr(node, "__dataclass_fields__", {}).get(key.name)
                domain = _own(node, declared.metadata.get("domain", REAL) if declared else REAL)
                owner, node = node, getattr(node, key.name)
            elif isinstance(key, jax.tree_util.DictKey):
                node = node[key.key]
                if isinstance(owner, Valued):
                    domain = type(owner).get_entry_domain(owner, key.key, domain)
            elif isinstance(key, jax.tree_util.SequenceKey):
                node = node[key.idx]
        yield Leaf(jax.tree_util.keystr(path, simple=True, separator="."), leaf, domain, owner)


def all_valid(tree: PyTree) -> Bool[Array, ""]:
    """Whether every number lies in its domain, as a value that can be traced."""
    checks = [
        domain.holds(xp.asarray(leaf))
        for _, leaf, domain, _ in named_leaves(tree)
        if is_number(leaf) and domain.kind != "unchecked"
    ]
    checks += [
        module.is_consistent().all() for module in modules(tree) if hasattr(module, "is_consistent")
    ]
    return functools.reduce(xp.logical_and, checks, xp.array(True))


def modules(tree: PyTree) -> Iterator[eqx.Module]:
    """Every Equinox module in `tree`, outermost first."""
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, eqx.Module)):
        if isinstance(node, eqx.Module):
            yield node
            for declared in dataclasses.fields(node):
                if not declared.metadata.get("static"):
                    yield from modules(getattr(node, declared.name))


def cast(tree: PyTree, dtype: Any) -> PyTree:
    """With every float in one precision; in NumPy, unless under a transformation."""
    return jax.tree.map(lambda a: xp.asarray(a, dtype) if is_number(a) else a, tree)


def precision(games: PyTree, fallback: PyTree) -> Any:
    """The games' precision, or the fallback's if they hold no floats."""
    numbers = [[*filter(is_number, jax.tree.leaves(tree))] for tree in (games, fallback)]
    return jnp.result_type(float, *(numbers[0] or numbers[1]))


def filled(tree: PyTree, lam_unit: Any) -> PyTree:
    """`tree` with a starting value for each parameter that is `None`."""
    if isinstance(tree, tuple):
        return tuple(filled(each, lam_unit) for each in tree)
    if not isinstance(tree, eqx.Module):
        return tree
    for declared in dataclasses.fields(tree):
        value, domain = getattr(tree, declared.name), declared.metadata.get("domain")
        if value is None and domain and domain.kind != "constant":
            own = tree.starting_value(declared.name, lam_unit) if isinstance(tree, Valued) else None
            domain = _own(tree, domain)
            value = cast(domain.usual_start(lam_unit) if own is None else own, lam_unit.dtype)
        if not declared.metadata.get("static"):
            tree = replaced(tree, **{declared.name: filled(value, lam_unit)})
    return tree


def refuse_missing(tree: PyTree) -> None:
    for module in modules(tree):
        for declared in dataclasses.fields(module):
            domain = declared.metadata.get("domain")
            if domain and domain.kind != "constant" and getattr(module, declared.name) is None:
                raise ValueError(f"{declared.name} has no value: give one, or estimate it with fit")
