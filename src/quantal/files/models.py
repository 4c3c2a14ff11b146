"""Conversion of a model to and from the JSON of a saved fit."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from numpy.typing import DTypeLike

from quantal.files.model_schema import STORED_TYPES

_TYPE_NAMES = frozendict({stored.cls: name for name, stored in STORED_TYPES.items()})


class UserCodeMissing(Exception):
    """The model uses the user's class or function of this name, which was not supplied."""


def serialise_model(value: Any) -> Any:
    """Return `value`, a model or any part of one, as dicts, lists, arrays and scalars."""
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return _serialise_array(value)
    if name := _TYPE_NAMES.get(type(value)):
        arguments = _serialise_fields(value, STORED_TYPES[name].field_names)
        if not arguments.get("support", True):
            del arguments["support"]
        return {"type": name, "arguments": arguments}
    if isinstance(value, eqx.Module) or hasattr(value, "_fields"):
        arguments = _serialise_fields(value, _get_user_field_names(type(value)))
        return {"own_type": type(value).__name__, "arguments": arguments}
    if isinstance(value, dict | frozendict):
        return {"dict": {key: serialise_model(item) for key, item in value.items()}}
    if isinstance(value, tuple):
        return list(map(serialise_model, value))
    if isinstance(value, list):
        return {"list": list(map(serialise_model, value))}
    if callable(value):
        return {"own_function": getattr(value, "__name__", type(value).__name__)}
    return value


def _serialise_array(array: jax.Array | np.ndarray | np.generic) -> dict[str, Any]:
    stored: dict[str, Any] = {"array": array}
    if array.dtype.kind != "f":
        stored["dtype"] = array.dtype.name
    if not array.size:
        stored["shape"] = array.shape
    return stored


def _serialise_fields(value: Any, field_names: Mapping[str, str]) -> dict[str, Any]:
    return {key: serialise_model(getattr(value, name)) for key, name in field_names.items()}


def _get_user_field_names(cls: type) -> dict[str, str]:
    """Return the keys of a user's module or named tuple, which are its field names."""
    names = getattr(cls, "_fields", None) or [
        field.name for field in dataclasses.fields(cls) if not field.metadata.get("is_derived")
    ]
    return {name: name for name in names}


def deserialise_model(stored: Any, user_code: Sequence[Any], dtype: DTypeLike) -> Any:
    """Invert `serialise_model`.

    Args:
        stored: The parsed JSON.
        user_code: The user's classes and functions that `stored` may name.
        dtype: The precision of floating-point arrays.

    Raises:
        UserCodeMissing: If `stored` names a class or function that is not in `user_code`.
    """
    user_code_by_name = {item.__name__: item for item in user_code}

    def deserialise(value: Any) -> Any:
        match value:
            case {"array": numbers}:
                array = np.array(numbers, np.dtype(value.get("dtype", dtype)))
                return array.reshape(value.get("shape", array.shape))
            case {"own_type": name} | {"own_function": name} if name not in user_code_by_name:
                raise UserCodeMissing(name)
            case {"own_function": name}:
                return user_code_by_name[name]
            case {"own_type": name, "arguments": arguments}:
                return _build_instance(user_code_by_name[name], deserialise({"dict": arguments}))
            case {"type": name, "arguments": arguments}:
                cls, field_names = STORED_TYPES[name]
                fields = {field_names[key]: item for key, item in arguments.items()}
                return _build_instance(cls, deserialise({"dict": fields}))
            case {"dict": entries}:
                return {key: deserialise(item) for key, item in entries.items()}
            case {"list": items}:
                return list(map(deserialise, items))
            case list():
                return tuple(map(deserialise, value))
        return value

    return deserialise(stored)


def _build_instance(cls: type[Any], values: Mapping[str, Any]) -> Any:
    """Set the fields of `cls` without its constructor, which rejects infinite and NaN estimates."""
    if issubclass(cls, tuple):
        return cls(**values)
    module: Any = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name not in values and field.default is not dataclasses.MISSING:
            if field.metadata.get("is_derived"):
                object.__setattr__(module, field.name, field.default)
            continue
        value = values[field.name]
        if field.name == "support" and value:
            # JSON stores an infinite bound as text.
            value = (*map(float, value[:2]), value[2])
        if isinstance(field.default, frozendict):
            value = frozendict(value)
        object.__setattr__(module, field.name, value)
    return module
