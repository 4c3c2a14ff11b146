import dataclasses

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import quantal as q
from quantal.reports.table import readable

DATA = [
    q.Observations(q.DiscreteChoice([gap, 0.0]), n) for gap, n in [(1, [70, 30]), (4, [85, 15])]
]


@pytest.fixture(scope="module")
def fits():
    return {"one λ": q.fit(q.Logit(), DATA), "<b>$x_1$ | 100%": q.fit(q.Logit(), DATA[:1])}


def test_the_numbers_and_their_units(fits):
    table = q.table(fits, "dollar")
    frame, fit = table.to_frame()["one λ"], fits["one λ"]
    assert_allclose(frame["λ (per dollar)"], [fit.model.lam, fit.std_errors.lam])
    assert_allclose(
        [frame[name, ""] for name in ("AIC", "BIC", "choices")], [fit.aic, fit.bic, 200]
    )
    # The second is logit(0.7), with an error of 1 / sqrt(21).
    assert "0.847" in str(table) and "(0.22)" in str(table)


def test_names_stay_text_in_every_format(fits):
    table = q.table(fits)
    assert r"{\textless{}b\textgreater{}\$x\_1\$ \textbar{} 100\%}" in table.to_latex()
    assert table.to_latex().isascii()
    assert r"\<b\>\$x\_1\$ \| 100%" in table.to_markdown()
    assert "<b>" not in table._repr_html_()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("role2.lam.values[0]", "λ, type 1 (role 2)"),
        ("lam.weights[1]", "share of type 2"),
        ("weights[0]", "share of level 0"),
        ("r.sigma", "σ of relative risk aversion"),
        ("effects.arm=a.b", "effect of arm=a.b on log λ"),
        ("tremble", "tremble"),
    ],
)
def test_readable_names(name, words):
    assert readable(name) == words


def test_an_audit_says_when_the_mean_depends_on_the_model():
    audit = q.audit(DATA, models=[])
    aic = pd.DataFrame({"aic": [100.0, 90, 91]}, ["one lam", "uniform", "two types"])

    def headline(*means):
        rows = [(mean, 0.1, 0.9, 0.1 / mean) for mean in means]
        table = pd.DataFrame(rows, aic.index[1:], audit.means.columns)
        return dataclasses.replace(audit, means=table, comparison=aic).headline()[1]

    assert "depends on the model: it is 0.12 (0.1 to 0.9) under uniform, 0.39" in headline(
        0.12, 0.39
    )
    assert "is 0.2 (95% interval 0.1 to 0.9), and the single lam is 50%" in headline(0.2, 0.21)
    assert_allclose(audit.play()["Nash limit"], [1, 0, 1, 0])


def test_a_notebook_shows_results_as_they_print(fits):
    formatter = pytest.importorskip("IPython.core.formatters").DisplayFormatter()
    for result in (fits["one λ"], q.table(fits)):
        assert formatter.format(result)[0]["text/plain"] == str(result)
    assert "<table" in formatter.format(q.table(fits))[0]["text/html"]
