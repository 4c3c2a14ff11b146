"""The default cluster: sessions where there are enough, and otherwise subjects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import quantal as q

GAMES = [q.DiscreteChoice([gap, 0.0]) for gap in (0.5, 1.0)]


def simulate(games=GAMES, sessions=6):
    return q.simulate(q.Logit(1.0), q.design(games, 36, 4, sessions=sessions))


def test_six_sessions_are_the_clusters():
    data = simulate()
    fit = q.fit(q.Logit(), data)
    assert "clustered by session (6)" in str(fit)
    assert_allclose(fit.errors, q.fit(q.Logit(), data, cluster="session").errors)
    assert "6 clusters by session" in q.equality_test(q.Logit(), data).method


def test_subjects_are_the_clusters_if_sessions_are_few_or_shared():
    assert "clustered by subject (36)" in str(q.fit(q.Logit(), simulate(sessions=5)))
    first, second = simulate()
    columns = second.choices.columns | {"session": second.column("session") + 6}
    returned = q.Observations.from_choices(second.game, second.choices.strategy, **columns)
    assert "clustered by subject (36)" in str(q.fit(q.Logit(), [first, returned]))


def test_a_test_needs_two_sessions_for_each_level():
    data = simulate({str(arm): GAMES[0] for arm in range(4)}, sessions=7)
    assert q.fit(q.Logit(), data).options.cluster == "session"
    assert "36 clusters by subject" in q.equality_test(q.Logit(), data, "treatment").method


@pytest.mark.slow
def test_the_audit_of_learners_in_sessions(shared):
    directory = shared / "data/cason_friedman_hopkins_2010_matches"
    choices = pd.read_csv(directory / "choices.csv")
    choices["exchange_rate"] = np.where(choices.game.str.endswith("high"), 0.05, 0.02)
    data = q.read_experiment(directory, choices)
    audit = q.audit(data, models=["two types", "uniform", "cognitive hierarchy"])
    assert_allclose(audit.tests[1].p_value, 0.039, atol=5e-4)
    assert "cannot tell whether people differ in lam" in audit.headline()[0]
    assert "learning" in audit.headline()[0]
    assert audit.fits["uniform"].status == "infinite"
    assert "uniform" not in " ".join(audit.headline())
    assert list(audit.means.index) == ["two types"]
    scores = audit.comparison.held_out_shares
    assert_allclose(scores[["one lam", "cognitive hierarchy"]], [-15673, -15713], atol=0.5)
    assert "left-out games: two types" in " ".join(audit.findings())
    assert audit.comparison.loglik.idxmax() == "saturated"
    assert np.isfinite(audit.by_game.std_error).all()
