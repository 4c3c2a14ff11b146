"""Actions that are numbers: bids, efforts and claims."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from quantal.games.labels import numeric_actions
from quantal.parameters import any_traced, checked


class Actions(eqx.Module):
    """The number that each action of a game's one role stands for."""

    values: Float[Array, " actions"]


class NumericPlay:
    """For a result with `probs`, and with the `details`, `form` and `labels` of its game."""

    @property
    def actions(self: Any) -> Float[Array, " actions"]:
        """The numbers that one population's actions are, over which `probs` is a distribution."""
        if isinstance(self.details, Actions):
            return self.details.values
        if self.form is None or (numbers := numeric_actions(self.form, self.labels)) is None:
            raise AttributeError("only one population whose actions are numbers has a mean action")
        return numbers

    @property
    def mean_action(self: Any) -> Float[Array, "..."]:
        """The mean of those numbers: in an auction, the mean bid at each value."""
        probs, actions = self.probs, self.actions
        leading = (1,) * (probs.ndim - actions.ndim)
        return (probs * actions.reshape(*actions.shape[:-1], *leading, -1)).sum(-1)


def quartiles(probs: np.ndarray, actions: Any) -> np.ndarray:
    """Three for each row of `probs`."""
    below = probs.cumsum(1)[:, None] < np.array([[0.25], [0.5], [0.75]])
    return np.asarray(actions)[below.sum(2)]


def increasing(values: Any, name: str) -> Array:
    array = checked(list(values) if isinstance(values, range) else values, name)
    if array.ndim == 0 or array.shape[-1] == 0:
        raise ValueError(f"{name} must list at least one number, as range(1, 8) does")
    if not any_traced(array) and np.any(np.diff(array) <= 0):
        raise ValueError(
            f"{name} must increase, but are {np.array2string(np.asarray(array), threshold=12)}"
        )
    return array


def up_to(probs: Float[Array, " actions"]) -> Float[Array, " actions"]:
    """The chance of each action or a lower one."""
    return jnp.cumsum(probs)


def steps(cumulative: Float[Array, " actions"]) -> Float[Array, " actions"]:
    """Undo `up_to`."""
    return cumulative - jnp.pad(cumulative[:-1], (1, 0))


def order_statistic(probs: Float[Array, " actions"], rank: int, draws: int) -> Array:
    """The distribution of the lowest draw but `rank`."""
    if rank == draws - 1:
        return steps(up_to(probs) ** draws)
    if rank == 0:
        return steps(up_to(probs[::-1]) ** draws)[::-1]
    floor = jnp.finfo(probs.dtype).tiny ** 0.4
    below, above = up_to(probs)[:-1], up_to(probs[::-1])[-2::-1]
    counts = np.arange(rank + 1, draws + 1)
    log_ways = np.r_[0, np.cumsum(np.log(np.arange(draws, 0, -1) / np.arange(1, draws + 1)))][
        counts
    ]
    terms = (
        log_ways.astype(probs.dtype)[None]
        + jnp.outer(jnp.log(jnp.maximum(below, floor)), counts)
        + jnp.outer(jnp.log(jnp.maximum(above, floor)), draws - counts)
    )
    return steps(jnp.append(jnp.exp(terms).sum(1), 1))


def sum_of(probs: Float[Array, " actions"], draws: int) -> Array:
    """The distribution of the sum of so many draws of an action's position."""
    count = draws * (len(probs) - 1) + 1
    # A power of two transforms fastest.
    length = 1 << (count - 1).bit_length()
    return (
        jnp.fft.irfft(jnp.fft.rfft(probs, length) ** draws, length)[:count] if count > 1 else probs
    )
