"""Games of several shapes share one compilation, and nothing else about their fit changes."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import quantal as q
from quantal.behaviour.model import as_model
from quantal.estimation.problem import Options, arrange
from quantal.games import padded as padding


def mixed_shapes(seed, shapes):
    rng = np.random.default_rng(seed)
    games = [q.SymmetricGame(rng.random((3, 3))), q.DiscreteChoice(rng.random(2))]
    games += [q.NormalFormGame(*rng.random((len(shape), *shape))) for shape in shapes]
    subject = np.repeat(np.arange(60), 5)

    def played(game, **more):
        role = subject % len(game.sizes)
        # Every other pair of subjects leans to the strategies that do well against uniform play.
        payoffs = [np.asarray(each) for each in game.expected_payoffs(game.uniform_play())]
        lams = np.where(subject % 4 < 2, 1, 9)
        chosen = [
            np.argmax(lam * payoffs[own] + rng.gumbel(size=len(payoffs[own])))
            for lam, own in zip(lams, role, strict=True)
        ]
        return q.Observations.from_choices(game, chosen, role=role, subject=subject, **more)

    return [played(games[0], exchange_rate=2), *map(played, games[1:])]


def num_stacks(model, data):
    return len(arrange(as_model(model), data, Options((), None, False))[1].stacks)


@pytest.mark.slow
def test_each_game_gets_its_own_equilibrium_and_shape(tmp_path):
    data = mixed_shapes(0, [(2, 3), (2, 2, 2)])
    q.save_fit(q.fit(q.Logit(), data), tmp_path / "fit.json")
    fit = q.load_fit(tmp_path / "fit.json")
    for each, fitted in zip(data, fit.solutions, strict=True):
        alone = q.solve(each.game.scaled(each.exchange_rate or 1.0), fit.model)
        for name in ("probs", "log_probs", "payoffs"):
            jax.tree.map(assert_allclose, getattr(fitted, name), getattr(alone, name))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        q.Logit(),
        pytest.param(
            q.Model((q.Logit(q.Types.free(2)), q.Logit()), empirical=True), marks=pytest.mark.slow
        ),
        q.CognitiveHierarchy(top_level=2),
    ],
    ids=["one lam", "empirical types by role", "hierarchy"],
)
def test_padding_changes_no_estimate(model, monkeypatch):
    data = mixed_shapes(1, [(2, 3)])[::2]
    padded = q.fit(model, data)
    assert num_stacks(model, data) == 1
    monkeypatch.setattr(padding, "_MAX_GAMES", 0)
    plain = q.fit(model, data)
    assert num_stacks(model, data) == 2
    assert_allclose(padded.loglik, plain.loglik, rtol=1e-12)
    assert_allclose(padded.estimates, plain.estimates, rtol=1e-6)
    assert_allclose(padded.errors, plain.errors, rtol=1e-5)
    assert_allclose(padded.predictions().predicted, plain.predictions().predicted, rtol=1e-6)


@pytest.mark.slow
def test_the_likelihood_of_padded_games_is_the_sum_of_their_own():
    data, model = mixed_shapes(2, [(2, 3)])[::2], q.Logit(q.Gamma(2.0, 3.0))
    logs = [q.solve(d.game.scaled(d.exchange_rate or 1.0), model).log_probs for d in data]
    by_hand = np.hstack(jax.tree.leaves([d.counts for d in data])) @ np.hstack(
        jax.tree.leaves(logs)
    )
    assert_allclose(q.loglik(model, data, persistent=False), by_hand, rtol=1e-9)
