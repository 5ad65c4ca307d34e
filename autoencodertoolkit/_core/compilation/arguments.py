"""The arguments or results of a call, taken apart into a structure and the values that fill it."""

import functools
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from ..inputs.arrays import numbers
from ..mutation import structure
from ..mutation.graph import Graph
from ..mutation.structure import ARRAY, CONTAINER, MODEL, MODULE, NUMBER, OPAQUE, VALUE, AsGiven, Node, tag_of
from ..user_code.trust import is_plain

_NONE = VALUE, type(None), None


class Arguments:
    """A flat view of a tree. Outside models a float is data, so a new value needs no new program.

    This runs on every call, and a tiny model's whole step takes some tens of microseconds.

    Attributes:
        node: The structure.
        arrays: Every array, of models and otherwise.
        slots: For each array, its place in its model, or None.
        numbers: The floats.
        opaque: Users' functions and objects, which are not taken apart.
        models: The models.
        graphs: Theirs.
        derived: What has been computed from them for this call.
    """

    __slots__ = ("_whole", "arrays", "derived", "graphs", "models", "node", "numbers", "opaque", "slots")

    def __init__(self, values: Iterable[Any], opaque: Collection[int] = ()) -> None:
        """Takes apart the tuple of `values`, but for the objects whose `id` is in `opaque`."""
        self._whole = opaque
        self.arrays: list[Any] = []
        self.slots: list[Any] = []
        self.numbers: list[float] = []
        self.opaque: list[Any] = []
        self.models: list[Any] = []
        self.graphs: list[Graph] = []
        self.derived: dict[Any, Any] = {}
        self.node: Node = CONTAINER, tuple, self._visit(values)

    def avals(self) -> list[jax.core.ShapedArray]:
        """The arrays without their values or their devices."""
        return [jax.core.ShapedArray(a.shape, jax.dtypes.canonicalize_dtype(a.dtype, True)) for a in self.arrays]

    def data(self) -> list[int]:
        """Which arrays are the data of a call `(*args, kwargs)`: the positional ones, or without any all but keys."""
        loose = [index for index, slot in enumerate(self.slots) if slot is None]
        n_positional = len(self.arrays) - structure.count_arrays(self.node[2][-1])
        keywords = [index for index in loose if getattr(self.arrays[index].dtype, "kind", "u") != "u"]
        return [index for index in loose if index < n_positional] or keywords

    def _visit(self, values: Iterable[Any]) -> tuple[Node, ...]:
        nodes: list[Node] = []
        for value in values:
            if value is None:
                nodes.append(_NONE)
            elif self._whole and id(value) in self._whole:
                nodes.append(structure.opaque_node(value, self.opaque))
            elif (tag := tag_of(cls := type(value))) == MODULE:
                self.models.append(value)
                self.graphs.append(graph := Graph.of(value))
                self.arrays += map(operator.getitem, graph.holders, graph.keys)
                self.slots += graph.slots
                self.opaque += graph.opaque
                nodes.append((MODEL, graph.structure))
            elif tag == ARRAY:
                if (cls is not np.ndarray or not value.dtype.isbuiltin or value.dtype.hasobject) and not isinstance(
                    value, jax.Array
                ):
                    value = _plain(value)
                self.arrays.append(value)
                self.slots.append(None)
                nodes.append((ARRAY, value.shape, value.dtype))
            elif tag == CONTAINER:
                nodes.append(self._visit_container(value))
            elif tag == VALUE:
                nodes.append((VALUE, cls, value))
            elif tag == NUMBER:
                self.numbers.append(float(value))
                nodes.append((NUMBER,))
            else:
                nodes.append(structure.opaque_node(value, self.opaque))
        return tuple(nodes)

    def _visit_container(self, container: Any) -> Node:
        if type(container) is functools.partial and is_plain(container.func):
            return structure.opaque_node(container, self.opaque)
        kind, children = structure.split(container)
        if type(container) is AsGiven:
            self.opaque += children
            return CONTAINER, kind, ((OPAQUE, None),) * len(children)
        return CONTAINER, kind, self._visit(children) if children else ()


def picker(indices: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """The function that takes these items from a list. Unlike `itemgetter`, it does so for any number."""
    return operator.itemgetter(*indices) if len(indices) > 1 else lambda items: [items[i] for i in indices]


def _plain(value: Any) -> np.ndarray:
    array = numbers(value, "an array among the keywords")
    return array.astype(array.dtype.newbyteorder("="), copy=False)
