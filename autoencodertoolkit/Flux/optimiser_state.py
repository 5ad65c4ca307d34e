"""The state of an optimiser: what `Flux.setup` returns."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from .._core.arrays import beside
from .._core.graph import Graph, Path, assign, dotted
from .._core.guests import number_vector
from .._core.module import Bookkeeping, blank
from .._core.names import Record, record, record_from
from .._core.purity import is_trusted
from . import packing
from .outline import find, outline
from .rules import AbstractRule


@dataclasses.dataclass(frozen=True, eq=False)
class Leaf:
    """What Julia's optimiser tree holds for one trained array."""

    rule: AbstractRule
    state: Any
    frozen: bool = False


@dataclasses.dataclass(frozen=True)
class Parameter:
    """Marks a trained array in an outline. A shared layer repeats its markers."""

    index: int
    shape: tuple[int, ...] | None


class Group(NamedTuple):
    """What one rule updates together.

    Attributes:
        rule: A Flux rule with the position of each hyperparameter in place of its value, or an optax
            transformation.
        parameters: One `Parameter` for a Flux rule, and a tree of them for optax.
        state: The tree of its state, with a `packing.Place` for each array.
    """

    rule: Any
    parameters: Any
    state: Any


class Store(Bookkeeping):
    """The arrays of a whole optimiser, which all the parts of its state share."""

    groups: tuple[Group, ...]
    frozen: frozenset[int] = eqx.field(static=True)
    uniform: bool = eqx.field(static=True)
    """Whether all arrays have one rule and one step count. A step then computes what depends on those only once."""
    buffers: tuple[packing.Buffer, ...]
    hyperparameters: Array
    exact: Array
    """The bits of the hyperparameters in float64, so that they read back as they were given."""

    def __init__(
        self, entries: Sequence[tuple[Any, Any, Any]], frozen: frozenset[int], neighbour: Array | None
    ) -> None:
        """Stores each (rule, parameters, state), on the devices of `neighbour`."""
        put = jax.device_put if neighbour is None else functools.partial(beside, neighbour=neighbour)
        values: list[float] = []

        def position(value: float) -> int:
            values.append(value)
            return len(values) - 1

        rules = [jax.tree.map(position, rule) if isinstance(rule, AbstractRule) else rule for rule, _, _ in entries]
        states, self.buffers = packing.pack([state for _, _, state in entries], put)
        self.groups = tuple(map(Group, rules, [parameters for _, parameters, _ in entries], states))
        self.frozen = frozen
        self.hyperparameters, self.exact = map(put, _encoded(values))
        self.uniform = self.is_uniform()

    def is_uniform(self) -> bool:
        """What `uniform` may be now. The scalars in the state of our own rules depend on the step count alone."""
        rules, values = [group.rule for group in self.groups], self.values()
        if self.frozen or not all(
            isinstance(rule, AbstractRule) and all(map(is_trusted, rule.links())) for rule in rules
        ):
            return False
        kinds = set()
        for (rule, marker, _), state in zip(self.groups, self.states(), strict=True):
            positions, structure = jax.tree.flatten(rule)
            scalars = tuple(leaf.tobytes() for leaf in jax.tree.leaves(state) if not leaf.ndim)
            kinds.add((structure, values[positions].tobytes(), scalars) if marker.shape != () else marker)
        return len(kinds) == 1

    def diverge(self) -> None:
        """Notes that some arrays may be treated differently from others."""
        if self.uniform:
            self.uniform = False

    def values(self) -> np.ndarray:
        """The hyperparameters."""
        return np.array(self.exact).view(np.float64)

    def set_values(self, values: np.ndarray) -> None:
        """Changes the hyperparameters, which no program needs to be compiled for."""
        vars(self).update(zip(("hyperparameters", "exact"), beside(_encoded(values), self.exact), strict=True))

    def states(self) -> list[Any]:
        """The state of each group, as NumPy arrays that stay as they are."""
        return packing.unpack([group.state for group in self.groups], [np.asarray(b.value) for b in self.buffers])


def _encoded(values: Any) -> tuple[np.ndarray, np.ndarray]:
    return number_vector(values), np.array(values, np.float64).view(np.uint32)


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

    def prepare(self) -> None:
        """Call before a step or an adjustment, which may concern only a part of the arrays."""
        if self._is_part:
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
