"""Fits as JSON, in the words that users see. Loading runs no code from the file.

`docs/saved-fits.md` is the schema. Any change to it needs a new version, and a migration.
"""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from quantal.arrays import fetched
from quantal.behaviour.model import as_model, is_one_lam
from quantal.data.sample import Place
from quantal.equilibrium.solution import Solution
from quantal.estimation.coordinates import with_values
from quantal.estimation.problem import Options
from quantal.estimation.result import Fit, Solutions
from quantal.files import fits_version_1
from quantal.files.models import UserCodeMissing, deserialise_model, serialise_model
from quantal.games.form import Form, Labels, spans
from quantal.status import CODES, Status
from quantal.storage import read_text, write_atomically
from quantal.text import json_ready
from quantal.version import __version__

FORMAT, VERSION = "quantal.fit", 2
_NOTES = fits_version_1.NOTES
_PLAY = ("probs", "log_probs", "payoffs")
# The field that each stored key holds. A key stays the same when its field is renamed.
_FORM_FIELDS = frozendict(
    points="points", per_player="per_player", told_by="told_by", columns="columns"
)
_LABEL_FIELDS = frozendict(
    title="title",
    players="players",
    strategies="strategies",
    points="points",
    aliases="aliases",
    leaves="leaves",
    recipe="recipe",
)
_OPTION_FIELDS = frozendict(
    fixed="fixed", cluster="cluster", persistent="persistent", whole_branch="whole_branch"
)


def save_fit(fit: Fit, path: str | os.PathLike) -> None:
    """Write everything that the fit holds. An existing file is replaced only once that succeeds."""
    if np.ndim(fit.ok):
        raise ValueError("this is a batch of fits; save one at a time")
    stored = {"format": FORMAT, "version": VERSION, "written_by": __version__, **_stored(fit)}
    write_atomically(Path(path), json.dumps(json_ready(stored), allow_nan=False).encode())


def _stored(fit: Fit) -> dict[str, Any]:
    joined, observed, slopes = fetched((fit.solutions.joined, fit.observed, fit.log_prob_slopes))
    effects = [None] * len(fit.names) if fit.design_effects is None else fit.design_effects
    columns = fit.estimates, fit.errors, fit.degrees_of_freedom, effects, fit.notes
    parameters = [
        {"name": name, "estimate": value, "std_error": error, "degrees_of_freedom": degrees}
        | {"design_effect": effect, "note": _NOTES[note]}
        for name, value, error, degrees, effect, note in zip(
            fit.names, *map(np.asarray, columns), strict=True
        )
    ]
    by_strategy = {
        "counts": observed,
        **dict(zip(_PLAY, joined.play, strict=True)),
        "log_prob_slopes": slopes,
    }
    games = [
        {"name": place.name, "game": place.game, **_get_stored_fields(place.form, _FORM_FIELDS)}
        | {"labels": place.labels and _get_stored_fields(place.labels, _LABEL_FIELDS)}
        | {
            name: [array[span] for span in spans(place.sizes, place.offset)]
            for name, array in by_strategy.items()
        }
        | {"status": joined.status[row].name, "residual": joined.residual[row]}
        | {"folds": joined.folds[row], "bifurcations": joined.bifurcations[row]}
        for row, place in enumerate(fit.places)
    ]
    posterior = fit.posterior and {
        "probs": fit.posterior[0],
        "values": fit.posterior[1],
        "tastes": fit.posterior[2:],
    }
    return {
        "precision": observed.dtype.name,
        "model": serialise_model(fit.model),
        "options": _get_stored_fields(fit.options, _OPTION_FIELDS),
        "status": fit.status.name,
        "ok": fit.ok,
        "loglik": fit.loglik,
        "gradient_norm": fit.gradient_norm,
        "steps": fit.steps,
        "num_parameters": fit.num_parameters,
        "num_subjects": fit.num_subjects,
        "num_clusters": fit.num_clusters,
        "parameters": parameters,
        "covariance": fit.covariance,
        "games": games,
        "posterior": posterior and {"subjects": fit.subject_names, **posterior},
    }


