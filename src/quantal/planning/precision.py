"""The standard errors that a design will give."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from quantal import text
from quantal.arrays import fetched, xp
from quantal.behaviour.model import Model, as_model
from quantal.compiling import thaw
from quantal.data.observations import as_list
from quantal.estimation.coordinates import with_values
from quantal.estimation.errors import inverse_within
from quantal.estimation.problem import resolve_options
from quantal.inference.intervals import index_of
from quantal.jax_internals import is_tracing
from quantal.parameters import any_traced
from quantal.planning.information import Schedule, information, schedule

_BATCH_SUBJECTS = 4000
# The relative simulation error of each standard error at which batches stop: a third of 2%.
_SIMULATION_TOLERANCE = 0.0067
# Fewer batches would not show that error reliably. A type with a share of 10% may need 50.
_MIN_BATCHES = 6
_MAX_BATCHES = 256
# Under a transformation the number of batches cannot depend on their results.
_TRACED_BATCHES = 32
# As a share of the most information in any direction: below this there is only rounding.
_FLAT = 1e-11
# As a share of a parameter's gradient, which eigenvectors' rounding does not reach.
_LEAK = 1e-4


class Precision(eqx.Module, text.Printable):
    """Standard errors to expect: `errors` follow `names`, and `std_errors` the model.

    Index it by name for one. An error is infinite if the design cannot identify the parameter.
    """

    values: Float[Array, " names"]
    errors: Float[Array, " names"]
    covariance: Float[Array, "names names"]
    std_errors: Any
    names: tuple[str, ...] = eqx.field(static=True)

    def __getitem__(self, name: str) -> Float[Array, ""]:
        return self.errors[..., index_of(self.names, name)]

    def __str__(self) -> str:
        if any_traced(self) or self.errors.ndim > 1:
            return repr(self)
        rows = zip(self.names, self.values, self.errors, strict=True)
        return text.table(("parameter", "value", "std. error to expect"), rows)


def _average_batches(
    model: Model, plan: Schedule, seed: int, slopes: Float[np.ndarray, "names d"]
) -> Float[np.ndarray, "d d"]:
    """Average the information of simulated batches until every standard error is accurate."""
    matrices = []
    for batch_seed in np.random.SeedSequence(seed).spawn(_MAX_BATCHES):
        matrices.append(np.asarray(information(model, plan, batch_seed)[0].matrix))
        mean = np.mean(matrices, 0)
        if len(matrices) < _MIN_BATCHES:
            continue
        # To first order, a batch moves each variance by its information along this contrast.
        contrasts = slopes @ np.linalg.pinv(mean, rtol=_FLAT, hermitian=True)
        variances = np.einsum("ni,bij,nj->bn", contrasts, matrices, contrasts)
        errors = variances.std(0, ddof=1) / np.sqrt(len(matrices))
        if np.all(errors <= 2 * _SIMULATION_TOLERANCE * variances.mean(0)):
            break
    return mean


def _average_traced_batches(model: Model, plan: Schedule, seed: int) -> Float[Array, "d d"]:
    keys = jax.random.split(jax.random.key(seed), _TRACED_BATCHES)
    compute_matrix = jax.checkpoint(lambda key: information(model, plan, key)[0].matrix)
    return lax.map(compute_matrix, keys).mean(0)


def precision(
    model: Any,
    like: Any,
    *,
    fixed: Iterable[str] | str = (),
    persistent: bool | None = None,
    seed: int = 0,
) -> Precision:
    """The standard errors that `fit` will give if `model` is true, for real data or a `design`.

    They come from Fisher's information: exactly for independent choices, and to about 2% from
    simulated subjects if they keep their types. They are differentiable in the model and the games.
    """
    like, full = as_list(like), as_model(model)
    options = resolve_options(full, like, fixed, None, persistent)
    plan = schedule(full, like, options, _BATCH_SUBJECTS)
    expected, box = information(full, plan, seed)
    matrix, slopes, values = fetched(expected)
    if options.persistent and is_tracing():
        matrix = _average_traced_batches(full, plan, seed)
    elif options.persistent and np.isfinite(matrix).all():
        matrix = _average_batches(full, plan, seed, slopes)
    still = lax.stop_gradient((matrix, slopes)) if any_traced(matrix) else (matrix, slopes)
    if not any_traced(matrix) and np.isnan(matrix).any():
        raise ValueError(
            "the model's equilibrium was not found in every game, or it jumps within a "
            "distribution of types, so the information is undefined"
        )
    curvature, axes = xp.linalg.eigh(still[0])
    is_flat = curvature <= _FLAT * curvature[-1]
    identified = (axes * ~is_flat[None]) @ axes.T
    covariance = slopes @ identified @ inverse_within(matrix, identified) @ identified @ slopes.T
    sizes = [xp.linalg.norm(each, axis=1) for each in (still[1] @ (axes * is_flat[None]), still[1])]
    is_free = ~box.rows.held
    errors = xp.sqrt(xp.where(is_free & (sizes[1] > 0), xp.diagonal(covariance), 1))
    errors = xp.where(is_free, xp.where(sizes[0] >= _LEAK * sizes[1], np.inf, errors), np.nan)
    shaped = thaw(with_values(box.model, box.rows.names, errors))
    shaped = shaped if isinstance(model, Model) else shaped.response
    return Precision(values, errors, covariance, shaped, box.rows.names)
