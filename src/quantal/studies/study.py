"""The Monte Carlo study: draw a game and a population, solve, and fit one λ to the play."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from quantal import lanes, noise
from quantal.agents.distributions import Types
from quantal.agents.responses import LamResponse, response_named
from quantal.arrays import rows_of
from quantal.behaviour.equilibrium import Equilibrium
from quantal.behaviour.solve import solve
from quantal.data.observations import Observations
from quantal.equilibrium.solution import Solution
from quantal.estimation.fit import fit
from quantal.games.game import Game
from quantal.games.padded import padded
from quantal.games.tables import DiscreteChoice, SymmetricGame
from quantal.parameters import POSITIVE, Domain, checked
from quantal.status import Status
from quantal.studies.study_summary import Study, summarise_study
from quantal.sweeps.sweep import sweep

PAYOFFS: dict[str, Callable] = {
    "uniform": jax.random.uniform,
    "normal": jax.random.normal,
    "integer": lambda key, shape: jax.random.randint(key, shape, 0, 10) / 9,
}
LAMS = {
    "uniform": lambda key, shape, spread: 1 + spread * jax.random.uniform(key, shape, minval=-1),
    "gamma": lambda key, shape, spread: jax.random.gamma(key, spread**-2, shape) * spread**2,
    "lognormal": lambda key, shape, spread: jnp.exp(
        spread * jax.random.normal(key, shape) - spread**2 / 2
    ),
}
_SMALL_SIZES = (2, 3, 4)
# From here on, running padded games costs more than compiling each size.
_SHORT_STUDY = 500_000
# Mostly the recorded branch of its fit.
_FLOATS_PER_TRIAL = 4096


def draw_trial(
    key: jax.Array,
    strategies: int,
    types: int,
    payoffs: str,
    stakes: Any,
    lams: str,
    mean_lam: Any,
    spread: Any,
    response: str,
    fixed_payoffs: bool,
    sample_size: int,
) -> tuple[Game, LamResponse]:
    """One trial's game and population: `draw_trial(sweep.key(trial, d), **sweep.designs[d])`."""
    for_game, for_types, _ = jax.random.split(key, 3)
    table = stakes * PAYOFFS[payoffs](for_game, (strategies,) * (1 if fixed_payoffs else 2))
    population = Types(mean_lam * LAMS[lams](for_types, (types,), spread))
    return (DiscreteChoice if fixed_payoffs else SymmetricGame)(table), response_named(
        response, population
    )


def bias_trial(key: jax.Array, **design: Any) -> dict[str, Any]:
    game, truth = draw_trial(key, **design)
    solution = solve(game, truth)
    counts = solution.probs
    if size := design["sample_size"]:
        counts = jax.random.multinomial(
            jax.random.split(key, 3)[2], size, counts, dtype=counts.dtype
        )
    return _outcome(game, truth, solution, counts)


def _padded_trial(key: jax.Array, strategies: jax.Array, **design: Any) -> dict[str, Any]:
    """The same for any of `_SMALL_SIZES`, so that a short study compiles one program for all."""

    def drawn(size: int) -> tuple:
        game, truth = draw_trial(key, size, **design)
        return rows_of(padded(rows_of(game, None), (_SMALL_SIZES[-1], 1)), 0), truth

    def trial(game: Game, truth: LamResponse) -> dict[str, Any]:
        solution = solve(game, Equilibrium(truth))
        return _outcome(game, truth, solution, solution.probs)

    draws = [functools.partial(drawn, size) for size in _SMALL_SIZES]
    inputs = lax.switch(strategies.astype(int) - _SMALL_SIZES[0], draws)
    return lanes.blockwise(trial, *inputs, footprint=_FLOATS_PER_TRIAL, lanes_last=False)


def _outcome(game: Game, truth: LamResponse, solution: Solution, counts: Any) -> dict[str, Any]:
    fitted = fit(truth.with_lam(None), Observations(game, counts))
    status = Status(jnp.where(solution.ok, fitted.status.code, solution.status.code))
    lam = jnp.where(solution.ok, fitted.model.lam, jnp.nan)
    return {
        "lam": lam,
        "true_mean": truth.mean_lam,
        "ratio": lam / truth.mean_lam,
        "status": status,
    }


vars(bias_trial).update(sweep_token="quantal.study")
vars(_padded_trial).update(sweep_token="quantal.padded_study", sweep_traces=("strategies",))


def study(
    trials: int = 8013,
    *,
    strategies: int | Sequence[int] = (2, 3, 4),
    types: int | Sequence[int] = 3,
    payoffs: str | Sequence[str] = "uniform",
    stakes: float | Sequence[float] = 1.0,
    lams: str | Sequence[str] = "uniform",
    mean_lam: float | Sequence[float] = 5.0,
    spread: float | Sequence[float] = 1.0,
    response: str | Sequence[str] = "logit",
    fixed_payoffs: bool = False,
    sample_size: int | Sequence[int] = 0,
    **sweep_options: Any,
) -> Study:
    """How often, and by how much, one fitted λ falls below the population's mean.

    A trial draws a symmetric game, or with `fixed_payoffs` a plain choice, whose `payoffs` are
    `"uniform"` on (0, 1), `"normal"` or `"integer"` (ninths), times `stakes`. It draws equally
    weighted `types` around `mean_lam`: `"uniform"` within ± `spread` of it, `"gamma"` with that
    coefficient of variation, or `"lognormal"` with that sigma. It fits the exact equilibrium, or
    `sample_size` choices. A list for any option makes a grid, over which `trials` are shared out.
    `seed`, `out`, `client`, `block_size` and `progress` are `sweep`'s.
    """
    options = {
        "strategies": _listed(strategies, "strategies", int, Domain(2, 100)),
        "types": _listed(types, "types", int, Domain(1, 1000)),
        "payoffs": _listed(payoffs, "payoffs", str, PAYOFFS),
        "stakes": _listed(stakes, "stakes", float, POSITIVE),
        "lams": _listed(lams, "lams", str, LAMS),
        "mean_lam": _listed(mean_lam, "mean_lam", float, POSITIVE),
        "spread": _listed(
            spread, "spread", float, Domain(1e-6, 1.0 if "uniform" in np.atleast_1d(lams) else 10.0)
        ),
        "response": _listed(response, "response", str, noise.NAMED),
        "fixed_payoffs": [bool(fixed_payoffs)],
        "sample_size": _listed(sample_size, "sample_size", int, Domain(0, 1e12)),
    }
    designs = math.prod(map(len, options.values()))
    each, extra = divmod(trials, designs or 1)
    # A folder keeps to one function, however far it is extended.
    is_short = trials <= _SHORT_STUDY and sweep_options.get("out") is None
    is_small = len(options["strategies"]) > 1 and max(options["strategies"]) in _SMALL_SIZES
    can_pad = options["response"] == ["logit"] and options["sample_size"] == [0]
    return summarise_study(
        sweep(
            _padded_trial if is_short and is_small and can_pad else bias_trial,
            options,
            [each + (index < extra) for index in range(designs)],
            **sweep_options,
        )
    )


def _listed(values: Any, name: str, kind: type, allowed: Any) -> list:
    listed = np.atleast_1d(values).tolist()
    if isinstance(allowed, Domain):
        checked(listed, name, allowed)
    if wrong := [
        value for value in listed if kind(value) != value or (kind is str and value not in allowed)
    ]:
        raise ValueError(
            f"{name} must be "
            f"{'one of ' + ', '.join(allowed) if kind is str else 'whole numbers'}, not "
            f"{wrong[0]!r}"
        )
    return list(map(kind, listed))
