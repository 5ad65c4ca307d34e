"""The arguments or results of a call, taken apart into a structure and the values that fill it."""

from typing import Any

import jax
import numpy as np

from . import structure
from .arrays import numbers
from .graph import Graph, Slot
from .structure import ARRAY, CONTAINER, MODEL, MODULE, NUMBER, VALUE, Node, tag_of


class Arguments:
    """A flat view of a tree. Outside models a float is data, so a new value needs no new program.

    Attributes:
        node: The structure.
        arrays: Every array, of models and otherwise.
        slots: For each array, its place in its model, or None.
        numbers: The floats.
        guests: Users' functions and objects.
    """

    __slots__ = ("arrays", "guests", "node", "numbers", "slots")

    def __init__(self, tree: Any) -> None:
        self.arrays: list[Any] = []
        self.slots: list[Slot | None] = []
        self.numbers: list[float] = []
        self.guests: list[Any] = []
        self.node = self._visit(tree)

    def shapes(self) -> list[jax.ShapeDtypeStruct]:
        """The arrays without their values."""
        return [jax.ShapeDtypeStruct(a.shape, jax.dtypes.canonicalize_dtype(a.dtype, True)) for a in self.arrays]

    def _visit(self, value: Any) -> Node:
        tag = tag_of(type(value))  # type: ignore[arg-type]
        if tag == CONTAINER:
            kind, children = structure.split(value)
            return CONTAINER, kind, tuple([self._visit(child) for child in children])
        if tag == MODULE:
            graph = Graph.of(value)
            self.arrays += graph.arrays()
            self.slots += graph.slots
            self.guests += graph.guests
            return MODEL, graph.structure
        if tag == ARRAY:
            # The caller may refill a NumPy array as soon as we return, while JAX is still reading it.
            array = value.array if type(value) is Copied else value if isinstance(value, jax.Array) else _copy(value)
            self.arrays.append(array)
            self.slots.append(None)
            return ARRAY, array.shape, array.dtype
        if tag == VALUE:
            return VALUE, type(value), value
        if tag == NUMBER:
            self.numbers.append(float(value))
            return (NUMBER,)
        return structure.guest_node(value, self.guests)


class Copied:
    """Marks a NumPy array as our own copy, which need not be copied again."""

    __slots__ = ("array",)

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __array__(self) -> np.ndarray:
        return self.array


def _copy(value: Any) -> np.ndarray:
    array = numbers(value, "an array among the keywords")
    return np.array(array, jax.dtypes.canonicalize_dtype(array.dtype.newbyteorder("=")))
