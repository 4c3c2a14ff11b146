"""From the saved fits of release 0.1, which named its internal classes, to version 2."""

from typing import Any

import numpy as np

NOTES = (None, "fixed", "on_boundary", "unidentified", "beyond_limit", "few_clusters")
"""Version 2's word for each number that version 1 stored."""

_NOISES = ("Gumbel", "Normal", "Logistic", "Laplace", "Cauchy", "Custom")
_TYPES = {name: f"noise.{name}" for name in _NOISES} | {
    name: name
    for name in (
        *("Model", "Logit", "Probit", "RandomUtility", "LevelK", "CognitiveHierarchy"),
        *(
            "Types",
            "Uniform",
            "Gamma",
            "LogNormal",
            "RiskAversion",
            "InequityAversion",
            "GameParams",
        ),
    )
}
_RENAMED = {"draws": "noise", "log_pdf_fn": "log_pdf", "log_cdf_fn": "log_cdf", "on_grid": "grid"}
_ADDED: dict[str, dict] = {
    "Model": {"origins": {"dict": {}}},
    "RiskAversion": {"normalised": False},
}


def _model(stored: Any) -> Any:
    match stored:
        case {"array": values, "dtype": dtype, "shape": shape}:
            return {"array": values, "dtype": dtype, "shape": shape}
        case {"class": name, "fields": fields} if name in _TYPES:
            arguments = {_RENAMED.get(key, key): _model(each) for key, each in fields.items()}
            return {"type": _TYPES[name], "arguments": _ADDED.get(name, {}) | arguments}
        case {"class": name, "fields": fields}:
            return {"own_type": name, "arguments": {k: _model(v) for k, v in fields.items()}}
        case {"function": name}:
            return {"own_function": name}
        case {"dict": entries}:
            return {"dict": {key: _model(each) for key, each in entries.items()}}
        case {"tuple": items}:
            return list(map(_model, items))
        case {"list": items}:
            return {"list": list(map(_model, items))}
    return stored


def _plain(stored: Any) -> Any:
    """Without the names of classes and containers."""
    match stored:
        case {"fields": fields}:
            return {key: _plain(each) for key, each in fields.items()}
        case {"tuple": items}:
            return list(map(_plain, items))
        case {"array": values} | {"status": values}:
            return values
    return stored


def _game(fit: dict[str, Any], place: dict[str, Any], stack: dict[str, Any], tupled: bool) -> dict:
    sizes, row = place["sizes"], place["row"]
    starts = place["offset"] + np.cumsum([0, *sizes])
    # Small games of several shapes were padded into one stack with two players.
    play = {
        name: [
            each[row][:size]
            for each, size in zip(stack[name] if tupled else [stack[name]], sizes, strict=False)
        ]
        for name in ("probs", "log_probs", "payoffs")
    }
    by_strategy = {
        name: [fit[field][start : start + size] for start, size in zip(starts, sizes, strict=False)]
        for name, field in (("counts", "observed"), ("log_prob_slopes", "log_prob_slopes"))
    }
    return (
        {name: place[name] for name in ("name", "game", "labels")}
        | {name: stack[name][row] for name in ("status", "residual", "folds", "bifurcations")}
        | {"points": [[size] for size in sizes], "told_by": "", "columns": 0}
        | {"per_player": tupled and len(stack["probs"]) == len(sizes), **play, **by_strategy}
    )


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    fields = stored["fit"]["fields"]
    fit, stacks = _plain(stored["fit"]), fields["solutions"]["fields"]["stacks"]["tuple"]
    layout, options, model = fit["layout"], fit["options"], _model(fields["model"])
    clusters = layout["num_clusters"]
    # These errors went with t and one degree fewer than the clusters. Design effects were not kept.
    more = {"degrees_of_freedom": clusters - 1 if clusters else "inf", "design_effect": None}
    columns = zip(fit["names"], fit["estimates"], fit["errors"], fit["notes"], strict=True)
    tupled = ["tuple" in stack["fields"]["probs"] for stack in stacks]
    posterior = fit["posterior"] and dict(zip(("probs", "values"), fit["posterior"], strict=True))
    named = len(set(layout["subjects"])) or clusters * (options["cluster"] == "subject")
    same = ("status", "ok", "loglik", "gradient_norm", "steps", "num_parameters", "covariance")
    return {name: fit[name] for name in same} | {
        "precision": fields["loglik"]["dtype"],
        "model": model,
        # The rule was not stored. It was the default unless a caller asked otherwise.
        "options": {"whole_branch": True} | options,
        "num_subjects": named or None,
        "num_clusters": clusters,
        "parameters": [
            {"name": name, "estimate": value, "std_error": error, "note": NOTES[note], **more}
            for name, value, error, note in columns
        ],
        "games": [
            _game(fit, place, fit["solutions"]["stacks"][place["stack"]], tupled[place["stack"]])
            for place in layout["places"]
        ],
        "posterior": posterior and {"subjects": layout["subjects"], **posterior},
    }
