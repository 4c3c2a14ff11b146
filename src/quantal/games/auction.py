"""Sealed-bid auctions with private values, at a cost that hardly depends on the bidders."""

import operator
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from quantal.agents.distributions import normalised
from quantal.agents.responses import Response
from quantal.alignment import align_rows
from quantal.arrays import dot
from quantal.games.form import Form
from quantal.games.formula import FormulaGame
from quantal.games.game import Game, Profile
from quantal.games.labels import make_labels, number_names
from quantal.games.numeric import Actions, increasing, steps, up_to
from quantal.games.points import PointGame
from quantal.games.signals import signal_labels
from quantal.label_resolution import format_numbers
from quantal.parameters import WEIGHTS, any_traced, checked, field
from quantal.segments import Segments, runs, take

RULES = ("first price", "second price", "all pay")
MAX_BIDDERS = 10_000


def _surplus(values: Array, bids: Array) -> Array:
    return values[:, None] - bids[None]


class Auction(PointGame, FormulaGame):
    """`num_bidders` draw private `values` independently, by `prior` or evenly, and bid at once.

    `rule` is `"first price"`, `"second price"` or `"all pay"`, and ties go by lot. With
    `overbid=False`, nobody may bid above its value. Results have a row for each value.
    """

    values: Float[Array, " values"]
    bids: Float[Array, " bids"]
    prior: Float[Array, " values"] = field(WEIGHTS)
    num_bidders: int = eqx.field(static=True)
    rule: str = eqx.field(static=True)
    legal: tuple[int, ...] = eqx.field(static=True)
    """How many of the bids each value allows."""

    def __init__(
        self,
        values: Any,
        bids: Any,
        num_bidders: int = 2,
        rule: str = "first price",
        *,
        prior: Any = None,
        overbid: bool = True,
        title: str = "",
    ):
        self.values = checked(list(values) if isinstance(values, range) else values, "values")
        self.bids, self.num_bidders = increasing(bids, "bids"), operator.index(num_bidders)
        self.rule, self.formula = rule.lower().replace("-", " "), _surplus
        if self.rule not in RULES:
            raise ValueError(f"rule must be one of {', '.join(map(repr, RULES))}, not {rule!r}")
        if not 2 <= self.num_bidders <= MAX_BIDDERS:
            raise ValueError(f"num_bidders must be from 2 to {MAX_BIDDERS:,}, not {num_bidders}")
        if self.values.ndim == 0 or not (count := self.values.shape[-1]):
            raise ValueError("values must list at least one number")
        if (cells := count * self.bids.shape[-1]) > self.most_actions:
            raise ValueError(f"values × bids is {cells:,}; the limit is {self.most_actions:,}")
        even = np.ones(self.values.shape, self.values.dtype)
        self.prior = normalised(
            even if prior is None else align_rows(prior, values, "prior"), "prior"
        )
        if self.prior.shape[-1:] != (count,):
            raise ValueError(f"prior must have one entry for each of the {count} values")
        self.legal = (self.bids.shape[-1],) * count if overbid else self._affordable()
        actions = make_labels(self.bids.shape[-1:], [number_names(self.bids)], None, title)
        signals = make_labels([count], [number_names(self.values)])
        if len(set(signals.strategies[0])) < count:
            raise ValueError("values has a number twice; give it more weight in prior instead")
        self.labels = signal_labels(actions, signals, self.points)

    def _affordable(self) -> tuple[int, ...]:
        if any_traced((self.values, self.bids)) or self.values.ndim + self.bids.ndim > 2:
            raise ValueError(
                "with overbid=False, the values and bids decide the game's shape, so they must be "
                "plain lists of numbers"
            )
        # Their names are free of rounding error, by which 0.1 × 3 exceeds 0.3.
        bids = np.array(format_numbers(np.asarray(self.bids)), float)
        values = np.array(format_numbers(np.asarray(self.values)), float)
        legal = np.searchsorted(bids, values, "right")
        if not legal.all():
            raise ValueError("with overbid=False, the lowest value leaves no bid to make")
        return tuple(legal.tolist())

    def _worked_out(self, params: None) -> tuple[Array, Array]:
        """The payoffs of winning at each price, and of losing with each bid."""
        won = _surplus(self.values, self.bids)
        # A price that a value does not allow is never paid, and must not count as an extreme.
        won = jnp.where(np.arange(len(self.bids))[None] < np.array(self.legal)[:, None], won, 0)
        return won, jnp.broadcast_to(-self.bids * (self.rule == "all pay"), won.shape)

    def with_params(self, params: Any) -> Game:
        return Game.with_params(self, params)

    @property
    def points(self) -> tuple[tuple[int, ...]]:
        return (self.legal,)

    @property
    def form(self) -> Form:
        return Form(self.points, False, "signal", self.bids.shape[-1])

    def check_shapes(self) -> None:
        if self.values.ndim + self.bids.ndim + self.prior.ndim != 3:
            raise ValueError("values, bids and prior must have one axis; for a batch, use jax.vmap")

    def details(self) -> Actions:
        return Actions(self.bids)

    def _cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The value and the bid of each action."""
        return np.nonzero(np.arange(len(self.bids)) < np.array(self.legal)[:, None])

    def visits(self, log_probs: Profile) -> Profile:
        return (runs(self.legal).spread(self.prior / self.prior.sum()),)

    def seen(self, probs: Profile, log_probs: Profile) -> Float[Array, " bids"]:
        """The distribution of one rival's bid."""
        bids = self._cells()[1]
        by_bid = Segments.of(np.arange(len(bids)), bids, len(self.bids))
        return by_bid.sum(probs[0] * self.visits(log_probs)[0])

    def payoffs_facing(self, seen: Array, responses: Sequence[Response] | None = None) -> Profile:
        (won, lost), rivals = self.payoffs, self.num_bidders - 1
        at_most = up_to(seen)
        below = jnp.pad(at_most[:-1], (1, 0))
        wins = _power_sum(at_most, below, self.num_bidders) / self.num_bidders
        if self.rule == "second price":
            at_lower_prices = won * steps(at_most**rivals)[None]
            earlier = np.tri(len(seen), k=-1, dtype=seen.dtype).T
            gains = dot(at_lower_prices, earlier) + won * (wins - below**rivals)[None]
        else:
            gains = won * wins[None]
        value, bid = self._cells()
        return (take((gains + lost * (1 - wins)[None]).ravel(), value * len(seen) + bid),)

    def payoff_ranges(self) -> Float[Array, " 1"]:
        return jnp.ptp(jnp.concatenate(self.payoffs, 1), 1).max(keepdims=True)

    @property
    def cells(self) -> int:
        return sum(self.legal) * len(self.bids)


def _power_sum(a: Array, b: Array, count: int) -> Array:
    """`(a ** count − b ** count) / (a − b)`, without dividing: ties are shared by this."""
    total, done = jnp.ones_like(a), 1
    for digit in bin(count)[3:]:
        total, done = total * (a**done + b**done), 2 * done
        if digit == "1":
            total, done = total * b + a**done, done + 1
    return total
