"""Many players keep the tracer's program short."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import quantal as q
from quantal.games import tables


def random_game(sizes, seed=0):
    return q.NormalFormGame(*np.random.default_rng(seed).random((len(sizes), *sizes)))


def test_the_program_does_not_grow_with_the_players():
    def operations(players):
        text = jax.jit(q.solve).lower(random_game((2,) * players), q.Logit(3.0)).as_text()
        return text.count("stablehlo.")

    # Sixteen players still bring sixteen tables, and take sixteen sets of results away.
    assert operations(16) < 1.1 * operations(4)


@pytest.mark.slow
def test_players_taken_together_give_what_they_give_one_by_one(monkeypatch):
    game = random_game(sizes := (2, 3, 1, 2, 2))
    responses = (q.Logit(30.0), q.Probit(4.0), *[q.Logit(q.Types([2.0, 40.0]))] * (len(sizes) - 2))

    def results():
        def first(game):
            solution = q.solve(game, responses)
            return solution.log_probs[1][0], solution.play

        return jax.jit(jax.grad(first, has_aux=True))(game)

    together = results()
    monkeypatch.setattr(tables, "_MOST_SEPARATE_PLAYERS", 9)
    jax.clear_caches()
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-9), together, results())
    jax.clear_caches()


@pytest.mark.slow
def test_many_players_are_traced_and_fitted():
    game = random_game((2, 3, 2, 2, 2), seed=1)
    branch = q.trace(game)
    lam, probs = branch.lam[25], [each[25] for each in branch.probs]
    for x, payoffs in zip(probs, game.expected_payoffs(tuple(probs)), strict=True):
        assert_allclose(x, jax.nn.softmax(lam * payoffs), atol=1e-9)
    assert list(branch.to_frame())[-3:] == ["4:2", "5:1", "5:2"]
    assert_allclose(branch.max_lam * game.payoff_ranges().max(), 1e6)
    assert_allclose(q.fit(q.Logit(), q.Observations(game, probs)).model.lam, lam, rtol=1e-7)
