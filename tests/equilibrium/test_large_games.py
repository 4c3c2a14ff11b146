"""The traveler's dilemma, whose branch has more folds the more claims there are."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import quantal as q


def travelers_dilemma(highest):
    claims = np.arange(2.0, highest + 1)
    return q.SymmetricGame(
        np.minimum(claims[:, None], claims) + 2 * np.sign(claims - claims[:, None])
    )


@pytest.mark.slow
def test_hundreds_of_folds_are_followed_to_the_end():
    game = travelers_dilemma(30)
    branch = q.trace(game)
    assert_allclose(branch.limit, np.eye(29)[0], atol=1e-12)
    assert branch.to_frame().folds.iloc[-1] == 734
    assert np.diff(branch.to_frame().folds).max() == 1
    assert q.fit(q.Logit(), q.Observations(game, 10 * np.eye(29)[0])).status == "infinite"


@pytest.mark.slow
def test_a_fit_does_not_depend_on_the_far_end():
    counts = np.zeros(99)
    counts[np.array([2, 50, 80, 90, 95, 99, 100]) - 2] = [3, 2, 4, 6, 10, 10, 15]
    fit = q.fit(q.Logit(), q.Observations(travelers_dilemma(100), counts))
    assert fit.status == "ok"
    assert_allclose([fit.model.lam, fit.loglik], [0.095505, -194.3592], rtol=1e-5)


@pytest.mark.slow
def test_a_trace_that_must_stop_keeps_what_it_has():
    game = travelers_dilemma(36)
    branch = jax.jit(q.trace)(game)
    assert branch.status == "too_many_steps"
    assert np.isnan(branch.limit).all()
    lam, probs = branch.lam[50], branch.probs[50]
    assert_allclose(probs, jax.nn.softmax(lam * game.payoffs @ probs), atol=1e-8)
