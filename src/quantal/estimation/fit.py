"""`fit`: maximum likelihood, for one λ or for any richer model."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
lazy import optax

from quantal.behaviour.discontinuity import invalidate_derivatives
from quantal.behaviour.model import Model, as_model, is_one_lam
from quantal.compiling import optimised, thaw
from quantal.data.observations import as_list, count_distinct
from quantal.data.sample import Sample
from quantal.data.units import SplitSubject, Units
from quantal.estimation import likelihood
from quantal.estimation.estimate import estimate
from quantal.estimation.optimiser import Settings
from quantal.estimation.problem import (
    arrange,
    is_valid,
    resolve_options,
    settings_for,
    with_origins,
)
from quantal.estimation.result import Fit, Solutions
from quantal.games.preferences import unbind_utility
from quantal.jax_internals import is_tracing
from quantal.parameters import refuse_missing, replaced


def fit(
    model: Any,
    data: Any,
    *,
    fixed: Iterable[str] | str = (),
    cluster: str | None = "auto",
    persistent: bool | None = None,
    whole_branch: bool = True,
    starts: int = Settings.starts,
    optimiser: optax.GradientTransformation | None = None,
    max_steps: int | None = None,
) -> Fit:
    """The maximum-likelihood estimate of `model` from one `Observations` or a list of them.

    `model` is a response, a tuple with one per role, a behaviour such as `LevelK`, or a `Model`.
    Its values are only a starting point, unless `fixed` names them as the printed fit does.

    `cluster` is the column by which standard errors are clustered. The default is `session` if
    there are at least six and each subject is in one, and otherwise `subject`, if the data name
    it. With `persistent`, the default for named subjects, a subject keeps one type throughout.

    When λ is the only parameter, the whole branch is searched, backward bends included. With
    `whole_branch=False`, and for every richer model, each game is at `solve`'s equilibrium, and
    each stage of the search tries `starts` starting points. `optimiser` is any Optax optimiser,
    in place of Newton's method for all but the last tenth of `max_steps`.
    """
    data, full_model = as_list(data), as_model(model)
    options = resolve_options(full_model, data, fixed, cluster, persistent)
    options = options._replace(whole_branch=whole_branch and is_one_lam(full_model))
    full_model = with_origins(full_model, data, options.fixed)
    bare, sample, layout = arrange(full_model, data, options)
    if layout.num_clusters == 1:
        raise ValueError(
            f"{options.cluster!r} has one value, too few to cluster by; pass cluster=None"
        )
    settings = settings_for(full_model, optimiser, max_steps, starts)
    result = estimate(bare, sample, layout.units, (layout.slots, layout.rows), options, settings)
    # The solutions go to the device a game at a time, when they are asked for.
    joined, result = result.solutions.joined, replaced(result, solutions=None)
    result = result if is_tracing() else jax.device_put(result)
    estimated, errors = (
        replaced(each, origins=full_model.origins, utility=unbind_utility(each.utility))
        if isinstance(model, Model)
        else each.response
        for each in thaw((result.model, result.std_errors))
    )
    return replaced(
        result,
        model=estimated,
        std_errors=errors,
        solutions=Solutions(joined, layout.places),
        options=options,
        subject_names=layout.subjects,
        num_subjects=count_distinct(data, "subject"),
        num_clusters=layout.num_clusters,
    )


def loglik(
    model: Any, data: Any, *, by: str | None = None, persistent: bool | None = None
) -> Float[Array, "*groups"]:
    """`Σ n log x` for a model with every value given, at `solve`'s equilibria.

    It is differentiable, and NaN where an equilibrium is not found. `persistent` is as in `fit`.
    `by` gives one value for each value of a column, in sorted order, or for each `"game"` in the
    data's. A subject who keeps its type cannot be split among them.
    """
    data, model = as_list(data), as_model(model)
    refuse_missing(model)
    options = resolve_options(model, data, (), None, persistent)._replace(cluster=by)
    try:
        model, sample, layout = arrange(model, data, options)
    except SplitSubject:
        raise ValueError(
            f"a subject keeps its type across several values of {by!r}, so its likelihood cannot "
            "be split among them; use by='subject', or persistent=False"
        ) from None
    return _loglik(model, sample, layout.units if by else None, layout.num_clusters)


@optimised
def _loglik(model: Model, sample: Sample, units: Units | None, groups: int) -> Array:
    found = likelihood.search(sample.stacks, likelihood.simplest_form(model, sample.stacks))
    predicted = likelihood.predict(model, sample, found)
    if units is None:
        value = likelihood.total(predicted, sample)
    else:
        value = jax.ops.segment_sum(
            likelihood.by_unit(predicted, sample, units), units.cluster, groups
        )
    value = invalidate_derivatives(value, likelihood.misses_jump(model, sample, found))
    return value * jnp.where(likelihood.all_found(found) & is_valid(model, sample), 1, jnp.nan)
