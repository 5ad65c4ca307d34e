"""Where a model keeps its arrays, so that they can be read and replaced without walking it again."""

import collections
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..._cpu.ownership import Recyclable, hand_out
from .. import scope
from ..inputs.arrays import is_traced
from ..user_code import trust
from . import structure
from .module import Edits, Module, field_names, fields_of, replacement
from .structure import ARRAY, CONTAINER, MODULE, OPAQUE, SHARED, VALUE, Node, Structure
from .ties import Tie

Path = tuple[str | int, ...]
_HOLDER, _KEY = operator.itemgetter(0), operator.itemgetter(1)


class Slot(NamedTuple):
    """The place of one array: it is `holder[key]`."""

    holder: Any
    key: Any
    path: Path
    trained: bool
    recyclable: bool
    """Whether it is a JAX array in a module that notices when it is read."""


class _Inside:
    """Makes an immutable container at `holder[key]` assignable, by replacing it whole."""

    def __init__(self, holder: Any, key: Any) -> None:
        self.holder, self.key = holder, key

    def __getitem__(self, index: int) -> Any:
        return structure.split(self.holder[self.key])[1][index]

    def __setitem__(self, index: int, value: Any) -> None:
        kind, children = structure.split(self.holder[self.key])
        self.holder[self.key] = structure.join(kind, [*children[:index], value, *children[index + 1 :]])


class Graph:
    """One walk of a model. A module that occurs twice is visited once, which makes it one parameter.

    Attributes:
        slots: The place of every array.
        holders: The `holder` of each slot.
        keys: The `key` of each slot.
        opaque: The users' functions and objects among its fields.
        trusted: Whether it has neither those nor a user's methods.
        dtype: The type of its first floating-point array, if it has one.
        memo: What other parts keep for as long as the model has this structure, each under its own key.
    """

    def __init__(self, model: Any) -> None:
        self.slots: list[Slot] = []
        self.opaque: list[Any] = []
        self.dtype: np.dtype | None = None
        self.memo: dict[Any, Any] = {}
        self._valid: object = Edits.latest
        self._watched: list[Mapping[str, Any]] = []
        seen: dict[int, int] = {}
        self.structure = Structure.of(self._visit(Slot([model], 0, (), True, False), seen))
        self.holders, self.keys = [slot.holder for slot in self.slots], [slot.key for slot in self.slots]
        self.trusted, self._seen = not (self.opaque or self._watched), self._look()
        plain = self._valid and self.slots and self.trusted and all(id(holder) in seen for holder in self.holders)
        if plain and isinstance(model, Module) and not self.structure.on_build:
            self.structure.on_build = _Template(self, [seen[id(holder)] for holder in self.holders])

    @staticmethod
    def of(model: Any) -> "Graph":
        """The graph of `model`, from its cache unless some model has changed structure since."""
        try:
            graph = object.__getattribute__(model, "_graph")
            if graph._valid is Edits.latest and (graph.trusted or graph._seen == graph._look()):
                return graph
        except AttributeError:
            pass
        graph = Graph(model)
        if isinstance(model, Module):
            object.__setattr__(model, "_graph", graph)
        return graph

    def _look(self) -> list[Any]:
        """What users' classes and modules hold, but for arrays. Those can change without our knowing."""
        return [
            (name, id(value))
            for members in self._watched
            for name, value in members.items()
            if structure.tag_of(type(value)) != ARRAY
        ]

    def arrays(self) -> list[Any]:
        """The current arrays. They stay private: use `share` for any that leave the package."""
        return list(map(operator.getitem, self.holders, self.keys))

    def share(self) -> list[Any]:
        """The current arrays, which from now on stay valid for ever."""
        hand_out(*(arrays := self.arrays()))
        return arrays

    def build(self, arrays: Iterable[Any], opaque: Iterable[Any] | None = None) -> Any:
        """An independent model of the same structure, with other arrays."""
        return structure.build(self.structure.node, arrays, self.opaque if opaque is None else opaque)

    def _visit(self, slot: Slot, seen: dict[int, int]) -> Node:
        value = slot.holder[slot.key]
        tag = structure.tag_of(type(value))
        if tag == ARRAY:
            return self._visit_array(value, slot)
        if tag == MODULE:
            return self._visit_module(value, slot, seen)
        if tag == CONTAINER:
            return self._visit_container(value, slot, seen)
        if tag != OPAQUE or (not callable(value) and trust.is_constant(value) and value.__hash__):
            return VALUE, type(value), value
        if not isinstance(value, eqx.Module) and any(map(eqx.is_inexact_array, jax.tree.leaves(value))):
            got = f"a {type(value).__name__} at {dotted(slot.path)}"
            raise TypeError(f"a layer with arrays to train must be an equinox.Module, got {got}")
        return structure.opaque_node(value, self.opaque)

    def _visit_array(self, array: Any, slot: Slot) -> Node:
        dtype = array.dtype
        if isinstance(array, np.ndarray):
            self._valid, dtype, slot = None, jax.dtypes.canonicalize_dtype(dtype), slot._replace(recyclable=False)
        floating = getattr(dtype, "kind", "") == "f" or jnp.issubdtype(dtype, jnp.floating)
        if floating and self.dtype is None:
            self.dtype = dtype
        self.slots.append(slot if floating else slot._replace(trained=False))
        return ARRAY, array.shape, dtype

    def _visit_module(self, module: Any, slot: Slot, seen: dict[int, int]) -> Node:
        if id(fields := fields_of(module)) in seen:
            return SHARED, seen[id(fields)]
        seen[id(fields)] = len(seen)
        cls: Any = getattr(type(module), "stands_for", type(module))
        fixed = cls.untrained + cls.auxiliary if issubclass(cls, Module) else ()
        untrusted: tuple[str, ...] = ()
        if not trust.is_trusted(cls):
            self._watched += fields, *map(vars, trust.untrusted_classes(cls))
            untrusted = tuple(trust.untrusted_members(cls))
        names, recyclable = tuple(name for name in field_names(cls) if name in fields), issubclass(cls, Recyclable)
        paths = [slot.path] if cls is Tie else [(*slot.path, name) for name in names]
        slots = (
            Slot(fields, name, path, slot.trained and name not in fixed, recyclable)
            for name, path in zip(names, paths, strict=True)
        )
        return MODULE, cls, names, tuple([self._visit(child, seen) for child in slots]), untrusted

    def _visit_container(self, container: Any, slot: Slot, seen: dict[int, int]) -> Node:
        kind, children = structure.split(container)
        if not isinstance(container, tuple):
            self._valid = None  # it can change without our knowing
        mutable = type(container) in (list, dict)
        holder = container if mutable else _Inside(slot.holder, slot.key)
        keys = list(container) if type(container) is dict else range(len(children))
        labels = getattr(container, "_keys", None) or getattr(container, "_fields", keys)
        slots = (
            Slot(holder, key, (*slot.path, label), slot.trained, False) for key, label in zip(keys, labels, strict=True)
        )
        return CONTAINER, kind, tuple([self._visit(child, seen) for child in slots])


