"""Users' functions keep the meaning that they had when a game or a model was built."""

import functools
import pickle
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import quantal as q

COST = 0.1
CHOICE = q.DiscreteChoice([1.0, 0.0])


def pay_effort(own, lowest, _):
    return jnp.minimum(own, lowest) - COST * own


def compute_cost():
    return COST


def compute_first_probability(game, model):
    return float(q.solve(game, model).probs[0])


def test_a_group_keeps_the_global_that_it_was_built_with(monkeypatch):
    cheap = q.GroupGame(pay_effort, range(1, 8), 2, "min")
    assert_allclose(q.solve(cheap, q.Logit(3.0)).mean_action, 6.909, atol=1e-3)
    monkeypatch.setitem(globals(), "COST", 0.9)
    costly = q.GroupGame(pay_effort, range(1, 8), 2, "min")
    assert_allclose(q.solve(costly, q.Logit(3.0)).mean_action, 1.091, atol=1e-3)
    jax.clear_caches()
    assert_allclose(q.solve(cheap, q.Logit(3.0)).mean_action, 6.909, atol=1e-3)


def test_lambdas_from_a_comprehension_keep_their_own_values():
    gaps = (0.5, 2.0)
    games = [q.PopulationGame(lambda x, _: jnp.array([gap, 0]), 2) for gap in gaps]  # noqa: B023
    models = [q.Model(q.Logit(1.0), utility=lambda game: game.scaled(gap)) for gap in gaps]  # noqa: B023
    for gap, game, model in zip(gaps, games, models, strict=True):
        assert_allclose(compute_first_probability(game, q.Logit(1.0)), special.expit(gap))
        assert_allclose(compute_first_probability(CHOICE, model), special.expit(gap))


def test_values_are_copied_wherever_the_function_finds_them(monkeypatch):
    class Constants:
        gap = 1.0

    class Payoffs:
        gap = 1.0

        def compute(self, x, _):
            return jnp.array([self.gap, 0])

    array = np.ones(1)
    settings = {"gaps": [1.0]}
    namespace = types.SimpleNamespace(gap=1.0)
    module = types.ModuleType("settings")
    module.gap = 1.0
    instance = Payoffs()
    instance.gap = 1.0
    functions = [
        lambda x, _: jnp.array([array[0], 0]),
        lambda x, _: jnp.array([settings["gaps"][0], 0]),
        lambda x, _: jnp.array([namespace.gap, 0]),
        lambda x, _: jnp.array([module.gap, 0]),
        lambda x, _: jnp.array([Constants.gap, 0]),
        lambda x, _: jnp.array([10 * compute_cost(), 0]),
        functools.partial(lambda gaps, x, _: jnp.array([gaps[0], 0]), array),
        instance.compute,
    ]
    before = [q.PopulationGame(function, 2) for function in functions]
    array[0] = settings["gaps"][0] = namespace.gap = module.gap = Constants.gap = instance.gap = 2.0
    monkeypatch.setitem(globals(), "COST", 0.2)
    after = [q.PopulationGame(function, 2) for function in functions]
    for gap, games in ((1, before), (2, after)):
        assert_allclose([game.expected_payoffs(game.uniform_play())[0][0] for game in games], gap)
    assert not {game.payoff_fn for game in before} & {game.payoff_fn for game in after}


def test_equal_functions_share_a_program_and_survive_pickling(compilations):
    def build_game(cost):
        return q.GroupGame(lambda own, other, p: other - p * own, range(3), 2, "min", cost)

    q.solve(build_game(0.1), q.Logit(1.0))
    compilations.clear()
    q.solve(build_game(0.2), q.Logit(1.0))
    assert not compilations
    game = q.GroupGame(pay_effort, range(3), 2, "min")
    assert_allclose(pickle.loads(pickle.dumps(game)).payoffs, game.payoffs)


class ScaledUtility(eqx.Module):
    def __call__(self, game):
        return game.scaled(10 * COST)


class ScaledBeliefs(q.Behaviour):
    response: q.Logit

    def believed_payoffs(self, at, kind):
        return (10 * COST * at.game.payoffs,)


def respond_at_global_lam(payoffs):
    return jax.nn.softmax(10 * COST * payoffs)


@pytest.mark.parametrize(
    "build_model",
    [
        lambda: q.Model(q.Logit(1.0), utility=ScaledUtility()),
        lambda: ScaledBeliefs(q.Logit(1.0)),
        lambda: respond_at_global_lam,
    ],
    ids=["utility", "behaviour", "response"],
)
def test_no_program_outlives_a_global_that_it_read(build_model, monkeypatch):
    for cost in (0.1, 0.3):
        monkeypatch.setitem(globals(), "COST", cost)
        expected = special.expit(10 * cost)
        assert_allclose(compute_first_probability(CHOICE, build_model()), expected)
        assert_allclose(q.loglik(build_model(), q.Observations(CHOICE, [1, 0])), np.log(expected))
