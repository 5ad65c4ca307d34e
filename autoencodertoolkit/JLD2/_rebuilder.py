"""From stored values to Python's: models, optimiser states and plain values."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import numpy as np

from .._core.inputs.names import ascii_keys, ascii_name
from .._core.mutation.module import Module, blank, fields_of
from .._core.mutation.ties import Tieable, Transpose, tie_shared
from ..Flux.Optimisers.state import Leaf, OptimiserState
from ..RHVAEs import RHVAE
from ..RHVAEs.storage import checksum
from . import _julia, _table, _unknown
from ._format import Cycle, JLD2Error, Struct, Type, short_name
from ._labelled import LABELLED
from ._plain import PLAIN, adopt, collection

_BUILDERS: dict[str, Any] = PLAIN | LABELLED | {"Optimisers.Leaf": Leaf, "Optimisers.State": OptimiserState.from_tree}


class Rebuilder:
    """Rebuilds the entries of one file, each stored value once."""

    def __init__(self, functions: Mapping[str, Callable[..., Any]], flux: Callable[[], str]) -> None:
        """`functions` stand for the Julia functions of those names, and `flux` tells which Flux saved the layers."""
        self._functions, self._flux = functions, functools.cache(flux)
        # Each table keeps the objects alive whose `id` it uses.
        self._values: dict[int, tuple[Any, Any]] = {}
        self._parameters: dict[int, tuple[np.ndarray, jax.Array]] = {}
        self._layers: dict[Hashable, Module] = {}
        self._transposes: dict[int, Transpose] = {}
        self._cycles: list[tuple[Cycle, _unknown.BackReference]] = []
        self._has_leaves = self._from_julia = False

    def entry(self, stored: Any, from_julia: bool) -> Any:
        """The Python value of one entry."""
        self._from_julia = from_julia
        value = self._value(stored)
        while self._cycles:
            cycle, reference = self._cycles.pop()
            reference.target = self._value(cycle.target())
        return _with_optimisers(value) if self._has_leaves and from_julia else value

    def tie(self) -> None:
        """Ties the layers that share an array in Julia, across all the entries so far."""
        tie_shared(list(self._layers.values()))

    def _value(self, stored: Any) -> Any:
        if isinstance(stored, Type):
            return _julia.full_name(stored)
        if isinstance(stored, Cycle):
            self._cycles.append((stored, reference := _unknown.BackReference()))
            return reference
        if not (isinstance(stored, Struct) or (isinstance(stored, np.ndarray) and stored.dtype == object)):
            return stored
        if id(stored) not in self._values:
            if isinstance(stored, Struct):
                value = self._struct(stored)
            else:
                value = collection([self._value(item) for item in stored.flat], stored.shape)
            self._values[id(stored)] = stored, value
        return self._values[id(stored)][1]

    def _struct(self, struct: Struct) -> Any:
        name = short_name(struct.type)
        if name in _table.FUNCTIONS:
            return _table.FUNCTIONS[name]
        stored = struct.fields if struct.for_python else _julia.fields_of(struct)
        fields = {field: self._value(value) for field, value in stored.items()}
        if name in _BUILDERS:
            self._has_leaves |= name == "Optimisers.Leaf"
            try:
                return _BUILDERS[name](**fields)
            except (TypeError, AttributeError, LookupError, ValueError) as error:
                # With the fields of another version, or with a part that we do not know, it stays a record.
                if struct.for_python or isinstance(error, JLD2Error):
                    raise
        if name in _table.CLASSES:
            if name == "Flux.LayerNorm" and self._from_julia and not struct.for_python:
                fields["flux"] = self._flux()
            if issubclass(_table.CLASSES[name], Tieable):
                fields |= {field: self._transpose(held) for field, held in stored.items() if _is_transpose(held)}
            if not (wrong := _mismatch(name, tuple(fields))):
                return self._instance(_table.CLASSES[name], ascii_keys(fields))
            if struct.for_python:
                raise JLD2Error(f"its {name} differs from ours in the fields {wrong}. Use its model_state instead")
        if struct.for_python:
            raise JLD2Error(f"it holds a {name}, which has no counterpart here. Upgrade autoencodertoolkit")
        return self._unknown(struct.type, fields)

    def _transpose(self, stored: Struct) -> Transpose:
        """A weight that is a view of a matrix stays one, as its state and its optimiser have it."""
        parent = self._field(self._value(stored.fields["parent"]))
        return self._transposes.setdefault(id(parent), Transpose(parent))

    def _unknown(self, kind: Type, fields: dict[str, Any]) -> Any:
        name = _julia.function_name(kind)
        for key in (name or kind.name, kind.name, kind.name.rpartition(".")[2]):
            if key in self._functions:
                return _unknown.supplied(self._functions[key], fields)
        if name:
            return _unknown.MissingFunction(name, fields)
        if isinstance(fields.get("value"), bytes):  # a primitive type, such as an enumeration
            fields = {"value": int.from_bytes(fields["value"], "little")}
        return _unknown.struct(kind.name, fields)

    def _instance(self, cls: type, fields: dict[str, Any]) -> Any:
        if not issubclass(cls, Module):
            return cls(**fields)
        defaults = {field.name: field.default for field in dataclasses.fields(cls)}
        fields = defaults | {field: self._field(value) for field, value in fields.items()}
        module = blank(cls, **fields)
        if isinstance(module, RHVAE) and fields["given_for"] is dataclasses.MISSING:
            fields_of(module)["given_for"] = checksum(module)
        if self._from_julia and any(isinstance(value, jax.Array | Transpose) for value in fields.values()):
            # Julia stores a copy of a layer wherever it is used. Only its arrays show that it is one layer.
            key = cls, *(v if isinstance(v, int | float | str) else _identity(v) for v in fields.values())
            return self._layers.setdefault(key, module)
        return module

    def _field(self, value: Any) -> Any:
        """A value as a module's constructor would have stored it."""
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            if id(value) not in self._parameters:
                floats = value if value.dtype.kind == "f" else value.astype(np.float32)
                self._parameters[id(value)] = value, adopt(floats)
            return self._parameters[id(value)][1]
        if isinstance(value, np.generic):
            return float(str(value)) if isinstance(value, np.floating) else value.item()
        if type(value) is tuple or (type(value) is list and self._from_julia):
            return tuple(map(self._field, value))
        return value


