"""Users' functions may read globals and closures, which can change after JAX has traced them.

A game or a model therefore keeps a snapshot of each function, with copies of the values that it
reads. Code that cannot be copied, such as a method of a user's class, is fingerprinted instead, so
that programs compiled for an earlier value are discarded.
"""

import argparse
import contextlib
import copy
import dataclasses
import enum
import functools
import hashlib
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

_IMMUTABLE_TYPES = (bool, int, float, complex, str, bytes, range, np.generic, types.NoneType)
_INSTALLATION_DIRECTORIES = ("site-packages", "dist-packages")

# Equal snapshots are one object, so that games built from one function share compiled programs.
_snapshots: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
_fingerprints: weakref.WeakKeyDictionary[Any, Hashable] = weakref.WeakKeyDictionary()


class _Copy(NamedTuple):
    value: Any
    key: Any
    """Hashable, and equal for two copies only if they behave alike."""


class _SnapshotGlobals(dict):
    """Copied globals. A name that was not yet defined is looked up in the live `module_globals`."""

    def __init__(self, module_globals: dict[str, Any]):
        super().__init__({"__name__": module_globals.get("__name__")})
        self.module_globals = module_globals

    def __missing__(self, name: str) -> Any:
        return self.module_globals[name]


@functools.cache
def _is_library_module(name: str | None) -> bool:
    package = (name or "__main__").partition(".")[0]
    if package in sys.stdlib_module_names or package == "quantal":
        return package != "__main__"
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return package != "__main__" and any(part in path for part in _INSTALLATION_DIRECTORIES)


def _is_user_class(value_type: type) -> bool:
    return not _is_library_module(value_type.__module__)


