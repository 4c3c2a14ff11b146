"""A model's parameters by the names that users see, and its free ones as one vector."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from quantal.agents.charts import Chart, Coordinate, Vector, array_chart
from quantal.agents.distributions import Distribution
from quantal.arrays import xp
from quantal.behaviour.model import Model, behaviour_of, log_factor
from quantal.parameters import LAM, NONNEGATIVE, REAL, Domain, any_traced, is_number, named_leaves


class Parameter(NamedTuple):
    """One array of a model. `names` and `held` have an entry for each of its numbers."""

    leaf: int
    path: str
    name: str
    value: Array
    domain: Domain
    owner: Any
    names: list[str]
    held: list[bool]

    @property
    def is_lam(self) -> bool:
        return self.domain.kind in ("lam", "log_lam")

    @property
    def pins_the_scale(self) -> bool:
        """Whether the user holds a λ at a value that rescaling would change."""
        if not self.is_lam or not any(self.held) or _is_constant(self.owner, self.path):
            return False
        if self.domain.kind == "log_lam" or any_traced(self.value):
            return True
        return bool(np.ravel(self.value)[self.held].any())


def _is_constant(owner: Any, path: str) -> bool:
    return isinstance(owner, Distribution) and owner.holds(path.rpartition(".")[2])


def _short_name(path: str) -> str:
    """`response.1.lam.shape` is shown as `role2.lam.shape`, and `response.lam` as `lam`."""
    if not path.startswith("response."):
        return re.sub(r"^utility(\.params\.|\.|$)", "", path)
    path = re.sub(r"^(response\.)+", "", path)
    return re.sub(r"^\d+(?=\.)", lambda role: f"role{int(role[0]) + 1}", path)


def parameters_of(model: Model, fixed: Sequence[str] = ()) -> list[Parameter]:
    def is_named(name: str, by: str) -> bool:
        return name == by or name.startswith((f"{by}.", f"{by}["))

    parameters = []
    for leaf, (path, value, domain, owner) in enumerate(named_leaves(model)):
        if is_number(value):
            name = _short_name(path)
            names = [f"{name}[{i}]" for i in range(np.size(value))] if np.ndim(value) else [name]
            constant = domain.kind == "constant" or _is_constant(owner, path)
            held = [constant or any(is_named(each, by) for by in fixed) for each in names]
            domain = LAM if path.endswith(".lam") and domain in (REAL, NONNEGATIVE) else domain
            parameters.append(Parameter(leaf, path, name, value, domain, owner, names, held))
    known = [name for each in parameters for name in each.names]
    if unknown := [by for by in fixed if not any(is_named(name, by) for name in known)]:
        raise ValueError(f"cannot fix {', '.join(unknown)}: the parameters are {', '.join(known)}")
    return parameters


def _by_module(parameters: list[Parameter]) -> list[list[Parameter]]:
    groups = itertools.groupby(parameters, lambda each: each.path.rpartition(".")[0])
    return [list(siblings) for _, siblings in groups]


def _has_mean(owner: Any) -> bool:
    return isinstance(owner, Distribution) and owner.has_mean


def named_tastes(model: Model) -> list[tuple[str, Distribution]]:
    firsts = [siblings[0] for siblings in _by_module(parameters_of(model))]
    tastes = [each for each in firsts if each.path.startswith("utility.")]
    return [
        (p.name.rpartition(".")[0], p.owner) for p in tastes if isinstance(p.owner, Distribution)
    ]


def reported(model: Model) -> Float[Array, " names"]:
    """The parameters, with each distribution's mean after its own."""
    values = []
    for siblings in _by_module(parameters_of(model)):
        values += [each.value.ravel() for each in siblings]
        if _has_mean(owner := siblings[0].owner):
            values.append(owner.mean[None])
    return xp.concatenate(values)


def with_values(model: Model, names: Sequence[str], values: Float[Array, " names"]) -> Model:
    """A tree shaped like `model`, from numbers in the order of `names`."""
    leaves, structure = jax.tree.flatten(model)
    for each in parameters_of(model):
        start = names.index(each.names[0])
        leaves[each.leaf] = values[start : start + len(each.names)].reshape(np.shape(each.value))
    return jax.tree.unflatten(structure, leaves)


