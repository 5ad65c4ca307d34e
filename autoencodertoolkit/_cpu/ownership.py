"""Which arrays of a model someone else may hold. A step reuses the memory of no such array."""

import functools
import weakref
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import jax

from .._core.mutation.module import Module, fields_of


class Marks(dict[int, Any]):
    """The ids of some living arrays. A `WeakValueDictionary` cleans up in Python code, which swallows a Ctrl-C."""

    def add(self, array: Any) -> None:
        if (key := id(array)) not in self:
            self[key] = weakref.ref(array, functools.partial(self.pop, key))


handed_out = Marks()
"""A count of references is not enough, as `jax.device_put` makes another array on the same memory."""


def hand_out(*values: Any) -> None:
    """Notes that someone else may now hold these arrays."""
    for value in values:
        if _is_concrete(value.__class__):
            handed_out.add(value)


@functools.lru_cache(maxsize=1024)
def _is_concrete(cls: Hashable) -> bool:
    return isinstance(cls, type) and issubclass(cls, jax.Array) and not issubclass(cls, jax.core.Tracer)


class Recyclable(Module):
    """A module with large arrays that each step replaces. It notices when one is read."""

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            if name in (fields := fields_of(self)):
                hand_out(value := fields[name])
                return value
            if name == "__dict__":
                hand_out(*fields.values())
            return super().__getattribute__(name)