def _is_assigned(cell: types.CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


class _Identity:
    """A key that compares by identity, and keeps its object alive so that no other has its id."""

    def __init__(self, value: Any):
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _share(value: Any) -> _Copy:
    return _Copy(value, _Identity(value))


def _copy_data(data: Any) -> _Copy:
    """Copy an array, a table or a set, whose key is a digest of its contents."""
    try:
        return _Copy(data.copy(), hashlib.sha256(pickle.dumps(data)).digest())
    except pickle.PicklingError, TypeError, AttributeError:
        return _share(data)


def _list_names(code: types.CodeType) -> Iterator[str]:
    """Yield the globals and attributes that `code`, or any code nested in it, refers to."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _list_names(constant)


class _Copier:
    """Copies what a function can read, recursively. Library code is shared, and not copied."""

    def __init__(self) -> None:
        self.functions: dict[int, _Copy] = {}
        self.open_containers: set[int] = set()

    def copy(self, value: Any, names: frozenset[str] = frozenset()) -> _Copy:
        """Return a copy of `value`. Of a module or a class, only attributes in `names` count."""
        if isinstance(value, _IMMUTABLE_TYPES):
            return _Copy(value, (type(value), repr(value)))
        if isinstance(value, types.FunctionType):
            return self._copy_function(value)
        if id(value) in self.open_containers or isinstance(value, jax.Array | enum.Enum):
            return _share(value)
        self.open_containers.add(id(value))
        try:
            return self._copy_container(value, names)
        finally:
            self.open_containers.remove(id(value))

    def _copy_container(self, value: Any, names: frozenset[str]) -> _Copy:
        if isinstance(value, types.ModuleType | type):
            return self._copy_namespace(value, names)
        if isinstance(value, types.MethodType):
            (function, instance), key = self.copy((value.__func__, value.__self__), names)
            return _Copy(types.MethodType(function, instance), (types.MethodType, key))
        if type(value) is functools.partial:
            (function, args, keywords), key = self.copy(
                (value.func, value.args, value.keywords), names
            )
            return _Copy(functools.partial(function, *args, **keywords), (functools.partial, key))
        if type(value) in (list, tuple):
            items = [self.copy(item, names) for item in value]
            keys = tuple(item.key for item in items)
            return _Copy(type(value)(item.value for item in items), (type(value), keys))
        if type(value) is dict:
            values, key = self.copy(list(value.values()), names)
            return _Copy(dict(zip(value, values, strict=True)), (dict, tuple(value), key))
        if isinstance(value, np.ndarray | set | dict) or hasattr(value, "to_numpy"):
            return _copy_data(value)
        is_settings = isinstance(value, types.SimpleNamespace | argparse.Namespace)
        if is_settings or (hasattr(value, "__dict__") and _is_user_class(type(value))):
            return self._copy_instance(value, names)
        return _share(value)

    def _copy_instance(self, instance: Any, names: frozenset[str]) -> _Copy:
        attributes = self.copy(dict(vars(instance)), names)
        duplicate = copy.copy(instance)
        vars(duplicate).update(attributes.value)
        return _Copy(
            duplicate, (type(instance), attributes.key, self.describe_methods(type(instance)))
        )

    def _copy_namespace(self, namespace: Any, names: frozenset[str]) -> _Copy:
        is_module = isinstance(namespace, types.ModuleType)
        if _is_library_module(namespace.__name__ if is_module else namespace.__module__):
            return _share(namespace)
        used = {
            name: attribute
            for name, attribute in sorted(vars(namespace).items())
            if name in names and (is_module or not hasattr(type(attribute), "__get__"))
        }
        # A dataclass's or an enumeration's attributes declare its instances, and are no settings.
        if not used or dataclasses.is_dataclass(namespace) or isinstance(namespace, enum.EnumType):
            return _share(namespace)
        attributes = self.copy(used, names)
        if is_module:
            duplicate: Any = types.ModuleType(namespace.__name__)
            vars(duplicate).update(vars(namespace) | attributes.value)
        else:
            duplicate = type(namespace)(namespace.__name__, (namespace,), attributes.value)
        return _Copy(duplicate, (namespace, attributes.key))

    def _copy_function(self, function: types.FunctionType) -> _Copy:
        if _is_library_module(function.__module__):
            return _share(function)
        if id(function) in self.functions:
            return self.functions[id(function)]
        code = function.__code__
        # A variable that is still unassigned stays shared with the enclosing function.
        cells = [
            types.CellType() if _is_assigned(cell) else cell for cell in function.__closure__ or ()
        ]
        namespace = _SnapshotGlobals(function.__globals__)
        duplicate = types.FunctionType(code, namespace, function.__name__, None, tuple(cells))
        duplicate.__qualname__ = function.__qualname__
        vars(duplicate).update(vars(function))
        # A recursive call refers to this copy, whose key is not known yet.
        self.functions[id(function)] = _Copy(duplicate, code)

        names = frozenset(_list_names(code))
        used_globals = {
            name: function.__globals__[name]
            for name in sorted(names)
            if name in function.__globals__
        }
        closure = {
            index: cell.cell_contents if _is_assigned(cell) else cell
            for index, cell in enumerate(function.__closure__ or ())
        }
        state = [used_globals, closure, function.__defaults__, function.__kwdefaults__]
        (used_globals, closure, defaults, keyword_defaults), key = self.copy(state, names)
        namespace.update(used_globals)
        for index, content in closure.items():
            if content is not cells[index]:
                cells[index].cell_contents = content
        duplicate.__defaults__ = defaults
        duplicate.__kwdefaults__ = keyword_defaults
        self.functions[id(function)] = _Copy(duplicate, (code, id(function.__globals__), key))
        return self.functions[id(function)]

    def describe_methods(self, user_class: type) -> Hashable:
        """Return a key for the methods and constants of `user_class`, and for what they read."""
        keys = []
        for base in user_class.__mro__:
            if not _is_user_class(base):
                continue
            for name, member in vars(base).items():
                # Equinox, `property` and `staticmethod` each wrap the function.
                for wrapper_field in ("method", "fget", "__func__"):
                    member = getattr(member, wrapper_field, member)
                if name == "__call__" or not name.startswith("__"):
                    keys.append(self.copy(member).key)
        return tuple(keys)


class FunctionSnapshot:
    """A callable that computes what `original` computed when the snapshot was taken."""

    def __init__(self, original: Callable, state: _Copy):
        self.original = original
        self.function, self.key = state
        self.__name__ = getattr(original, "__name__", type(original).__name__)

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)

    def __repr__(self) -> str:
        return f"<function {self.__name__}>"

    def __reduce__(self) -> tuple[Callable, tuple[Callable]]:
        # `pickle` finds only the original by name; the copy needs cloudpickle, as Dask uses.
        is_unchanged = _Copier().copy(self.original).key == self.key
        return snapshot_function, (self.original if is_unchanged else self.function,)


def snapshot_function(function: Any) -> Any:
    """Return a callable that always computes what `function` computes now.

    Library code, and a pytree such as an Equinox module, are returned as they are.
    """
    is_leaf = jax.tree_util.all_leaves([function])
    if not is_leaf or not callable(function) or isinstance(function, type | FunctionSnapshot):
        return function
    state = _Copier().copy(function)
    if state.value is function:
        return function
    return _snapshots.setdefault(state.key, FunctionSnapshot(function, state))


def _list_user_code(static_value: Any) -> Iterator[Any]:
    """Yield the users' functions and classes that a static value of a pytree stands for."""
    if isinstance(static_value, tuple):
        for item in static_value:
            yield from _list_user_code(item)
    elif isinstance(static_value, FunctionSnapshot):
        # The methods of a callable object's class are not copied.
        if _is_user_class(type(static_value.function)):
            yield type(static_value.function)
    elif isinstance(static_value, types.FunctionType):
        if not _is_library_module(static_value.__module__):
            yield static_value
    elif _is_user_class(type(static_value)):
        yield type(static_value)
    elif dataclasses.is_dataclass(static_value) and hasattr(static_value, "value"):
        yield from _list_user_code(static_value.value)


@functools.lru_cache(256)
def find_user_code(structure: jax.tree_util.PyTreeDef, static_leaves: tuple) -> frozenset:
    """Return the users' classes and functions in a pytree that have no snapshot."""
    found = set(_list_user_code(static_leaves))
    nodes = [structure]
    while nodes:
        node = nodes.pop()
        nodes += node.children()
        if (data := node.node_data()) is not None:
            node_type, metadata = data
            found |= {node_type} if _is_user_class(node_type) else set()
            found |= set(_list_user_code(metadata))
    return frozenset(found)


def _compute_fingerprint(code: Any) -> Hashable:
    copier = _Copier()
    return copier.describe_methods(code) if isinstance(code, type) else copier.copy(code).key


@contextlib.contextmanager
def discard_stale_programs(user_code: frozenset) -> Iterator[None]:
    """Clear JAX's caches if any of `user_code` reads other values than at its last use."""
    known = [code for code in user_code if code in _fingerprints]
    if any(_fingerprints[code] != _compute_fingerprint(code) for code in known):
        jax.clear_caches()
    try:
        yield
    finally:
        # Tracing may itself change a value that the code reads, such as a counter of calls.
        _fingerprints.update({code: _compute_fingerprint(code) for code in user_code})
