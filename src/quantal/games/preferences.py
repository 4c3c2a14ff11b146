"""Preferences: modules that turn a game in money into the game that people act on.

Any of their parameters may be a distribution, so that people differ in it.
"""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from quantal.agents.tastes import taste, tastes_of
from quantal.games.formula import validate_param_names
from quantal.games.game import Game
from quantal.games.wrapped import felt
from quantal.parameters import REAL, Domain, Valued, field, replaced
from quantal.quadrature import exp_remainder

# At r = 1 the formula divides by 0.
_RISK = Domain(upper=0.999)
_PER_PAYOFF = Domain(kind="per_payoff")
# Past this, an outcome outweighs all the others anyway, and must not overflow.
_LARGEST_EXPONENT = 60


class Preference(Valued):
    def __call__(self, game: Game) -> Game:
        return felt(self, game) if tastes_of(self) else self._applied(game)

    @abc.abstractmethod
    def _applied(self, game: Game) -> Game: ...


def _extremes(game: Game) -> tuple[Array, Array]:
    payoffs = jnp.concatenate([table.ravel() for table in game.payoff_tables()])
    return payoffs.min(), payoffs.max()


def _bent(game: Game, worth: Callable[[Array], Array], normalised: bool) -> Game:
    if not normalised:
        return game.map_payoffs(worth)
    low, high = _extremes(game)
    rise = worth(high) - worth(low)
    slope = (high - low) / jnp.where(rise > 0, rise, 1)
    return game.map_payoffs(lambda x: low + slope * (worth(x) - worth(low)))


class RiskAversion(Preference):
    """Constant relative risk aversion `r`: a payoff x is worth `sign(x) |x|^(1 − r) / (1 − r)`.

    If `normalised`, that is rescaled so that each game's lowest and highest payoffs keep their
    worth. Then r does not change how sharply people respond, whatever the unit of money.
    """

    r: Any = field(_RISK)
    normalised: bool = eqx.field(static=True, default=False)

    def __init__(self, r: Any = 0.0, *, normalised: bool = False):
        self.r, self.normalised = taste(r, "r", _RISK), normalised

    def _applied(self, game: Game) -> Game:
        # In units of the largest payoff, no r overflows.
        largest = jnp.maximum(*map(abs, _extremes(game))) if self.normalised else 1

        def worth(x: Array) -> Array:
            size = jnp.where(x == 0, 1, abs(x) / jnp.where(largest > 0, largest, 1))
            return jnp.sign(x) * size ** (1 - self.r) / (1 - self.r)

        return _bent(game, worth, self.normalised)


class AbsoluteRiskAversion(Preference):
    """Constant absolute risk aversion `a`: x is worth `(1 − exp(−a x)) / a`, or is `normalised`."""

    a: Any = field(_PER_PAYOFF)
    normalised: bool = eqx.field(static=True, default=False)

    def __init__(self, a: Any = 0.0, *, normalised: bool = False):
        self.a, self.normalised = taste(a, "a", _PER_PAYOFF), normalised

    def _applied(self, game: Game) -> Game:
        # Rescaling removes any origin, and from this one nothing overflows.
        origin = jnp.where(self.a > 0, *_extremes(game)) if self.normalised else 0

        def worth(x: Array) -> Array:
            power = jnp.minimum(-self.a * (x - origin), _LARGEST_EXPONENT)
            return (x - origin) * (1 + power * exp_remainder(power))

        return _bent(game, worth, self.normalised)


class Altruism(Preference):
    """One's own payoff, plus `altruism` times the mean of the others'. Spite is negative."""

    altruism: Any

    def __init__(self, altruism: Any = 0.0):
        self.altruism = taste(altruism, "altruism", REAL)

    def _applied(self, game: Game) -> Game:
        return game.map_outcomes(
            lambda own, others: own + self.altruism * sum(others) / max(len(others), 1)
        )


class InequityAversion(Preference):
    """Fehr and Schmidt's preferences: `envy` per unit behind others, `guilt` per unit ahead."""

    envy: Any
    guilt: Any

    def __init__(self, envy: Any = 0.0, guilt: Any = 0.0):
        self.envy, self.guilt = taste(envy, "envy", REAL), taste(guilt, "guilt", REAL)

    def _applied(self, game: Game) -> Game:
        return game.map_outcomes(self._worth)

    def _worth(self, own: Array, others: Sequence[Array]) -> Array:
        costs = [
            self.envy * jnp.maximum(x - own, 0) + self.guilt * jnp.maximum(own - x, 0)
            for x in others
        ]
        return own - sum(costs) / max(len(others), 1)


class GameParams(Preference):
    """Estimate entries of a game's `params`, a dict, from the values given here.

    A name that no game has is an error. A library game's parameters keep to their ranges.
    """

    params: dict[str, PyTree]
    domains: frozendict = eqx.field(
        static=True, default=frozendict(), repr=False, metadata={"is_derived": True}
    )
    """The range of each parameter in the games that `bind_utility` was given."""

    def __init__(self, **params: Any):
        self.params = {name: taste(value, name, REAL) for name, value in params.items()}
        self.domains = frozendict()

    def get_entry_domain(self, key: str, declared: Domain) -> Domain:
        return self.domains.get(key, declared)

    def _applied(self, game: Game) -> Game:
        # A parameter that only some of the pooled games have does not affect the others.
        own_names = game.get_param_domains()
        is_pooled = self.domains.keys() - own_names.keys()
        params = {name: value for name, value in self.params.items() if name not in is_pooled}
        return game.with_params(params) if params else game


def bind_utility(utility: Any, games: Sequence[Game]) -> Any:
    """Return `utility`; a `GameParams` is validated against `games`, and gets their ranges."""
    if not isinstance(utility, GameParams):
        return utility
    domains: dict[str, Domain] = {}
    for game in games:
        for name, domain in game.get_param_domains().items():
            domains[name] = max(domain, domains.get(name, domain))
    if not domains:
        return utility
    validate_param_names(utility.params, domains)
    params = {name: taste(value, name, domains[name]) for name, value in utility.params.items()}
    return replaced(utility, params=params, domains=frozendict({n: domains[n] for n in params}))


def unbind_utility(utility: Any) -> Any:
    """Undo `bind_utility`, for a result that may be applied to other games."""
    return replaced(utility, domains=frozendict()) if isinstance(utility, GameParams) else utility
