"""Where an optimiser keeps its hyperparameters and its moments."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from .._core.arrays import beside
from .._core.guests import number_vector
from .._core.module import Bookkeeping
from .._core.purity import is_trusted
from . import packing
from .rules import AbstractRule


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
    """Whether all arrays have one step count and one rule, but for its rate. A step then has far fewer kernels."""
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
            named, structure = jax.tree.flatten_with_path(rule)
            positions = [position for path, position in named if not _is_rate(path)]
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


def shared_with(first: Group, rule: Any, state: Any) -> tuple[Any, Any]:
    """The rule and state of a group of a uniform store, pointing to those of `first` wherever the two are equal."""
    rule = jax.tree.map_with_path(lambda path, own, other: own if _is_rate(path) else other, rule, first.rule)
    return rule, jax.tree.map(lambda own, other: own if own.shape else other, state, first.state)


def _is_rate(path: Any) -> bool:
    return getattr(path[-1], "name", None) == "eta"


def _encoded(values: Any) -> tuple[np.ndarray, np.ndarray]:
    return number_vector(values), np.array(values, np.float64).view(np.uint32)
