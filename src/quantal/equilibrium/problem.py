"""From what the user passed to a system that the tracer can follow."""

from collections.abc import Sequence
from types import FunctionType
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree

from quantal import lanes
from quantal.agents.responses import LamResponse, Response, log_response
from quantal.compiling import close, freeze, thaw
from quantal.equilibrium.equations import footprint
from quantal.equilibrium.system import System, make_system
from quantal.equilibrium.tracer import Anchor, uniform_play
from quantal.games.game import Game
from quantal.parameters import (
    all_valid,
    any_traced,
    cast,
    checked,
    is_number,
    named_leaves,
    precision,
)
from quantal.status import MESSAGES, first_that_applies
from quantal.text import briefly
from quantal.user_code import FunctionSnapshot

# As a power of eps: loose enough for a response that integrates numerically.
_LAWFUL_DIGITS = 0.35


def one_per_population(game: Game, response: Any) -> tuple[Response, ...]:
    if not isinstance(game, Game):
        raise TypeError(f"game must be a game such as SymmetricGame(payoffs), not {briefly(game)}")
    sizes = game.sizes
    if sum(sizes) > game.most_actions:
        raise ValueError(
            f"game has {sum(sizes):,} strategies in all; the limit is {game.most_actions:,}"
        )
    if not any(sizes):
        raise ValueError("nobody moves in this game")
    count = len(sizes)
    responses = tuple(response) if isinstance(response, tuple | list) else (response,) * count
    if len(responses) != count:
        raise ValueError(f"response lists {len(responses)} responses for {count} populations")
    for each in responses:
        if not callable(each) or isinstance(each, type):
            raise TypeError(f"response must be a response such as Logit(2.0), not {briefly(each)}")
    return responses


def refuse_invalid(responses: Sequence[Response], game: Game) -> None:
    """Raise for a user's response that breaks the rules, as the built-in ones do when made."""
    for response, sizes in zip(responses, game.points, strict=True):
        if isinstance(response, LamResponse) or any_traced(response) or not sizes:
            continue
        if any(leaf is None for leaf in jax.tree.leaves(response, is_leaf=lambda a: a is None)):
            continue
        size = max(sizes)
        for name, leaf, domain, _ in named_leaves(response):
            if is_number(leaf):
                checked(leaf, name, domain)
        passed = eqx.filter_jit(_uses_differences_alone)(response, jnp.full(size, 1 / size), 1)
        if not any_traced(passed) and not passed:
            raise ValueError(MESSAGES["bad_response"])


def _uses_differences_alone(response: Response, uniform: Array, spread: Any) -> Bool[Array, ""]:
    payoffs = spread * jnp.linspace(0.25, 1, len(uniform), dtype=uniform.dtype)
    probs = response(payoffs)
    if jnp.shape(probs) != uniform.shape:
        raise ValueError(f"response must return shape {uniform.shape}, not {jnp.shape(probs)}")
    errors = [
        response(payoffs + spread) - probs,
        response(0 * payoffs) - uniform,
        (probs - uniform).sum(keepdims=True),
    ]
    return abs(jnp.concatenate(errors)).max() <= jnp.finfo(uniform.dtype).eps ** _LAWFUL_DIGITS


def standardise(game: Game, responses: tuple[Response, ...]) -> tuple[Game, tuple[Response, ...]]:
    """Check shapes, settle on one precision, and leave nothing but arrays as leaves."""
    game.check_shapes()
    dtype = precision(game, responses)
    # Points that share a function must share its sealed form too, to be evaluated together.
    keys = list(zip(map(id, responses), map(frozenset, game.points), strict=True))
    distinct = dict(zip(keys, responses, strict=True))
    sealed = {key: _sealed(cast(r, dtype), key[1], dtype) for key, r in distinct.items()}
    return cast(game, dtype).standard_form(tuple(sealed[key] for key in keys))


class _FrozenResponse(eqx.Module):
    frozen: PyTree

    def __call__(self, payoffs: Array) -> Array:
        return thaw(self.frozen)(payoffs)

    def log_probs(self, payoffs: Array) -> Array:
        return log_response(thaw(self.frozen), payoffs)


class _ClosedResponse(eqx.Module):
    by_size: dict[int, Response]

    def __call__(self, payoffs: Array) -> Array:
        return self.by_size[len(payoffs)](payoffs)


def _sealed(response: Response, sizes: frozenset[int], dtype: Any) -> Response:
    response = thaw(response)
    if isinstance(response, FunctionType | FunctionSnapshot):
        return _ClosedResponse({size: close(response, jnp.zeros(size, dtype)) for size in sizes})
    frozen = freeze(response)
    return response if frozen is response else _FrozenResponse(frozen)


class Start(NamedTuple):
    """A system, the start of its principal branch, and a status for the inputs."""

    system: System
    anchor: Anchor
    code: Int[Array, ""]


def begin(game: Game, responses: tuple[Response, ...]) -> Start:
    scales, anchor, code = lanes.blockwise(
        _begin, game, responses, footprint=footprint(game, responses)
    )
    # The game stays outside the block, or one that the lanes share would be copied to each.
    return Start(System(game, responses, *scales), anchor, code)


def _begin(game: Game, responses: tuple[Response, ...]) -> tuple:
    system = make_system(game, responses)
    anchor = uniform_play(system)
    valid = all_valid((game, responses)) & jnp.isfinite(anchor.log_determinant + system.unit)
    lawful = jnp.array(True)
    for response, uniform, slope in zip(responses, game.uniform_play(), system.slopes, strict=True):
        if not getattr(response, "is_built_in", False):
            lawful &= _uses_differences_alone(response, uniform, 1 / slope)
    return system[2:], anchor, first_that_applies((~valid, "bad_input"), (~lawful, "bad_response"))