class Rows(NamedTuple):
    """An entry for each number that is `reported`."""

    names: tuple[str, ...]
    domains: tuple[Domain, ...]
    held: np.ndarray


_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Coordinates:
    """Those of a `model` with every value given, less the parameters named in `fixed`.

    A λ's coordinate is its value at the centre of the covariates, wherever their 0 may be.
    """

    model: Model
    lam_unit: Float[Array, ""]
    centres: Float[Array, " effects"]
    effect_units: Float[Array, " effects"]
    fixed: tuple[str, ...] = dataclasses.field(metadata=_STATIC)
    given: Any = None
    axes: tuple[Coordinate, ...] = dataclasses.field(default=(), metadata=_STATIC)
    num_parameters: int = dataclasses.field(default=0, metadata=_STATIC)

    @staticmethod
    def of(model: Model, fixed: tuple[str, ...], lam_unit: Array, covariates: Array) -> Coordinates:
        has_free_lam = any(
            each.is_lam and not all(each.held) for each in parameters_of(model, fixed)
        )
        centred = np.array(
            [has_free_lam and "=" not in name for name in sorted(model.effects)], bool
        )
        centres = xp.where(centred, (covariates.min(0) + covariates.max(0)) / 2, 0)
        reach = abs(covariates - centres[None]).max(0)
        frame = Coordinates(model, lam_unit, centres, 1 / xp.where(reach > 0, reach, 1), fixed)
        if not (charts := [chart for _, chart, _ in frame._pieces()]):
            raise ValueError("the model has no free parameter to estimate")
        axes = tuple(each for chart in charts for each in chart.coordinates)
        lower, upper = np.array([(each.lower, each.upper) for each in axes], lam_unit.dtype).T
        given = xp.clip(xp.concatenate([chart.given for chart in charts]), lower, upper)
        count = len(axes) - sum(chart.weights is not None for chart in charts)
        return dataclasses.replace(frame, given=given, axes=axes, num_parameters=count)

    @functools.cached_property
    def rows(self) -> Rows:
        rows: list[tuple[str, Domain, bool]] = []
        for siblings in _by_module(parameters_of(self.model, self.fixed)):
            for each in siblings:
                is_share = each.domain.kind == "weights"
                domain = each.domain._replace(upper=1.0) if is_share else each.domain
                rows += zip(each.names, itertools.repeat(domain), each.held, strict=False)
            if _has_mean(owner := siblings[0].owner):
                all_held = all(all(each.held) for each in siblings)
                rows.append((f"{siblings[0].name.rpartition('.')[0]}.mean", owner.range, all_held))
        names, domains, held = zip(*rows, strict=True)
        if len(set(names)) < len(names):
            raise ValueError(f"two parameters share a name, among {', '.join(names)}")
        return Rows(names, domains, np.array(held))

    def column(self, name: str) -> np.ndarray:
        """One field of every coordinate, such as `lower` or `is_lam`."""
        values = np.array([getattr(each, name) for each in self.axes])
        return values.astype(self.given.dtype) if values.dtype.kind == "f" else values

    def at_limits(self, theta: Vector) -> tuple[Array, Array]:
        """Which coordinates lie at a lower, and at an upper, limit that only the search has."""
        ends = [np.broadcast_to(self.column(end), theta.shape) for end in ("lower", "upper")]
        is_limit = np.broadcast_to(self.column("limits"), (*theta.shape, 2))
        return is_limit[..., 0] & (theta <= ends[0]), is_limit[..., 1] & (theta >= ends[1])

    def _pieces(self) -> list[tuple[list[int], Chart, slice]]:
        pieces, start = [], 0
        for leaves, chart in _charts(self, _moved(self.model, self.fixed, self.centres)):
            pieces.append((leaves, chart, slice(start, start := start + len(chart.coordinates))))
        return pieces

    def decode(self, theta: Vector) -> Model:
        values, structure = jax.tree.flatten(self.model)
        for leaves, chart, span in self._pieces():
            for leaf, value in zip(leaves, chart.decode(theta[span]), strict=True):
                values[leaf] = value
        return _moved(jax.tree.unflatten(structure, values), self.fixed, -self.centres)

    def weight_sets(self, theta: Vector) -> np.ndarray:
        """A row for each set of weights, whose sum the model ignores, that marks its members."""
        every = np.arange(len(theta))
        sets = [every[span][c.weights] for _, c, span in self._pieces() if c.weights]
        marks = [np.isin(every, each) for each in sets]
        return np.array(marks, theta.dtype).reshape(len(sets), len(theta))

    def in_order(self, theta: Vector) -> Vector:
        """With freely estimated types sorted by λ, so that each name means one thing throughout."""
        pieces = self._pieces()
        orders = [chart.ordering and chart.ordering(theta[span]) for _, chart, span in pieces]
        if any(chart.follows_types for _, chart, _ in pieces):
            # Joint types are sorted as the first role's λs are, or else not at all.
            if orders[0] is None or len(behaviour_of(self.model).by_role) > 1:
                return theta
            orders = [
                orders[0][: len(chart.coordinates)] if chart.follows_types else order
                for (_, chart, _), order in zip(pieces, orders, strict=True)
            ]
        elif any(not taste.has_mean for _, taste in named_tastes(self.model)):
            return theta
        return xp.concatenate([
            theta[span] if order is None else theta[span][order]
            for (_, _, span), order in zip(pieces, orders, strict=True)
        ])  # fmt: skip


