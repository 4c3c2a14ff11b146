"""Games whose payoffs are any smooth function of how one population plays."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from quantal.compiling import close, freeze, thaw
from quantal.games.formula import checked_params, merged_params
from quantal.games.game import Game, Profile
from quantal.games.labels import one_population
from quantal.parameters import REAL, Domain, replaced
from quantal.user_code import snapshot_function


class PopulationGame(Game):
    """One population whose payoffs are any smooth function, `payoff_fn(probs, params)`.

    The game keeps the values that the function's globals and closure have when it is built. Put
    the numbers that vary in `params`: other captured values mean a new compilation.
    """

    payoff_fn: Callable[[Array, Any], Array] = eqx.field(static=True)
    num_strategies: int = eqx.field(static=True)
    params: PyTree
    factor: Any
    """What `scaled` has multiplied the payoffs by, if anything."""

    def __init__(
        self,
        payoff_fn: Callable[[Array, Any], Array],
        num_strategies: int,
        params: PyTree = None,
        *,
        strategies: Sequence | None = None,
        title: str = "",
    ):
        if not callable(payoff_fn):
            raise TypeError(f"payoff_fn must be a function of (probs, params), not {payoff_fn!r}")
        self.payoff_fn = snapshot_function(payoff_fn)
        self.factor = None
        self.num_strategies = operator.index(num_strategies)
        if self.num_strategies < 1:
            raise ValueError(f"num_strategies must be at least 1, but is {num_strategies}")
        self.params = checked_params(params)
        self.labels = one_population(self.num_strategies, strategies, title)

    @property
    def sizes(self) -> tuple[int]:
        return (self.num_strategies,)

    def expected_payoffs(self, probs: Profile) -> Profile:
        payoffs = jnp.asarray(self.payoff_fn(probs[0], thaw(self.params)), probs[0].dtype)
        if payoffs.shape != self.sizes:
            raise ValueError(f"payoff_fn must return shape {self.sizes}, not {payoffs.shape}")
        return (payoffs if self.factor is None else self.factor * payoffs,)

    def scaled(self, factor: Array) -> PopulationGame:
        return replaced(self, factor=factor if self.factor is None else self.factor * factor)

    def with_params(self, params: Mapping[str, Any]) -> Game:
        return merged_params(self, params)

    def get_param_domains(self) -> dict[str, Domain]:
        return dict.fromkeys(self.params if isinstance(self.params, dict) else (), REAL)

    def tabulated(self, dtype: Any) -> Game:
        if self.payoff_fn is _closed:
            return self
        game, probs = freeze(self), (jnp.zeros(self.sizes, dtype),)
        closed = close(lambda probs, game: game.expected_payoffs(probs)[0], probs, game)
        # The last leaf carries the precision, for a game that has no numbers of its own.
        return replaced(self, payoff_fn=_closed, params=(closed, game, probs[0][0]), factor=None)


def _closed(probs: Array, params: tuple) -> Array:
    return params[0]((probs,), freeze(params[1]))
