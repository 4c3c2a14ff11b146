"""Many decision points as one array, so that the tracer's program does not grow with them."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from quantal.agents.responses import LamResponse, Logit, Response, log_response, logit_among
from quantal.games.form import Form
from quantal.games.game import Game, Profile
from quantal.segments import firsts, take

# Logit's odds ignore the other actions, so points of more sizes than this are padded to one,
# unless that would multiply the work by more than the second number.
_FEW_SIZES, _MOST_PADDING = 2, 4


class JoinedGame(Game):
    """A standard form whose profile is one array, with every role's actions side by side."""

    @property
    @abc.abstractmethod
    def roles(self) -> Form: ...

    @property
    def sizes(self) -> tuple[int]:
        return (sum(self.roles.sizes),)

    @property
    def points(self) -> tuple[tuple[int, ...]]:
        return (self.roles.all_points,)

    def payoff_gaps(self, probs: Profile) -> Profile:
        return self.payoff_differences(probs, [self.less_first])

    def less_first(self, table: Array) -> Array:
        return table - take(table, np.repeat(firsts(*self.points), *self.points))

    def from_roles(self, profile: Profile) -> Profile:
        return (jnp.concatenate(profile, -1),)

    def to_roles(self, profile: Profile) -> Profile:
        return self.roles.split(profile[0])


class JoinedResponse(eqx.Module):
    """The responses of all roles, each at all of its decision points."""

    groups: tuple[Response, ...]
    """Each holds the responses of one structure at points of one size, along a leading axis."""
    mean_lam: Any
    points: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    families: tuple[tuple[tuple[int, ...], bool], ...] = eqx.field(static=True)
    """The roles whose responses share a structure, and whether that is logit's."""
    is_built_in: bool = eqx.field(static=True)

    def __init__(self, responses: Sequence[Any], points: tuple[tuple[int, ...], ...]):
        alike: dict[tuple, list[int]] = {}
        for role, response in enumerate(responses):
            leaves, structure = jax.tree.flatten(response)
            alike.setdefault((structure, *map(np.shape, leaves)), []).append(role)
        self.points, self.mean_lam = points, getattr(responses[0], "mean_lam", 1.0)
        self.families = tuple(
            (tuple(roles), type(responses[roles[0]]) is Logit) for roles in alike.values()
        )
        self.is_built_in = all(isinstance(each, LamResponse) for each in responses)

        def stacked(owners: np.ndarray) -> Response:
            roles, places = np.unique(owners, return_inverse=True)
            members = [responses[role] for role in roles]
            return jax.tree.map(lambda *leaves: take(jnp.stack(leaves), places), *members)

        self.groups = tuple(stacked(each[0]) for each in _grouped(points, self.families)[0])

    def apply(self, fn: Callable, payoffs: Array) -> Array:
        """`fn(response, payoffs)` at each point."""

        def among(logit: Any, own: Array, legal: Array) -> Array:
            return fn(logit_among(logit.lam, legal), own)

        tables, back = _grouped(self.points, self.families)
        parts = [
            jax.vmap(fn)(group, take(payoffs, actions))
            if legal.all()
            else jax.vmap(among)(group, take(payoffs, actions), legal)
            for group, (_, actions, legal) in zip(self.groups, tables, strict=True)
        ]
        return take(jnp.concatenate([part.ravel() for part in parts]), back)

    def __call__(self, payoffs: Array) -> Array:
        return self.apply(lambda response, own: response(own), payoffs)

    def log_probs(self, payoffs: Array) -> Array:
        return self.apply(log_response, payoffs)


@functools.lru_cache(256)
def _grouped(points: tuple[tuple[int, ...], ...], families: tuple) -> tuple[list, np.ndarray]:
    """Each group's owners, actions and legal cells, and every action's place among those cells."""
    sizes = Form(points, True).all_points
    owners, starts = np.repeat(np.arange(len(points)), list(map(len, points))), firsts(sizes)
    tables = []
    for roles, is_logit in families:
        own = np.flatnonzero(np.isin(owners, roles))
        lengths = widths = np.take(sizes, own)
        is_cheap = lengths.max(initial=0) * len(own) <= _MOST_PADDING * lengths.sum()
        if is_logit and len(set(lengths)) > _FEW_SIZES and is_cheap:
            widths = np.full_like(lengths, lengths.max())
        for width in np.unique(widths):
            chosen, columns = widths == width, np.arange(width)
            # A filler is paid as the last legal action is, so the best and the range stay put.
            actions = starts[own[chosen], None] + np.minimum(columns, lengths[chosen, None] - 1)
            tables.append((owners[own[chosen]], actions, columns < lengths[chosen, None]))
    cells, legal = (np.concatenate([each[part] for each in tables], None) for part in (1, 2))
    return tables, np.flatnonzero(legal)[np.argsort(cells[legal])]
