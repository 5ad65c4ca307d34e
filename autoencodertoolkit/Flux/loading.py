"""A model's arrays without its code: taking a snapshot, and loading one."""

import dataclasses
import numbers
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .._core import scope
from .._core.inputs import checks
from .._core.mutation.graph import Graph, Path, assign, dotted, map_arrays
from .._core.mutation.module import replacement
from .._core.mutation.ties import for_snapshot
from .Optimisers.state import OptimiserState
from .outline import children, find, outline

_ARRAY = jax.Array | np.ndarray


def state(model: Any) -> Any:
    """A snapshot of a model or an optimiser state, in records and tuples. Training never changes it.

    A model's has Julia's keys, with `()` for each function. As in Julia, it leaves out an RHVAE's centroids,
    `T` and `λ`, and a geodesic's end points: saving the model itself keeps those.
    """
    if isinstance(model, OptimiserState):
        return model.snapshot()
    snapshot = map_arrays(lambda array: array.copy() if isinstance(array, np.ndarray) else for_snapshot(array), model)
    return outline(snapshot, lambda leaf: leaf if isinstance(leaf, _ARRAY | numbers.Number | str | None) else ())


def loadmodel_[M](model: M, source: Any) -> M:
    """Copies the arrays of `source`, a `state` or another model, into `model`.

    Raises:
        ValueError: If the two differ in structure or in a shape. Nothing has changed then.
    """
    scope.require_eager("loadmodel_")
    source = state(source) if isinstance(source, eqx.Module) else outline(source, lambda leaf: leaf)
    if isinstance(model, OptimiserState):
        model.restore(source)
        return model
    graph = Graph.of(model)
    if not isinstance(model, eqx.Module | tuple | list | dict):
        raise TypeError(f"model must be a model, got {checks.describe(model)}")
    arrays = graph.arrays()
    wanted = outline(graph.build(map(_Position, range(len(arrays)))), lambda leaf: leaf)
    loaded: dict[int, Any] = {}
    for path, index, value in _pairs(wanted, source, ()):
        value = np.zeros(arrays[index].shape) if value is False else value
        new = replacement(jax.numpy.asarray(arrays[index]), value, f"the source's {dotted(path)}")
        if index in loaded and not np.array_equal(loaded[index], new, equal_nan=True):
            raise ValueError(f"{dotted(path)} belongs to a shared layer, but the source has two values for it")
        loaded[index] = new
    assign([graph.slots[index] for index in loaded], loaded.values())
    return model


@dataclasses.dataclass(frozen=True)
class _Position:
    index: int


def _pairs(wanted: Any, source: Any, path: Path) -> Iterator[tuple[Path, int, Any]]:
    """Each array of the model with its source. Settings, which vary between Flux versions, are ignored."""
    if isinstance(wanted, _Position):
        if (children(source) is not None and not isinstance(source, list)) or source is None:
            raise ValueError(f"the source must have an array at {dotted(path)}, got {checks.describe(source)}")
        yield path, wanted.index, source
        return
    if not any(find(wanted, _Position)):
        for extra, array in find(source, _ARRAY, path):
            if array.ndim and (wanted is not False or np.any(array)):
                raise ValueError(f"the source has an array at {dotted(extra)}, where the model has none")
        return
    ours, theirs = children(wanted) or {}, children(source) or {}
    positional = not hasattr(wanted, "_asdict") and not isinstance(wanted, dict)
    missing = [key for key, child in ours.items() if key not in theirs and any(find(child, _Position))]
    if missing or (positional and len(ours) != len(theirs)):
        got = tuple(theirs) if theirs else checks.describe(source)
        raise ValueError(f"the source must have the entries {tuple(ours)} at {dotted(path)}, got {got}")
    for key, child in theirs.items():
        yield from _pairs(ours.get(key), child, (*path, key))
