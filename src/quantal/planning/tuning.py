"""Games tuned by gradient, so that an experiment says the most about what it is for."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array
from tqdm import tqdm

from quantal import text
from quantal.arrays import rows_of
from quantal.behaviour.model import Model, as_model
from quantal.compiling import freeze, thaw
from quantal.data.observations import Observations, as_list
from quantal.estimation import likelihood, multistart
from quantal.estimation.problem import Options, arrange, pose, resolve_options, settings_for
from quantal.inference.intervals import index_of
from quantal.parameters import Domain, cast, checked, replaced
from quantal.planning import information as expected
from quantal.planning.information import Schedule
from quantal.planning.knobs import Knobs
from quantal.planning.plausible import plausible, stacks_of

# Of each step: the models, the subjects simulated for each, and the share of a payoff's range.
_MODELS_AT_ONCE, _SUBJECTS_AT_ONCE, _PACE = 32, 128, 0.006
_STEPS_AT_ONCE = 25
_SUBJECTS_TO_JUDGE = 1000
# A vague prior, a hundred units wide in each coordinate, keeps a useless design's error finite.
_RIDGE = 1e-4
_RIVAL_STARTS = 2


class Plan(list, text.Printable):
    """The experiment with its tuned games: a list of `Observations`, as `like` was.

    `before` and `after` have the measure for each model that was not tuned to. `gain` is how many
    times as many subjects the old games need, for the median model.
    """

    def __init__(
        self, data: Sequence[Observations], measure: str, before: Any, after: Any, gain: float
    ):
        super().__init__(data)
        self.measure, self.before, self.after, self.gain = measure, before, after, gain

    def __str__(self) -> str:
        rows = [
            (name, *np.nanquantile(values, [0.5, 0.1, 0.9]))
            for name, values in (("before", self.before), ("after", self.after))
        ]
        return "\n".join([
            f"{self.measure}, for {len(self.before)} models that the games were not tuned to:",
            text.table(("games", "median", "lowest tenth", "highest tenth"), rows),
            f"The old games need {self.gain:.2g} times as many subjects.",
        ])  # fmt: skip


def _log_error(names: Sequence[str] | None, model: Model, plan: Schedule, key: Array) -> Array:
    (matrix, slopes, _), box = expected.information(model, plan, key)
    rows = (
        np.flatnonzero(~box.rows.held)
        if names is None
        else [index_of(box.rows.names, n) for n in names]
    )
    if box.rows.held[rows].any():
        raise ValueError("the target is a parameter that is fixed")
    slopes = slopes[np.array(rows)]
    spread = jnp.linalg.solve(matrix + _RIDGE * np.eye(len(matrix), dtype=matrix.dtype), slopes.T)
    return jnp.log((slopes * spread.T).sum(1)).mean() / 2


def _log_closeness(rival: Model, model: Model, plan: Schedule, key: Array) -> Array:
    """Half of minus the logarithm of what the best rival loses in log-likelihood, on totals."""
    if sorted(rival.effects) != sorted(model.effects):
        raise ValueError("against must have the same effects as the models")
    bare, sample, layout = arrange(model, plan.like, plan.options)
    log_probs = expected.predicted(bare, sample).log_probs
    counts = expected.expected_counts(sample, expected.plays_by_row(sample, layout), log_probs)
    sample = sample._replace(counts=sample.counts._replace(totals=counts))
    problem = lax.stop_gradient(
        pose(freeze(cast(rival, counts.dtype)), sample, (), settings_for(rival))
    )
    best = multistart.search(problem, rows_of(problem.sample.counts, None), _RIVAL_STARTS).theta[0]
    theirs = expected.predicted(problem.coordinates.decode(best), sample).log_probs
    return -jnp.log(_RIDGE + likelihood.weighted(counts, log_probs - theirs).sum()) / 2


def best_games(
    models: Any,
    like: Any,
    target: str | Iterable[str] = "lam.mean",
    bounds: Any = (0, 100),
    step: Any = 1,
    *,
    against: Any = None,
    keep: Sequence | None = None,
    fixed: Iterable[str] | str = (),
    persistent: bool | None = None,
    steps: int = 600,
    starts: int = 4,
    seed: int = 0,
    progress: bool | None = None,
) -> Plan:
    """`like` with new payoffs, within `bounds` and in multiples of `step`. Print it for the gain.

    They minimise the standard error of `target`, which is a parameter, a list of them or `"all"`;
    or they best tell the models from the rival `against`, whose parameters are left free.
    `models` is a list of plausible models or a pilot's fit; fewer than 32 are varied into more.
    With a dict for `bounds`, and perhaps for `step`, the games' `params` are tuned instead.
    `keep` has for each game `None`, or a mask of the payoffs to leave alone. A symmetric game
    stays so. Each of `starts` takes `steps` steps, the first from the games as they are.
    """
    checked([steps, starts], "steps and starts", Domain(1.0, 1e6))
    like, rng = as_list(like), np.random.default_rng(seed)
    fixed = (fixed,) if isinstance(fixed, str) else tuple(fixed)
    tuned_to, judged_by = map(stacks_of, plausible(models, fixed, rng))
    knobs = Knobs([each.game for each in like], bounds, step, keep)
    if against is None:
        names = None if target == "all" else [target] if isinstance(target, str) else list(target)
        loss, measure = functools.partial(_log_error, names), _measure(names)
    else:
        loss, persistent = functools.partial(_log_closeness, as_model(against)), False
        measure = "The log-likelihood that the rival can be expected to lose"

    def losses(stack: Model, subjects: int) -> Callable:
        first = thaw(rows_of(stack, 0))
        options: Options = resolve_options(first, like, fixed, None, persistent)
        plan = expected.schedule(first, like, options, subjects)

        def at(values: Array, model: Model, key: Array) -> Array:
            pairs = zip(plan.like, knobs.games_at(values), strict=True)
            data = [replaced(each, game=game) for each, game in pairs]
            return loss(thaw(model), plan._replace(like=data), key)

        return at

    judges = {}

    def judged(values: np.ndarray, stacks: list[Model]) -> np.ndarray:
        results = []
        for stack in stacks:
            count, kind = len(jax.tree.leaves(stack)[0]), jax.tree.structure(stack)
            if kind not in judges:
                judges[kind] = jax.jit(jax.vmap(losses(stack, _SUBJECTS_TO_JUDGE), (None, 0, None)))
            for first in range(0, count, _MODELS_AT_ONCE):
                block = rows_of(stack, np.resize(np.arange(first, count), _MODELS_AT_ONCE))
                results.append(judges[kind](values, block, jax.random.key(seed))[: count - first])
        return np.nan_to_num(np.concatenate(results), nan=np.inf)

    before = judged(knobs.given, judged_by)
    descend = _descent(
        [(stack, losses(stack, _SUBJECTS_AT_ONCE)) for stack in tuned_to], knobs, steps
    )
    candidates = [knobs.rounded(knobs.start())]
    with tqdm(
        total=starts * steps, desc="tuning", disable=None if progress is None else not progress
    ) as bar:
        for number in range(starts):
            start = rng.random(len(knobs.given)) if number else knobs.start()
            candidates.append(
                knobs.rounded(descend(start, jax.random.key(seed + number), bar.update))
            )
    best = min(candidates, key=lambda values: np.median(judged(values, tuned_to)))
    after = judged(best, judged_by)
    data = [
        replaced(each, game=game) for each, game in zip(like, knobs.games_at(best), strict=True)
    ]
    power = 1 if against is None else -2
    gain = float(np.exp(2 * (np.nanmedian(before - after))))
    return Plan(data, measure, np.exp(power * before), np.exp(power * after), gain)


def _measure(names: Sequence[str] | None) -> str:
    if names is not None and len(names) == 1:
        return f"The standard error of {names[0]}"
    return f"The geometric mean of the standard errors of {', '.join(names or ['all parameters'])}"


def _descent(groups: list[tuple[Model, Callable]], knobs: Knobs, steps: int) -> Callable:
    """Adam on the mean loss. Information is unbounded at a fold, so no model may pull too hard."""
    optimiser = optax.adam(optax.cosine_decay_schedule(_PACE, steps))
    counts = [len(jax.tree.leaves(stack)[0]) for stack, _ in groups]

    def slopes(at: Array, key: Array, stack: Model, loss: Callable, count: int) -> Array:
        size = max(1, round(_MODELS_AT_ONCE * count / sum(counts)))
        for_models, for_subjects = jax.random.split(key)
        models = rows_of(
            jax.tree.map(jnp.asarray, stack), jax.random.randint(for_models, (size,), 0, count)
        )
        slope = jax.grad(lambda at, model, key: loss(knobs.values(at), model, key))
        return jax.vmap(slope, (None, 0, 0))(at, models, jax.random.split(for_subjects, size))

    def step(carry: tuple, key: Array) -> tuple:
        at, state = carry
        pulls = jnp.concatenate(
            [slopes(at, key, *group, n) for group, n in zip(groups, counts, strict=True)]
        )
        pulls = jnp.where(jnp.isfinite(pulls).all(1, keepdims=True), pulls, 0)
        sizes = jnp.linalg.norm(pulls, axis=1, keepdims=True)
        pulls *= jnp.minimum(1, jnp.median(sizes) / jnp.where(sizes > 0, sizes, 1))
        change, state = optimiser.update(pulls.mean(0), state)
        return (jnp.clip(at + change, 0, 1), state), None

    several = jax.jit(lambda carry, keys: lax.scan(step, carry, keys)[0])

    def descend(start: np.ndarray, key: Array, progress: Callable) -> Array:
        carry = jnp.asarray(start), optimiser.init(jnp.asarray(start))
        for first in range(0, steps, _STEPS_AT_ONCE):
            keys = jax.random.split(jax.random.fold_in(key, first), _STEPS_AT_ONCE)
            carry = jax.block_until_ready(several(carry, keys))
            progress(min(_STEPS_AT_ONCE, steps - first))
        return carry[0]

    return descend
