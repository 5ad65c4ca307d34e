"""From stored values to Python's: models, optimiser states and plain values."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from .._core.inputs.names import ascii_keys, record_from
from .._core.mutation.module import Module, blank, fields_of
from ..Flux.Optimisers.state import Leaf, OptimiserState
from ..RHVAEs import RHVAE
from ..RHVAEs.storage import checksum
from . import _julia, _table
from ._format import JLD2Error, Struct, Type
from ._plain import PLAIN, adopt, collection

_BUILDERS: dict[str, Any] = PLAIN | {"Optimisers.Leaf": Leaf, "Optimisers.State": OptimiserState.from_tree}


class Rebuilder:
    """Rebuilds the entries of one file, each stored value once."""

    def __init__(self, from_julia: bool) -> None:
        self._from_julia = from_julia
        # Each table keeps the objects alive whose `id` it uses.
        self._values: dict[int, tuple[Any, Any]] = {}
        self._parameters: dict[int, tuple[np.ndarray, jax.Array]] = {}
        self._layers: dict[Hashable, Module] = {}
        self._has_leaves = False

    def entry(self, stored: Any) -> Any:
        """The Python value of one entry."""
        value = self._value(stored)
        return _with_optimisers(value) if self._has_leaves and self._from_julia else value

    def _value(self, stored: Any) -> Any:
        if isinstance(stored, Type):
            raise JLD2Error(f"it holds the Julia type {_julia.full_name(stored)} itself")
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
        name = _julia.short_name(struct.type)
        if name in _table.FUNCTIONS:
            return _table.FUNCTIONS[name]
        if name not in _BUILDERS and name not in _table.CLASSES:
            raise JLD2Error(
                f"it holds a Julia value of type {_julia.full_name(struct.type)}, which has no counterpart "
                "here. If that is part of a model, build the model in Python and load its weights with "
                'Flux.loadmodel_(model, saved["model_state"])'
            )
        self._has_leaves |= name == "Optimisers.Leaf"
        stored = _julia.fields_of(struct) if self._from_julia else struct.fields
        fields = {field: self._value(value) for field, value in stored.items()}
        return _BUILDERS[name](**fields) if name in _BUILDERS else self._module(name, ascii_keys(fields))

    def _module(self, name: str, fields: dict[str, Any]) -> Module:
        cls = _table.CLASSES[name]
        declared = {field.name: field.default for field in dataclasses.fields(cls)}
        fields = declared | {field: self._field(value) for field, value in fields.items()}
        if unmarked := cls is RHVAE and fields["given_for"] is dataclasses.MISSING:
            fields["given_for"] = None
        if wrong := [k for k, value in fields.items() if value is dataclasses.MISSING or k not in declared]:
            raise JLD2Error(f"its {name} differs from ours in the fields {wrong}. Use its model_state instead")
        module = blank(cls, **fields)
        if unmarked:
            fields_of(module)["given_for"] = checksum(module)
        if self._from_julia and any(isinstance(value, jax.Array) for value in fields.values()):
            # Julia stores a copy of a layer wherever it is used. Only its arrays show that it is one layer.
            key = cls, *(id(v) if isinstance(v, jax.Array | Module) else v for v in fields.values())
            return self._layers.setdefault(key, module)
        return module

    def _field(self, value: Any) -> Any:
        """A value as a module's constructor would have stored it."""
        if isinstance(value, np.ndarray):
            if id(value) not in self._parameters:
                floats = value if value.dtype.kind == "f" else value.astype(np.float32)
                self._parameters[id(value)] = value, adopt(floats)
            return self._parameters[id(value)][1]
        if isinstance(value, np.generic):
            return float(str(value)) if isinstance(value, np.floating) else value.item()
        return tuple(map(self._field, value)) if type(value) in (list, tuple) else value


def _with_optimisers(value: Any) -> Any:
    """Finds Julia's optimiser states, which have no type of their own: tuples with nothing but `Leaf`s."""
    if not isinstance(value, list) and _leaf_count(value) > 0:
        return OptimiserState.from_tree(value)
    if isinstance(value, dict):
        return {key: _with_optimisers(item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return record_from(_with_optimisers(value._asdict()))
    return type(value)(map(_with_optimisers, value)) if isinstance(value, tuple | list) else value


def _leaf_count(value: Any) -> float:
    """The number of `Leaf`s in nested tuples, or minus infinity if they hold anything else."""
    if isinstance(value, tuple | list):
        return sum(map(_leaf_count, value))
    return 1 if isinstance(value, Leaf) else -np.inf
