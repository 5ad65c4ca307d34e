"""The state of an optimiser: what `Flux.setup` returns."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .._core.arrays import beside
from .._core.graph import Graph, Path, assign, dotted
from .._core.module import Bookkeeping, blank
from .._core.names import Record, record, record_from
from . import packing
from .outline import find, outline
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
    _is_part: bool = eqx.field(default=False, static=True)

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
            parts = [getattr(mirror, name) for name in getattr(model, "trained_apart", ())] or [mirror]
            trees = [_without_repeats(part) for part in parts]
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
        """Everything that changes in the whole optimiser, as plain values, for `restore`."""
        store = self._store
        frozen = [marker.index in store.frozen for marker in _markers(store)]
        return record(
            moments=tuple(jax.tree.leaves(store.states())), hyperparameters=store.values(), frozen=np.array(frozen)
        )

    def restore(self, snapshot: Any) -> None:
        """Returns to a `snapshot` of an optimiser of the same rule and model."""
        store, saved = self._store, record_from(snapshot, "the optimiser's state")
        shapes, got = (jax.tree.map(np.shape, tuple(map(jax.tree.leaves, s))) for s in (self.snapshot(), saved))
        if shapes != got:
            raise ValueError("the saved optimiser state must be of the same rule and model, got other shapes")
        moments = [
            np.asarray(new, old.dtype) for new, old in zip(saved.moments, jax.tree.leaves(store.states()), strict=True)
        ]
        _, buffers = packing.pack(moments, functools.partial(beside, neighbour=store.exact))
        assign(Graph(store.buffers).slots, [buffer.value for buffer in buffers])
        store.set_values(saved.hyperparameters)
        self.set_frozen(frozenset(m.index for m, frozen in zip(_markers(store), saved.frozen, strict=True) if frozen))
        if store.uniform != store.is_uniform():
            store.uniform = not store.uniform

    def set_frozen(self, frozen: frozenset[int]) -> None:
        """Sets which parameters of the whole optimiser are frozen."""
        if frozen != self._store.frozen:
            self._store.frozen = frozen
            self._store.diverge()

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
            parts[key] = blank(OptimiserState, _store=self._store, _mirror=self._mirror[key], _is_part=True)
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


def _without_repeats(mirror: Any) -> Any:
    unseen = {marker: marker for marker in jax.tree.leaves(mirror)}
    return jax.tree.map(lambda marker: unseen.pop(marker, ()), mirror)


def _shape_of(state: Any) -> tuple[int, ...] | None:
    """The shape of the array that a state belongs to, if the state shows it."""
    return next((np.shape(leaf) for leaf in jax.tree.leaves(state) if np.ndim(leaf)), None)