def _is_transpose(stored: Any) -> bool:
    names = "LinearAlgebra.Transpose", "LinearAlgebra.Adjoint"
    return isinstance(stored, Struct) and stored.type.name in names and np.ndim(stored.fields["parent"]) == 2


def _identity(value: Any) -> Hashable:
    if isinstance(value, _unknown.MissingFunction) and not value.captured:
        return value.name
    return tuple(v if isinstance(v, int) else id(v) for v in value) if type(value) is tuple else id(value)


@functools.lru_cache(maxsize=1024)
def _mismatch(name: str, fields: tuple[str, ...]) -> list[str]:
    """The fields that only the file has, or that only the class has and needs."""
    declared = {field.name: field.default for field in dataclasses.fields(_table.CLASSES[name])}
    needed = {field for field, default in declared.items() if default is dataclasses.MISSING} - {"given_for"}
    given = set(map(ascii_name, fields))
    return sorted((given - declared.keys()) | (needed - given))


def _with_optimisers(value: Any) -> Any:
    """Finds Julia's optimiser states, which have no type of their own: tuples with nothing but `Leaf`s."""
    if not isinstance(value, list) and _leaf_count(value) > 0:
        return OptimiserState.from_tree(value)
    if isinstance(value, dict):
        return type(value)((key, _with_optimisers(item)) for key, item in value.items())
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_with_optimisers, value))
    return list(map(_with_optimisers, value)) if isinstance(value, list) else value


def _leaf_count(value: Any) -> float:
    """The number of `Leaf`s in nested tuples, or minus infinity if they hold anything else."""
    if isinstance(value, tuple | list) and not hasattr(type(value), "julia_type"):
        return sum(map(_leaf_count, value))
    return 1 if isinstance(value, Leaf) else -np.inf