def _charts(coordinates: Coordinates, model: Model) -> list[tuple[list[int], Chart]]:
    """Each chart, with the leaves that it decodes."""
    charts: list[tuple[list[int], Chart]] = []
    extras: list[tuple[list[int], Chart]] = []
    for siblings in _by_module(parameters_of(model, coordinates.fixed)):
        owner, first = siblings[0].owner, re.sub(r"^role\d+\.", "", siblings[0].name)
        if isinstance(owner, Distribution) and not any(any(each.held) for each in siblings):
            chart = owner.chart(coordinates.lam_unit)
            axes = [each._replace(key=f"{first} {each.key}") for each in chart.coordinates]
            (charts if siblings[0].path.startswith("response.") else extras).append(
                ([each.leaf for each in siblings], chart._replace(coordinates=axes))
            )
            continue
        for each in (each for each in siblings if not all(each.held)):
            head, _, rest = each.path.partition(".")
            unit: Any = (
                coordinates.lam_unit if each.is_lam or each.domain.kind == "per_payoff" else 1
            )
            if head == "effects":
                unit = coordinates.effect_units[sorted(model.effects).index(rest)]
            free, key = (
                np.flatnonzero(np.logical_not(each.held)),
                re.sub(r"^role\d+\.", "", each.name),
            )
            chart = array_chart(key, each.value, free, each.domain, unit)
            (charts if head == "response" else extras).append(([each.leaf], chart))
    # Preferences and covariates are freed last, and start from no effect.
    last = 1 + max((each.stage for _, chart in charts for each in chart.coordinates), default=0)
    effects = {each.leaf for each in parameters_of(model) if each.domain.kind == "effect"}
    for leaves, chart in extras:
        axes = [each._replace(stage=last + each.stage) for each in chart.coordinates]
        axes = [each._replace(neutral=0.0) for each in axes] if leaves[0] in effects else axes
        charts.append((leaves, chart._replace(coordinates=axes)))
    return charts


def _moved(model: Model, fixed: Sequence[str], shifts: Float[Array, " effects"]) -> Model:
    """`model` with each free λ as it is where the covariates are larger by `shifts`."""
    if not model.effects:
        return model
    power, (leaves, structure) = log_factor(model, shifts), jax.tree.flatten(model)
    for each in parameters_of(model, fixed):
        if each.is_lam and not all(each.held):
            lam = each.value
            moved = lam + power if each.domain.kind == "log_lam" else lam * xp.exp(power)
            leaves[each.leaf] = xp.where(np.reshape(each.held, lam.shape), lam, moved)
    return jax.tree.unflatten(structure, leaves)
