"""Dense linear systems, with the determinant that comes free with them."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from quantal import lanes
from quantal.arrays import dot, identity

# Elimination written out step by step beats LAPACK up to the first size, and up to the second
# where lanes run side by side.
MAX_UNROLLED, MAX_UNROLLED_IN_LANES = 12, 22
_FEW_COLUMNS = 2

Solved = tuple[Float[Array, "n k"], Float[Array, ""], Float[Array, ""]]


def solve_with_determinant(augmented: Float[Array, "n n+k"]) -> Solved:
    """For `[matrix, right]`: the solution, the determinant's sign and its log-magnitude."""
    longest = MAX_UNROLLED_IN_LANES if lanes.unrolling.value else MAX_UNROLLED
    solution, signed_pivots = (_eliminate if len(augmented) <= longest else _factorise)(augmented)
    if len(augmented) <= MAX_UNROLLED and augmented.dtype == np.float64:
        # Logarithms do not vectorise, and so few pivots cannot overflow a double.
        signed_pivots = signed_pivots.prod(keepdims=True)
    return solution, jnp.sign(signed_pivots).prod(), jnp.log(abs(signed_pivots)).sum()


def _nonzero(pivot: Array, first: Array) -> Array:
    """A pivot that cancelled to exactly 0 is really as large as the rounding of the `first`."""
    return jnp.where(pivot == 0, jnp.finfo(pivot.dtype).eps * (1 + abs(first)), pivot)


def _factorise(augmented: Array) -> tuple[Array, Array]:
    size, extra = len(augmented), augmented.shape[1] - len(augmented)
    # A GPU factors a batch in one call only if its matrices are square.
    if extra <= _FEW_COLUMNS:
        # Under rows of zeros, the right-hand sides are eliminated along with the rest.
        factors, swaps, _ = lax.linalg.lu(jnp.pad(augmented, ((0, extra), (0, 0))))
        factors, right, swaps = factors[:size, :size], factors[:size, size:], swaps[:size]
    else:
        factors, swaps, order = lax.linalg.lu(augmented[:, :size])
        right = solve_triangular(factors, augmented[order, size:], lower=True, unit_diagonal=True)
    pivots = _nonzero(jnp.diagonal(factors), factors[0, 0])
    upper = jnp.where(identity(size, bool), pivots[None], factors)
    swapped = swaps != np.arange(size, dtype=swaps.dtype)
    return solve_triangular(upper, right), jnp.where(swapped, -pivots, pivots)


def _eliminate(augmented: Array) -> tuple[Array, Array]:
    """Gaussian elimination with partial pivoting, in selects, so that it vectorises over lanes."""
    size = len(augmented)
    pivots: list[Array] = []
    rows, rest = [], augmented
    for _ in range(size):
        top, choice = rest[0], jnp.int32(0)
        best, largest = top, abs(top[0])
        for index in range(1, len(rest)):
            larger = abs(rest[index, 0]) > largest
            largest = lax.select(larger, abs(rest[index, 0]), largest)
            choice = lax.select(larger, jnp.int32(index), choice)
        if len(rest) > 2:
            choice = lax.optimization_barrier(choice)
        for index in range(1, len(rest)):
            best = lax.select(choice == index, rest[index], best)
        pivot = _nonzero(best[0], pivots[0] if pivots else best[0])
        rows.append(best[1:] / pivot)
        pivots.append(lax.select(choice == 0, pivot, -pivot))
        chosen = lax.iota(np.int32, len(rest) - 1) + 1 == choice
        rest = jnp.where(chosen[:, None], top[None], rest[1:])
        rest = rest[:, 1:] - rest[:, :1] * rows[-1][None]
        if len(rest) > 1:
            rest = lax.optimization_barrier(rest)
    solved: list[Array] = []
    for row in reversed(rows):
        value = row[len(solved) :]
        for index, known in enumerate(solved):
            value = value - row[index] * known
        solved.insert(0, value)
    return jnp.stack(solved), jnp.stack(pivots)


def solve_by_population(rows: Sequence[Array], last: Array, is_identity: Sequence[bool]) -> Solved:
    """Solve the bordered system whose rows are given by population.

    A player's payoffs ignore its own play, so its diagonal block is the identity. The largest
    such block is eliminated by one matrix product, which halves a bimatrix game's system.
    """
    candidates = [p for p, block in enumerate(rows) if is_identity[p] and len(block)]
    if not candidates:
        return solve_with_determinant(jnp.concatenate([*rows, last]))
    largest = max(candidates, key=lambda p: len(rows[p]))
    start = sum(len(block) for block in rows[:largest])
    end = start + len(rows[largest])

    def other_columns(block: Array) -> Array:
        return jnp.concatenate([block[:, :start], block[:, end:]], axis=1)

    rest = jnp.concatenate([*rows[:largest], *rows[largest + 1 :], last])
    eliminated, (solution, sign, log_determinant) = _substituted(
        other_columns(rows[largest]), rest[:, start:end], other_columns(rest)
    )
    return jnp.concatenate([solution[:start], eliminated, solution[start:]]), sign, log_determinant


def solve_through(rows: Array, through: Array, last: Array) -> Solved:
    """The same where the Jacobian is the identity plus a product of low rank.

    `rows` begin with its left factor, and `through` is its right one.
    """
    rank, count = through.shape
    seen = jnp.pad(identity(rank, rows.dtype), ((0, 0), (0, rows.shape[1] - rank)))
    rest = jnp.concatenate([seen, jnp.pad(last[:, count:], ((0, 0), (rank, 0)))])
    eliminated, (solution, sign, log_determinant) = _substituted(
        rows, jnp.concatenate([-through, last[:, :count]]), rest
    )
    return jnp.concatenate([eliminated, solution[rank:]]), sign, log_determinant


def _substituted(own: Array, across: Array, rest: Array) -> tuple[Array, Solved]:
    """Solve `[[I, own], [across, rest]]`, whose last columns are the right-hand sides."""
    solved, size = solve_with_determinant(rest - dot(across, own)), len(rest)
    return own[:, size:] - dot(own[:, :size], solved[0]), solved
