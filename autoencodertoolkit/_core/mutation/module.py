"""`Module`: an Equinox module that changes in place, as a Flux model does."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import jax
import numpy as np

from .. import scope
from ..inputs.arrays import as_float, beside, is_traced
from ..inputs.names import ascii_name

_lookup = object.__getattribute__


class Edits:
    """A token that is replaced when any model changes its structure, so that one comparison shows there was none."""

    latest = object()


class Module(eqx.Module):
    """The base of every layer and model: an `equinox.Module` whose fields can be assigned.

    Assigning to an array checks the shape and keeps the dtype. Fields answer to Julia's spelling too.

    Attributes:
        untrained: Fields that no optimiser touches, such as running statistics.
        auxiliary: Untrained fields that `Flux.state` leaves out too.
        optional: Fields that Julia's struct lacks, which `Flux.state` leaves out while they are None.
        samplewise: Whether a module of this package treats each sample on its own, if its fields do, or
            else the parts that its method `parts_in_doubt` gives.
    """

    __slots__ = ("_graph",)  # the cached walk of this module
    untrained: ClassVar[tuple[str, ...]] = ()
    auxiliary: ClassVar[tuple[str, ...]] = ()
    optional: ClassVar[tuple[str, ...]] = ()
    samplewise: ClassVar[Any] = False

    def __init_subclass__(cls, *, init: bool = False, **kwargs: Any) -> None:
        """`class Child(Parent, init=False)` tells type checkers that the constructor is inherited."""
        super().__init_subclass__(**kwargs)

    def summary(self) -> str | None:
        """One line that stands for this module in a printed model, or None to list its fields."""
        return None

    def __repr__(self) -> str:
        from .printing import format_model  # which walks modules

        return format_model(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return blank, (type(self),), self.__dict__

    def __setstate__(self, fields: dict[str, Any]) -> None:
        fields_of(self).update(fields)

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattribute__(self, name: str) -> Any:
            """Only methods go through Equinox, which takes far longer to look up a field."""
            if name in (fields := _lookup(self, "__dict__")):
                return fields[name]
            if name == "__class__":  # which each `isinstance` asks for
                return type(self)
            return super().__getattribute__(name)

        def __getattr__(self, name: str) -> Any:
            if (field := ascii_name(name)) not in fields_of(self):
                raise AttributeError(f"{type(self).__name__} has no field {name!r}", name=name, obj=self)
            return getattr(self, field)

    def __setattr__(self, name: str, value: Any) -> None:
        fields, declared = fields_of(self), field_names(type(self))
        field = name if name in declared or name.startswith("__") else ascii_name(name)
        if field not in declared and not name.startswith("__"):
            raise AttributeError(f"{type(self).__name__} has no field {name!r}, only {tuple(declared)}")
        if existed := field in fields:
            scope.require_assignable(fields, f"{type(self).__name__}.{field}")
        if isinstance(old := fields.get(field), jax.Array):
            fields[field] = replacement(old, value, f"{type(self).__name__}.{field}")
            return
        fields[field] = jax.device_put(value.copy()) if isinstance(value, np.ndarray) else value
        if existed:
            Edits.latest = object()


class Bookkeeping(Module):
    """A module that holds no weights, with plain methods: Equinox takes longer to bind one than a small step runs."""

    __getattribute__ = object.__getattribute__


def fields_of(module: Any) -> dict[str, Any]:
    """The live fields of a module, read without marking its arrays as handed out."""
    return _lookup(module, "__dict__")


@functools.lru_cache(maxsize=1024)
def field_names(cls: Any) -> tuple[str, ...]:
    """The declared fields of a module type, in order."""
    return tuple(field.name for field in dataclasses.fields(cls))


def entries(node: Any) -> dict[Any, Any] | None:
    """What a module, tuple, list or dict holds, by name or position, or None for anything else."""
    if isinstance(node, eqx.Module):
        fields, optional = vars(node), getattr(type(node), "optional", ())
        names = (name for name in field_names(type(node)) if name in fields)
        return {name: fields[name] for name in names if fields[name] is not None or name not in optional}
    node = node._asdict() if isinstance(node, tuple) and hasattr(node, "_asdict") else node
    return (
        dict(node) if isinstance(node, Mapping) else dict(enumerate(node)) if isinstance(node, tuple | list) else None
    )


def walk(node: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """`node` and everything inside it, each with its path."""
    yield path, node
    for key, child in (entries(node) or {}).items():
        yield from walk(child, (*path, key))


def blank[M](cls: type[M], /, **fields: Any) -> M:
    """A module with the given fields, made without running its constructor."""
    module = object.__new__(cls)
    fields_of(module).update(fields)
    return module


def replacement(old: jax.Array, value: Any, argument: str) -> jax.Array:
    """`value` as the successor of a model's array: of its shape and dtype, and on its devices."""
    new = as_float(value, old.dtype, argument)
    if new.shape != old.shape:
        raise ValueError(f"{argument} must have shape {old.shape}, got {new.shape}")
    if is_traced(old):
        return new if isinstance(new, jax.Array) else jax.numpy.asarray(new)
    if is_traced(new):
        raise scope.closed_over(argument)
    # The model's own array, which a layer that is made from it cannot mistake for that of its source.
    return beside(jax.device_put(new, may_alias=False) if new is value else new, old)
