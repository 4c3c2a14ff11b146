"""Saved fits open whole. Releases 0.1 and 0.2 wrote `stored/fits_v1` and `stored/fits_v2`."""

import dataclasses
import inspect
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.scipy.stats import norm
from known_games import Trembles
from numpy.testing import assert_allclose, assert_array_equal
from stored_fits import CASES, USER_CODE

import quantal as q
from quantal.files.model_schema import STORED_TYPES
from quantal.parameters import Valued

STORED = Path(__file__).parents[1] / "stored/fits_v1"
STORED_V2 = STORED.with_name("fits_v2")
CHOICES = [q.DiscreteChoice([gap, 0.0], title=f"gap {gap}") for gap in (0.3, 2.0)]


def doubled(game):
    return game.scaled(2.0)


OWN = [Trembles, doubled, norm.logpdf, norm.logcdf]


def numbers_in(stored):
    if isinstance(stored, dict):
        if "array" in stored:
            return np.ravel(np.array(stored["array"], float)).tolist()
        stored = list(stored.values())
    return [x for each in stored for x in numbers_in(each)] if isinstance(stored, list) else []


def assert_same(first, second):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    jax.tree.map(assert_array_equal, first, second)
    assert str(first) == str(second)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.json")), ids=lambda path: path.stem)
def test_every_model_of_the_first_release(path, tmp_path):
    fields, fit = json.loads(path.read_text())["fit"]["fields"], q.load_fit(path, OWN)
    for name in ("model", "std_errors", "loglik", "estimates", "errors", "covariance", "posterior"):
        arrays = [np.ravel(a) for a in jax.tree.leaves(getattr(fit, name)) if not callable(a)]
        assert_array_equal(np.concatenate([[], *arrays]), numbers_in(fields[name]))
    assert fit.status.name == fields["status"]["status"]
    assert type(fit.model).__name__ == fields["model"].get("class", "tuple")
    assert list(fit.names) == fields["names"]["tuple"]
    q.save_fit(fit, tmp_path / "fit.json")
    assert_same(q.load_fit(tmp_path / "fit.json", OWN), fit)


def test_padded_games_of_the_first_release_get_their_own_shapes_back():
    fit = q.load_fit(STORED / "mixed_shapes.json")
    shapes = [jax.tree.map(len, solution.probs) for solution in fit.solutions]
    assert shapes == [2, (2, 2), 3, 2, (2, 2, 2)]
    assert fit.predictions()["count"].tolist()[:11] == [60, 40, 70, 30, 35, 65, 2, 5, 13, 85, 15]
    assert_allclose(fit.solutions[3].probs, q.solve(CHOICES[1], fit.model).probs)
    assert_allclose(np.log(fit.predictions().predicted) @ np.asarray(fit.observed), fit.loglik)


def test_a_fit_of_the_first_release_gets_intervals():
    fit = q.load_fit(STORED / "one_lam.json")
    lower, upper = q.profile(fit, q.read_experiment("ochs_1995"))["lam"]
    assert 0 < lower < fit.model.lam < upper


@pytest.mark.parametrize("name", CASES)
def test_a_version_2_fit_is_saved_again_unchanged(name, tmp_path):
    path = STORED_V2 / f"{name}.json"
    expected = json.loads(path.read_text()) | {"written_by": q.__version__}
    fit = q.load_fit(path, USER_CODE)
    assert type(fit.model) is type(CASES[name].model)
    assert fit.status.name == expected["status"]
    q.save_fit(fit, tmp_path / "fit.json")
    assert json.loads((tmp_path / "fit.json").read_text()) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(CASES.keys() - {"infinite", "negative_cost"}))
def test_a_version_2_model_has_its_stored_loglik(name):
    fit = q.load_fit(STORED_V2 / f"{name}.json", USER_CODE)
    assert_allclose(q.loglik(fit.model, CASES[name].build_data()), fit.loglik, rtol=1e-9)


def test_a_stored_parameter_outside_its_bounds_opens_and_is_named_when_used():
    fit = q.load_fit(STORED_V2 / "negative_cost.json")
    assert "-0.0503826" in str(fit)
    with pytest.raises(ValueError, match="cost must be finite and at least 0"):
        q.loglik(fit.model, CASES["negative_cost"].build_data())


def test_the_schema_has_every_field_of_every_public_class():
    exported = [getattr(q, name) for name in q.__all__] + list(vars(q.noise).values())
    public_classes = {
        value
        for value in exported
        if inspect.isclass(value) and issubclass(value, Valued | q.noise.Noise)
        if not inspect.isabstract(value)
    }
    assert {stored.cls for stored in STORED_TYPES.values()} == public_classes
    for cls, field_names in STORED_TYPES.values():
        fields = [field for field in dataclasses.fields(cls) if "is_derived" not in field.metadata]
        assert sorted(field_names.values()) == sorted(field.name for field in fields)


def test_a_new_fit_is_saved_whole_and_in_plain_words(tmp_path):
    data = q.simulate(q.Logit(q.Types([0.5, 5.0])), q.design(CHOICES, 40, 10))
    fit = q.fit(q.Logit(q.Types.free(2)), data)
    q.save_fit(fit, tmp_path / "fit.json")
    assert_same(q.load_fit(tmp_path / "fit.json"), fit)
    stored = json.loads((tmp_path / "fit.json").read_text())
    assert (stored["version"], stored["model"]["type"]) == (2, "Logit")
    assert stored["parameters"][4]["name"] == "lam.mean"
    assert stored["games"][1]["counts"] == [data[1].counts.tolist()]
    schema = (Path(__file__).parents[2] / "docs/saved-fits.md").read_text()
    for key in (*stored, *stored["parameters"][0], *stored["games"][0], *stored["options"]):
        assert f"`{key}`" in schema


def test_a_file_that_cannot_be_read_says_why(tmp_path):
    with pytest.raises(ValueError, match=r"own=\[Trembles\]"):
        q.load_fit(STORED / "own.json")
    q.save_fit(q.load_fit(STORED / "roles.json"), tmp_path / "fit.json")
    stored = json.loads((tmp_path / "fit.json").read_text())
    for change, message in (
        ({"version": 3}, "newer"),
        ({"format": "other"}, "not a saved fit"),
        ({"model": {"type": "save_fit", "arguments": {}}}, "damaged"),
        ({"games": [stored["games"][0] | {"probs": [[1.0]]}]}, "damaged"),
    ):
        (tmp_path / "fit.json").write_text(json.dumps(stored | change))
        with pytest.raises(ValueError, match=message):
            q.load_fit(tmp_path / "fit.json")
