"""Do 95% intervals cover on large, regular designs? 1,000 replications each."""

from common import run_sections, show

import jax
import numpy as np

import quantal as q

REPLICATIONS = 1000
STAKES = [
    q.SymmetricGame(stakes * np.array([[1.0, 1.5], [0.5, 0.0]])) for stakes in (0.1, 0.3, 1, 3)
]
LAB = q.design(STAKES, subjects=200, rounds=10)
RANDOM = [q.NormalFormGame(*tables) for tables in np.random.default_rng(0).random((8, 2, 2, 2))]
ROLES = q.design(RANDOM, subjects=600, rounds=10)
CHICKEN = q.design(q.SymmetricGame([[0.0, 4.0], [1.0, 0.0]]), subjects=2000, rounds=10)
TWO_TYPES = q.Logit(q.Types([0.5, 5.0], [0.4, 0.6]))


def coverage(name, truth, start, design, **options):
    true = np.hstack(jax.tree.leaves(truth))
    fits = [
        q.fit(start, q.simulate(truth, design, seed), starts=2, **options)
        for seed in range(REPLICATIONS)
    ]
    estimates, errors = (
        np.array([np.hstack(jax.tree.leaves(getattr(fit, part))) for fit in fits])
        for part in ("model", "std_errors")
    )
    covered = (abs(estimates - true) < 1.96 * errors).mean(0)
    show(name, covered.round(3).tolist(), int(np.isnan(errors).any(1).sum()))
    jax.clear_caches()


def populations():
    show("model", "coverage of each parameter", "fits without errors")
    coverage("one λ", q.Logit(2.0), q.Logit(), LAB)
    coverage("one λ, probit", q.Probit(2.0), q.Probit(), LAB)
    coverage("two types", TWO_TYPES, q.Logit(q.Types.free(2)), LAB)
    coverage("uniform", q.Logit(q.Uniform(1.0, 4.0)), q.Logit(q.Uniform()), LAB)
    coverage("gamma", q.Logit(q.Gamma(2.0, 1.0)), q.Logit(q.Gamma()), LAB)
    coverage("log-normal", q.Logit(q.LogNormal(0.5, 0.7)), q.Logit(q.LogNormal()), LAB)


def other_models():
    show("model", "coverage of each parameter", "fits without errors")
    coverage("one λ for each role", (q.Logit(2.0), q.Logit(6.0)), (q.Logit(), q.Logit()), ROLES)
    coverage("level-k", q.LevelK(5.0, [0.3, 0.4, 0.3]), q.LevelK(), ROLES)
    coverage("cognitive hierarchy", q.CognitiveHierarchy(8.0, 1.2), q.CognitiveHierarchy(), ROLES)
    for name, truth, start in [
        ("risk aversion", {"utility": q.RiskAversion(0.4)}, {"utility": q.RiskAversion()}),
        (
            "inequity aversion",
            {"utility": q.InequityAversion(0.5, 0.25)},
            {"utility": q.InequityAversion()},
        ),
        ("λ by round", {"effects": {"round": 0.1}}, {"effects": ["round"]}),
    ]:
        coverage(name, q.Model(q.Logit(2.0), **truth), q.Model(q.Logit(), **start), ROLES)


def empirical_payoffs():
    show("model", "coverage of each parameter", "fits without errors")
    for cluster in ("subject", None):
        start = q.Model(q.Logit(), empirical=True)
        coverage(f"empirical, cluster={cluster}", q.Logit(2.0), start, CHICKEN, cluster=cluster)


run_sections([populations, other_models, empirical_payoffs])
