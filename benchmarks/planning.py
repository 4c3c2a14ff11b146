"""Planning and tastes, checked by simulating and fitting."""

from common import run_sections, seconds, show

import jax
import numpy as np
from scipy import special

import quantal as q

rng = np.random.default_rng(2027)
STAHL_WILSON = q.read_experiment("stahl_wilson_1995")


def population():
    lams = np.array([0.03, 0.4]) * np.exp(0.3 * rng.normal(size=2))
    return q.Logit(q.Types(lams, special.softmax([0.3 * rng.normal(), 0])))


def tuned_games():
    """The error of log mean λ on fresh populations: expected, and the median miss of a fit."""
    models, fresh = [population() for _ in range(160)], [population() for _ in range(300)]
    plans = []
    print(f"tuning took {seconds(lambda: plans.append(q.best_games(models, STAHL_WILSON))):.0f} s")
    print(plans[0])
    show("games", "choices each", "median error expected", "median miss", "90th percentile")
    for name, data, count in [
        ("Stahl and Wilson", STAHL_WILSON, 48),
        *(("tuned", plans[0], n) for n in (48, 8)),
    ]:
        like = [q.Observations(each.game, [count, 0, 0]) for each in data]
        errors = [q.precision(model, like)["lam.mean"] / model.mean_lam for model in fresh]
        fits = [q.fit(q.Logit(q.Types.free(2)), q.simulate(model, like, rng)) for model in fresh]
        misses = [
            abs(np.log(f.model.mean_lam / m.mean_lam)) for f, m in zip(fits, fresh, strict=True)
        ]
        show(name, count, np.median(errors), *np.quantile(misses, [0.5, 0.9]))


def risky_design():
    """Six of Stahl and Wilson's games, which vary in risk, at two stakes."""
    games = [each.game for each in STAHL_WILSON[:6]]
    return q.design([*games, *(game.scaled(0.2) for game in games)], 150, 4)


def mistaken_tastes():
    """Everyone has λ = 0.2. Risk aversion is normal about 0.3, and the analyst ignores it."""
    like = risky_design()
    show("sd of r", "one λ", "two types: higher λ / lower", "their mean", "homogeneity rejected")
    for sigma in (0.0, 0.15, 0.3, 0.6):
        truth = q.Model(q.Logit(0.2), utility=q.RiskAversion(q.Normal(0.3, sigma), normalised=True))
        known, rows = q.RiskAversion(truth.utility.r.mean, normalised=True), []
        for _ in range(40):
            data = q.simulate(truth, like, rng)
            # The mean risk aversion is known, so only its spread is left to be mistaken.
            data = [q.Observations.of(known(each.game), each.choices) for each in data]
            one, two = (q.fit(q.Logit(lam), data) for lam in (None, q.Types.free(2)))
            low, high = two.model.lam.values
            rejected = q.homogeneity_test(two, data, 99).p_value <= 0.05
            rows.append((one.model.lam, high / low, two.model.mean_lam, rejected))
        show(sigma, *np.median(rows, 0)[:3], f"{np.mean(rows, 0)[3]:.0%}")


def joint_coverage(replications=300):
    """Two types of λ and, independently, two of risk aversion."""
    like, lams = risky_design(), q.Logit(q.Types([0.1, 0.4]))
    truth = q.Model(lams, utility=q.RiskAversion(q.Types([0.0, 0.6]), normalised=True))
    free = q.Model(
        q.Logit(q.Types.free(2)), utility=q.RiskAversion(q.Types.free(2), normalised=True)
    )
    values, covered = np.asarray(q.precision(truth, like).values), []
    for _ in range(replications):
        fit = jax.device_get(q.fit(free, q.simulate(truth, like, rng)))
        reach = special.stdtrit(fit.degrees_of_freedom, 0.975) * fit.errors
        covered.append(abs(fit.estimates - values) <= reach)
    show(*fit.names)
    show(*100 * np.mean(covered, 0))


if __name__ == "__main__":
    run_sections([tuned_games, mistaken_tastes, joint_coverage])
