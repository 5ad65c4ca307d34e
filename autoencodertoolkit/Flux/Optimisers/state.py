"""The state of an optimiser: what `Flux.setup` returns."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from ..._core.inputs.arrays import beside, storable
from ..._core.inputs.names import record, record_from
from ..._core.mutation.graph import Graph, Path, assign, dotted
from ..._core.mutation.module import Bookkeeping, blank
from ...typing import Record
from ..outline import find, outline
from . import packing
from .rules import AbstractRule
from .store import Parameter, Store


@dataclasses.dataclass(frozen=True, eq=False)
class Leaf:
    """What Julia's optimiser tree holds for one trained array."""

    rule: AbstractRule
    state: Any
    frozen: bool = False


class OptimiserState(Bookkeeping):
    """The rule and the moments for each trained array of a model.

    It mirrors the model's fields: `opt.vae.encoder` is the part for `model.vae.encoder`, to pass to `freeze_`,
    `adjust_` or `update_`. The part for one array has the attributes `rule`, `state` and `frozen`.
    """

    __slots__ = ("_parts",)
    _store: Store
    _mirror: Any

    @classmethod
    def of(cls, rule: Any, model: Any) -> "OptimiserState":
        """A fresh state for `model`."""
        graph = Graph.of(model)
        arrays, mirror = graph.share(), mirror_of(graph)
        markers = dict.fromkeys(jax.tree.leaves(mirror))
        if not markers:
            raise ValueError(f"model must have arrays to train, got {type(model).__name__} with none")
        if isinstance(rule, AbstractRule):
            entries = [
                (rule, marker, rule.init(np.zeros(marker.shape, arrays[marker.index].dtype))) for marker in markers
            ]
        else:
            parts = dict.fromkeys(model.trained_fields().values()) if hasattr(model, "objectives") else [None]
            trees = [_without_repeats(_part(mirror, fields)) for fields in parts]
            entries = [(rule, tree, rule.init(jax.tree.map(lambda p: arrays[p.index], tree))) for tree in trees]
        return cls(Store(entries, frozenset(), arrays[next(iter(markers)).index]), mirror)

    @classmethod
    def from_tree(cls, tree: Any) -> "OptimiserState":
        """The inverse of `tree`."""
        leaves = dict.fromkeys(leaf for _, leaf in find(tree, Leaf))
        markers = {leaf: Parameter(index, _shape_of(leaf.state)) for index, leaf in enumerate(leaves)}
        frozen = frozenset(marker.index for leaf, marker in markers.items() if leaf.frozen)
        store = Store([(leaf.rule, marker, leaf.state) for leaf, marker in markers.items()], frozen, None)
        return cls(store, outline(tree, lambda leaf: markers[leaf] if isinstance(leaf, Leaf) else ()))

    def tree(self) -> Any:
        """Julia's form of this state: records and tuples with a `Leaf` for each trained array."""
        store, leaves = self._store, {}
        values = store.values().tolist()
        for (rule, marker, _), state in zip(store.groups, store.states(), strict=True):
            if not isinstance(rule, AbstractRule):
                raise TypeError("the state of an optax transformation has no form in Julia: use Flux.state(opt)")
            state = jax.tree.map(lambda array: array[()], state)
            leaves[marker] = Leaf(jax.tree.map(values.__getitem__, rule), state, marker.index in store.frozen)
        return jax.tree.map(leaves.__getitem__, self._mirror)

    def snapshot(self) -> Record:
        """Everything that changes in this part of the optimiser, as plain values, for `restore`."""
        store, (moments, values, markers) = self._store, self._positions()
        leaves = jax.tree.leaves(store.states())
        states = tuple(storable(leaves[index]) for index in moments)
        frozen = np.array([marker.index in store.frozen for marker in markers])
        return record(moments=states, hyperparameters=store.values()[values], frozen=frozen)

    def restore(self, snapshot: Any) -> None:
        """Returns to a `snapshot` of the same part, or of the whole, of an optimiser of the same rule and model."""
        store, saved = self._store, record_from(snapshot, "the optimiser's state")
        (moments, positions, markers), everything = self._positions(), _markers(store)
        leaves, values = jax.tree.leaves(store.states()), store.values()
        if len(markers) < len(saved.frozen) == len(everything) and len(saved.moments) == len(leaves):
            frozen = saved.frozen[[everything.index(marker) for marker in markers]]
            saved = record(m=[saved.moments[i] for i in moments], h=saved.hyperparameters[positions], frozen=frozen)
        shapes, got = (jax.tree.map(np.shape, tuple(map(jax.tree.leaves, s))) for s in (self.snapshot(), saved))
        if shapes != got:
            raise ValueError("the saved optimiser state must be of the same rule and model, got other shapes")
        for index, new in zip(moments, saved[0], strict=True):
            leaves[index] = np.asarray(new, leaves[index].dtype)
        values[positions] = saved[1]
        _, buffers = packing.pack(leaves, functools.partial(beside, neighbour=store.exact))
        assign(Graph(store.buffers).slots, [buffer.value for buffer in buffers])
        store.set_values(values)
        frozen = {marker.index for marker, flag in zip(markers, saved.frozen, strict=True) if flag}
        self.set_frozen((store.frozen - self.indices()) | frozen)

    def _positions(self) -> tuple[list[int], list[int], list[Parameter]]:
        """Where this part's moments and hyperparameters are among those of the whole, and its parameters."""
        mine, start = self.indices(), 0
        moments, values, markers = list[int](), list[int](), list[Parameter]()
        for rule, parameters, state in self._store.groups:
            members, count = jax.tree.leaves(parameters), len(jax.tree.leaves(state))
            if all(inside := [marker.index in mine for marker in members]):
                moments += range(start, start + count)
                values += jax.tree.leaves(rule) if isinstance(rule, AbstractRule) else []
                markers += members
            elif any(inside):
                raise TypeError("an optax transformation has one state for all that it was set up for, got a part")
            start += count
        return moments, values, markers

    def set_frozen(self, frozen: frozenset[int]) -> None:
        """Sets which parameters of the whole optimiser are frozen."""
        if frozen != self._store.frozen:
            self._store.frozen = frozen

    def rule_names(self) -> list[str]:
        """The kinds of rule, without their hyperparameters."""
        rules = (group.rule for group in self._store.groups)
        kinds = (rule.links() if isinstance(rule, AbstractRule) else [rule] for rule in rules)
        return sorted({" ".join(type(link).__name__ for link in links) for links in kinds})

    def indices(self) -> frozenset[int]:
        """The parameters of this part."""
        return frozenset(marker.index for marker in jax.tree.leaves(self._mirror))

    def match(self, model: Any, argument: str = "opt") -> dict[Path, tuple[int, int]]:
        """For each path to a trained array, its parameter here and its position in the model's graph."""
        ours, theirs = (dict(find(mirror, Parameter)) for mirror in (self._mirror, mirror_of(Graph.of(model))))
        for path in ours | theirs:
            mine, other = ours.get(path), theirs.get(path)
            if mine is None or other is None or mine.shape not in (None, other.shape):
                has = [f"shape {p.shape}" if p else "no array" for p in (other, mine)]
                raise ValueError(
                    f"{argument} must come from Flux.setup on this model: "
                    f"at {dotted(path)} the model has {has[0]} and the optimiser {has[1]}"
                )
        pairs = {path: (ours[path].index, theirs[path].index) for path in ours}
        if not len(set(pairs.values())) == len(set(ours.values())) == len(set(theirs.values())):
            raise ValueError(f"{argument} must come from Flux.setup on this model, got one that shares other layers")
        return pairs

    def __getitem__(self, key: Any) -> "OptimiserState":
        try:
            parts = object.__getattribute__(self, "_parts")
        except AttributeError:
            object.__setattr__(self, "_parts", parts := {})
        if key not in parts:
            parts[key] = blank(OptimiserState, _store=self._store, _mirror=self._mirror[key])
        return parts[key]

    def __iter__(self) -> Iterator["OptimiserState"]:
        return (self[index] for index in range(len(self._mirror)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("_store", "_mirror", "_asdict", "_fields"):
            raise AttributeError(name)
        if isinstance(self._mirror, Parameter):
            return getattr(self.tree(), name)
        getattr(self._mirror, name)  # raises with the fields that there are
        return self[name]

    def summary(self) -> str:
        rule = self._store.groups[0].rule
        named = (
            jax.tree.map(self._store.values().tolist().__getitem__, rule) if isinstance(rule, AbstractRule) else "optax"
        )
        return f"OptimiserState({named}, {len(self.indices())} arrays)"


def mirror_of(graph: Graph) -> Any:
    """The outline of a model, with a `Parameter` for each trained array."""
    arrays = enumerate(zip(graph.slots, graph.arrays(), strict=True))
    marked = graph.build(Parameter(index, array.shape) if slot.trained else None for index, (slot, array) in arrays)
    return outline(marked, lambda leaf: leaf if isinstance(leaf, Parameter) else ())


def _markers(store: Store) -> list[Parameter]:
    return jax.tree.leaves([group.parameters for group in store.groups])


def _part(mirror: Any, fields: tuple[str, ...] | None) -> Any:
    if fields is None:
        return mirror
    return mirror[fields[0]] if len(fields) == 1 else record_from({name: mirror[name] for name in fields})


def _without_repeats(mirror: Any) -> Any:
    unseen = {marker: marker for marker in jax.tree.leaves(mirror)}
    return jax.tree.map(lambda marker: unseen.pop(marker, ()), mirror)


def _shape_of(state: Any) -> tuple[int, ...] | None:
    """The shape of the array that a state belongs to, if the state shows it."""
    return next((np.shape(leaf) for leaf in jax.tree.leaves(state) if np.ndim(leaf)), None)