class _Template:
    """Gives a newly built model its graph without a walk. A user's function gets such a model on every call.

    Args:
        graph: That of any model of the same structure.
        owners: For each slot, the number of the module that holds it.
    """

    def __init__(self, graph: Graph, owners: list[int]) -> None:
        self.owners, self.dtype, self.keys = owners, graph.dtype, graph.keys
        self.columns = list(zip(*graph.slots, strict=True))[1:]

    def __call__(self, structure: Structure, model: Module, fields: list[dict[str, Any]]) -> None:
        graph = object.__new__(Graph)
        graph.holders = [fields[owner] for owner in self.owners]
        graph.slots = list(map(Slot._make, zip(graph.holders, *self.columns, strict=True)))
        graph.structure, graph.keys, graph.dtype, graph.opaque = structure, self.keys, self.dtype, []
        graph._valid, graph.trusted, graph.memo = Edits.latest, True, {}
        object.__setattr__(model, "_graph", graph)


def assign(slots: Sequence[Slot], arrays: Iterable[Any]) -> None:
    """Replaces arrays in one C loop, which Ctrl-C cannot leave half done."""
    collections.deque(map(operator.setitem, map(_HOLDER, slots), map(_KEY, slots), arrays), 0)


def assign_traced(slots: Sequence[Slot], arrays: Iterable[Any]) -> None:
    """Replaces arrays inside a trace, which must be able to keep the change."""
    for slot, array in zip(slots, arrays, strict=True):
        if not is_traced(slot.holder[slot.key]) and id(slot.holder) not in (scope.here().writable or ()):
            raise scope.closed_over(dotted(slot.path))
        scope.require_assignable(slot.holder, dotted(slot.path), anywhere=True)
        slot.holder[slot.key] = array


def dtype_of(model: Any) -> np.dtype:
    """The floating-point type in which a model computes."""
    return Graph.of(model).dtype or np.dtype(np.float32)


def arrays_of(model: Any) -> list[Any]:
    """Each array of a model, once."""
    return Graph.of(model).share()


def weights_of(model: Any) -> list[Any]:
    """Each trained array of a model, once."""
    graph = Graph.of(model)
    return [array for array, slot in zip(graph.share(), graph.slots, strict=True) if slot.trained]


def map_arrays(function: Callable[[Any], Any], model: Any) -> Any:
    """An independent model with `function` applied to each array. Unlike `jax.tree.map`, it keeps what is shared."""
    graph = Graph.of(model)
    return graph.build(map(function, graph.share()))


def set_arrays(model: Any, arrays: Iterable[Any]) -> None:
    """Replaces all that `arrays_of` gives, each in its shape, dtype and place, or else changes nothing."""
    graph = Graph.of(model)
    triples = zip(graph.slots, graph.arrays(), arrays, strict=True)
    assign(graph.slots, [replacement(old, new, dotted(slot.path)) for slot, old, new in triples])


def holders(slots: Iterable[Slot | None]) -> frozenset[int]:
    """What `Scope.writable` needs to know of some slots."""
    return frozenset(id(slot.holder) for slot in slots if slot)


def dotted(path: Path) -> str:
    """A path as the Python expression that follows it."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".") or "the top"
