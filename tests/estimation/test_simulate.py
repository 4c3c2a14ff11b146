import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import quantal as q

TYPES = q.Logit(q.Types([0.5, 5.0]))
KEYS = jax.random.split(jax.random.key(0), 200)


@pytest.mark.slow
def test_subjects_are_simulated_and_fitted_under_vmap():
    like = q.design([q.DiscreteChoice([gap, 0.0]) for gap in (0.3, 1)], 50, 8)

    def trial(key):
        data = q.simulate(TYPES, like, key)
        return data, q.loglik(TYPES, data, by="subject"), q.fit(q.Logit(), data)

    data, by_subject, fits = jax.jit(jax.vmap(trial))(KEYS)
    assert np.all(data[0].counts.sum(1) == 400)
    # Clustered errors match the spread only if each subject kept its type.
    assert_allclose(fits.errors.mean(), fits.estimates.std(), 0.15)
    assert fits.design_effects.mean() > 2
    first = jax.tree.map(lambda a: a[0], data)
    assert_allclose(q.loglik(TYPES, first, by="subject"), by_subject[0])


@pytest.mark.parametrize("named", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_tree_is_played_out_under_jit(named):
    tree = q.library.centipede()
    like = (
        q.design(tree, 200) if named else q.Observations(tree, ([[50, 50], [0, 0]], [[0, 0]] * 2))
    )
    counts = jax.jit(jax.vmap(lambda key: q.simulate(TYPES, like, key)[0].counts))(KEYS)
    (first, third), (second, _) = counts
    assert np.all(first.sum(1) == 100) and np.array_equal(second.sum(1), first[:, 1])
    assert_allclose(third.sum(0)[0] / third.sum(), 0.62699759, atol=0.015)


@pytest.mark.slow
def test_signals_are_dealt_in_proportion_and_kept():
    game = q.Auction([1, 2, 8], range(9), prior=[1, 1, 2], overbid=False)
    (data,) = q.simulate(q.Logit(1.0), q.design(game, 4000, 10), seed=jax.random.key(1))
    assert data.counts.sum(1).tolist() == [10_000, 10_000, 20_000]
    assert_allclose(
        data.game.from_profile(data.shares), q.solve(game, q.Logit(1.0)).probs, atol=0.015
    )
