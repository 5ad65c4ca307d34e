"""Where an optimiser keeps its hyperparameters and its moments."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from ..._core.inputs.arrays import beside, number_vector
from ..._core.mutation.module import Bookkeeping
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
