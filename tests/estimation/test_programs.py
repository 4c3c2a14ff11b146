"""Programs are compiled for shapes, and not for data, clusters or, where possible, models."""

import numpy as np
import pytest

import quantal as q

TRUTH = q.Logit(q.Types([1.0, 8.0]))


def experiment(games, subjects, seed):
    tables = np.random.default_rng(seed).random((games, 2, 2))
    data = q.simulate(TRUTH, q.design(list(map(q.SymmetricGame, tables)), subjects, 4), seed)
    return [
        q.Observations.from_choices(
            each.game,
            each.choices.strategy,
            subject=(who := each.column("subject")),
            session=who % 7,
        )
        for each in data
    ]


@pytest.mark.parametrize("model", [q.Logit(), q.Logit(q.Types.free(2))], ids=["one lam", "types"])
def test_other_data_of_about_that_size_compile_nothing(model, compilations):
    def analyse(games, subjects, seed, cluster):
        data = experiment(games, subjects, seed)
        fit = q.fit(model, data, cluster=cluster)
        return (
            str(fit),
            q.profile(fit, data, fit.names[0]),
            q.bootstrap(fit, data, 5),
            fit.solutions[1],
        )

    analyse(3, 40, 0, "subject")
    compilations.clear()
    for arguments in ((3, 40, 1, "session"), (4, 57, 2, None)):
        analyse(*arguments)
    assert not compilations


@pytest.mark.slow
def test_a_second_density_compiles_only_its_own_parameters(compilations):
    data = [q.Observations(each.game, each.counts) for each in experiment(4, 40, 0)]
    q.fit(q.Logit(q.Gamma()), data)
    compilations.clear()
    q.fit(q.Logit(q.LogNormal()), data)
    assert len(compilations) <= 1


@pytest.mark.slow
def test_the_audit_fits_each_game_as_it_would_be_fitted_alone():
    rng = np.random.default_rng(0)
    games = [q.NormalFormGame(*tables) for tables in rng.integers(0, 9, (6, 2, 2, 2))]
    data = [q.Observations(game, tuple(rng.integers(0, 30, (2, 2)))) for game in games]
    data.append(
        q.Observations(
            q.NormalFormGame([[6, 6], [7.32, 1]], [[7, 7], [6, 4]]), ([654, 346], [716, 284])
        )
    )
    data.append(
        q.Observations(q.NormalFormGame([[2, 2], [1, 1]], [[2, 1], [2, 1]]), ([9, 0], [9, 0]))
    )
    table, alone = q.audit(data, models=[]).by_game, [q.fit(q.Logit(), each) for each in data]
    assert table.status.tolist() == [fit.status.name for fit in alone]
    assert {"ok", "past_fold", "infinite"} <= set(table.status)
    expected = [(fit.estimates[0], fit.errors[0], fit.loglik) for fit in alone]
    np.testing.assert_allclose(
        table[["lam", "std_error", "loglik"]], expected, rtol=1e-6, atol=1e-9
    )
