"""One estimation problem: from a model, data and options to coordinates and a sample."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float

from quantal.arrays import fetched, xp
from quantal.behaviour.model import Model, allows_padding, behaviour_of, has_types, is_one_lam
from quantal.compiling import compiled, freeze
from quantal.data.clustering import select_cluster
from quantal.data.observations import Observations
from quantal.data.sample import Layout, Sample, covariate_span, make_sample, with_units
from quantal.equilibrium.problem import refuse_invalid
from quantal.estimation import likelihood
from quantal.estimation.coordinates import Coordinates, parameters_of
from quantal.estimation.optimiser import Settings
from quantal.games.preferences import bind_utility
from quantal.parameters import NONNEGATIVE, all_valid, cast, filled, replaced

# In widths of a covariate's range. From farther off, λ at 0 could overflow.
_FARTHEST_ORIGIN = 64
_FIRST_ORDER_STEPS = 5000
# One λ has an exact slope and no ridge, so it is worth a last step to twelve digits.
_ONE_LAM_TOLERANCE = 1.5


class Options(NamedTuple):
    """What shapes the likelihood and the errors, as `fit` settled it."""

    fixed: tuple[str, ...]
    cluster: str | None
    persistent: bool
    whole_branch: bool = False


class Problem(NamedTuple):
    coordinates: Coordinates
    sample: Sample
    ranges: Float[Array, " games"]
    """Of each game's payoffs, in money."""
    settings: Settings


def resolve_options(
    model: Model,
    data: Sequence[Observations],
    fixed: Iterable[str] | str,
    cluster: Any,
    persistent: bool | None,
) -> Options:
    if isinstance(fixed, Mapping):
        raise TypeError(f"fixed lists names, such as {list(fixed)}; give their values in the model")
    named, persists = [each.has_column("subject") for each in data], has_types(model)
    if any(named) and not all(named) and persistent is None and persists:
        raise ValueError(
            "only some games name their subjects; pass cluster=None and persistent=False"
        )
    if cluster == "auto":
        cluster = select_cluster(data)
    return Options(
        (fixed,) if isinstance(fixed, str) else tuple(fixed),
        cluster,
        persists and (all(named) if persistent is None else persistent),
    )


def settings_for(
    model: Model, optimiser: Any = None, max_steps: int | None = None, starts: int = Settings.starts
) -> Settings:
    steps = max_steps or (_FIRST_ORDER_STEPS if optimiser else Settings.max_steps)
    tolerance = _ONE_LAM_TOLERANCE if is_one_lam(model) else Settings.tolerance
    return Settings(optimiser, steps, tolerance, starts)


def with_origins(model: Model, data: Sequence[Observations], fixed: Sequence[str]) -> Model:
    """The model, with a covariate measured from its lowest value if 0 is too far off for λ."""
    numeric = [name for name in model.effects if "=" not in name and name not in model.origins]
    if not numeric:
        return model
    lams = [each for each in parameters_of(filled(model, np.ones(())), fixed) if each.is_lam]
    if any(each.pins_the_scale for each in lams):
        return model
    # Only a free λ lets the search centre the covariate, and so cope with a distant 0.
    farthest = _FARTHEST_ORIGIN if any(not all(each.held) for each in lams) else 1
    origins = dict(model.origins)
    for name in numeric:
        lowest, highest = covariate_span(data, name)
        if max(lowest, -highest) > farthest * (highest - lowest):
            origins[name] = lowest
    return replaced(model, origins=frozendict(origins))


def arrange(
    model: Model, data: Sequence[Observations], options: Options
) -> tuple[Model, Sample, Layout]:
    """The model and the data as arrays of one precision, and what those arrays mean."""
    behaviour = behaviour_of(model)
    for game in {each.game.points: each.game for each in data}.values():
        refuse_invalid(behaviour.responses(game), game)
    origins = {name: model.origins.get(name, 0) for name in sorted(model.effects)}
    sample, layout = make_sample(data, origins, allows_padding(model))
    if options.cluster is not None or options.persistent:
        by_role = isinstance(behaviour.response, tuple)
        sample, layout = with_units(sample, layout, options.cluster, options.persistent, by_role)
    # The sample has the origins built in, so they need not tell programs apart.
    utility = bind_utility(model.utility, [each.game for each in data])
    bare = freeze(replaced(model, origins=frozendict(), utility=utility))
    return cast(bare, sample.counts.totals.dtype), sample, layout


_payoff_ranges = compiled(likelihood.payoff_ranges)


def pose(model: Model, sample: Sample, fixed: tuple[str, ...], settings: Settings) -> Problem:
    ranges = fetched(_payoff_ranges(None, sample.stacks))
    unit = xp.asarray(1 / xp.where(ranges.max() > 0, ranges.max(), 1))
    covariates = xp.concatenate([stack.covariates for stack in sample.stacks])
    return Problem(
        Coordinates.of(filled(model, unit), fixed, unit, covariates), sample, ranges, settings
    )


def is_valid(model: Model, sample: Sample) -> Bool[Array, ""]:
    rates = [(s.exchange_rate > 0).all() for s in sample.stacks if s.exchange_rate is not None]
    return xp.stack([NONNEGATIVE.holds(sample.counts.totals), all_valid(model), *rates]).all()