def load_fit(path: str | os.PathLike, own: Iterable[Any] = ()) -> Fit:
    """Read a saved fit. `own` lists the classes and functions of yours that its model uses."""
    try:
        stored = json.loads(read_text(Path(path), "utf-8-sig"))
        format_, version = stored["format"], stored["version"]
    except json.JSONDecodeError, KeyError, TypeError, RecursionError:
        format_ = version = None
    if format_ != FORMAT:
        raise ValueError(f"{path} is not a saved fit")
    if version not in (1, VERSION):
        raise ValueError(
            f"{path} has format version {version}, from a newer quantal; upgrade to read it"
        )
    try:
        return _loaded(fits_version_1.migrated(stored) if version == 1 else stored, list(own))
    except UserCodeMissing as error:
        raise ValueError(
            f"{path} uses your own {error}; pass it, as load_fit(path, own=[{error}])"
        ) from None
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged ({error!r})") from None


def _loaded(stored: dict[str, Any], own: list[Any]) -> Fit:
    dtype = {"float32": np.float32, "float64": np.float64}[stored["precision"]]
    games, parameters, posterior = stored["games"], stored["parameters"], stored["posterior"]

    def column(rows: list[dict], name: str, kind: Any = dtype) -> np.ndarray:
        return np.array([row[name] for row in rows], kind)

    def by_strategy(name: str) -> np.ndarray:
        return np.array([x for game in games for player in game[name] for x in player], dtype)

    places, offset = [], 0
    for game in games:
        sizes = tuple(map(len, game["counts"]))
        labels = game["labels"] and Labels(**_read_fields(game["labels"], _LABEL_FIELDS))
        form = Form(**_read_fields(game, _FORM_FIELDS))
        if form.sizes != sizes:
            raise ValueError("a game's points do not match its counts")
        places.append(Place(game["name"], game["game"], offset, form, labels))
        offset += sum(sizes)
    if any(len(by_strategy(name)) != offset for name in _PLAY):
        raise ValueError("the games' predictions do not match their counts")
    codes = np.array([CODES[game["status"]] for game in games], np.int32)
    passed = [column(games, name, np.int32) for name in ("folds", "bifurcations")]
    joined = Solution.of(list(map(by_strategy, _PLAY)), codes, column(games, "residual"), passed)
    names, errors = tuple(row["name"] for row in parameters), column(parameters, "std_error")
    options = _read_fields(stored["options"], _OPTION_FIELDS)
    model = deserialise_model(stored["model"], own, dtype)
    effects = column(parameters, "design_effect")
    shaped = with_values(as_model(model), names, errors)
    options["whole_branch"] &= is_one_lam(as_model(model))
    fit = Fit(
        model=model,
        loglik=np.array(stored["loglik"], dtype),
        solutions=Solutions(joined, tuple(places)),
        ok=np.array(stored["ok"], bool),
        status=Status(np.array(CODES[stored["status"]], np.int32)),
        std_errors=shaped if as_model(model) is model else shaped.response,
        estimates=column(parameters, "estimate"),
        errors=errors,
        covariance=np.array(stored["covariance"], dtype).reshape(len(names), len(names)),
        notes=np.array([_NOTES.index(row["note"]) for row in parameters], np.int32),
        gradient_norm=np.array(stored["gradient_norm"], dtype),
        steps=np.array(stored["steps"], np.int32),
        observed=by_strategy("counts"),
        log_prob_slopes=by_strategy("log_prob_slopes"),
        posterior=posterior
        and tuple(
            np.array(each, dtype)
            for each in (posterior["probs"], posterior["values"], *posterior.get("tastes", ()))
        ),
        degrees_of_freedom=column(parameters, "degrees_of_freedom"),
        design_effects=None if np.isnan(effects).all() else effects,
        names=names,
        num_parameters=stored["num_parameters"],
        options=Options(**options),
        subject_names=tuple(posterior["subjects"]) if posterior else (),
        num_subjects=stored["num_subjects"],
        num_clusters=stored["num_clusters"],
    )
    return jax.tree.map(lambda a: jax.device_put(a) if isinstance(a, np.ndarray) else a, fit)


def _get_stored_fields(value: Any, field_names: Mapping[str, str]) -> dict[str, Any]:
    return {key: getattr(value, name) for key, name in field_names.items()}


def _read_fields(stored: Mapping[str, Any], field_names: Mapping[str, str]) -> dict[str, Any]:
    """Return the fields by their own names. Version 1 lacks some keys, which have defaults."""
    return {name: _tuples(stored[key]) for key, name in field_names.items() if key in stored}


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
