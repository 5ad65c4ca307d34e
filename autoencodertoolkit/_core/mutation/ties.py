"""Tied weights: one array that several layers hold, and that is trained once."""

import weakref
from typing import TYPE_CHECKING, Any

import jax

from ..._cpu.ownership import Marks, Recyclable
from .. import scope
from ..inputs import checks
from .module import Edits, Module, blank, fields_of, replacement, walk

_read: "weakref.WeakValueDictionary[int, Tieable]" = weakref.WeakValueDictionary()
"""The layers that have given out an array, the latest last."""
_snapshots = Marks()


class Tie(Recyclable):
    """Holds a tied array. Each layer holds this one module, and a module that occurs twice is one parameter."""

    value: Any

    samplewise = True


class Transpose(Module):
    """The transpose of another layer's matrix, as `Flux.transpose` gives it."""

    parent: Any

    samplewise = True


class Tieable(Recyclable):
    """A layer whose arrays may be tied. A field that holds a `Tie` or a `Transpose` reads as an array."""

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            held = fields_of(self).get(name)
            if isinstance(held, jax.Array | Tie) and scope.is_eager():
                _read[id(self)] = _read.pop(id(self), self)
                _leave_snapshot(*((fields_of(held), "value") if type(held) is Tie else (fields_of(self), name)))
            return array_in(super().__getattribute__(name))

    def __setattr__(self, name: str, value: Any) -> None:
        held = fields_of(self).get(name)
        if type(held) not in (Tie, Transpose):
            return super().__setattr__(name, value)
        new = replacement(array_in(held), value, f"{type(self).__name__}.{name}")
        tie, new = (held.parent, new.T) if isinstance(held, Transpose) else (held, new)
        tie.value = new  # type: ignore[union-attr]

    def __copy__(self) -> Any:
        fields = {name: array_in(held) for name, held in vars(self).items()}
        return blank(type(self), **fields)


def for_snapshot(array: Any) -> Any:
    """Notes that a `Flux.state` holds this array, so that a layer which is made from it is tied to nothing."""
    if isinstance(array, jax.Array) and scope.is_eager():
        _snapshots.add(array)
    return array


def _leave_snapshot(fields: dict[str, Any], name: str) -> None:
    """Before a layer gives out an array that a snapshot holds, it takes a copy."""
    if id(old := fields[name]) in _snapshots:
        new = jax.device_put(old, may_alias=False)
        if fields[name] is old:  # unless another thread has taken a step
            fields[name] = new


def array_in(held: Any) -> Any:
    """The array for what a layer's field holds. In a tree of gradients that may be None."""
    if type(held) is Transpose:
        return getattr(parent := array_in(held.parent), "T", parent)
    return held.value if type(held) is Tie else held


def tie_for(array: Any) -> Tie | Transpose | None:
    """What a new layer holds to share `array` with the layer that gave it out, or None if no layer has it now."""
    if type(array) is Transpose:
        return array
    if not isinstance(array, jax.Array) or id(array) in _snapshots or not scope.is_eager():
        return None
    for fields in map(fields_of, reversed(list(_read.values()))):
        for name, held in fields.items():
            if type(held) is Tie and held.value is array:
                return held
            if held is array:
                fields[name], Edits.latest = Tie(array), object()
                return fields[name]
    return None


def tie_shared(model: Any) -> None:
    """Ties the layers of a model that hold the very same array, as those of a file do where they were tied."""
    holders: dict[int, dict[tuple[int, str], dict[str, Any]]] = {}
    for _, node in walk(model):
        for name, held in (fields := fields_of(node)).items() if isinstance(node, Tieable | Transpose) else ():
            if isinstance(held, jax.Array):
                holders.setdefault(id(held), {})[id(fields), name] = fields
    for places in holders.values():
        if len(places) > 1 or next(iter(places))[1] == "parent":
            ((_, name), fields), *_ = places.items()
            tie, Edits.latest = Tie(fields[name]), object()
            for (_, name), fields in places.items():
                fields[name] = tie


def transpose(weight: jax.Array | Any) -> Transpose:
    """The transpose of a layer's matrix, tied to it: `Dense(transpose(layer.weight))`. `weight.T` would be a copy."""
    tie = tie_for(weight)
    if type(tie) is not Tie or tie.value.ndim != 2:
        raise ValueError(f"weight must be the matrix that a layer holds now, got {checks.describe(weight)}")
    return Transpose(tie)
