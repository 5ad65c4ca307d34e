"""Many small arrays kept in one, because every array costs a compiled call some microseconds."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..._cpu.ownership import Recyclable

_SMALL = 2048  # elements; beyond this, copying into the pack costs more than passing the array
_SCALARS_AT_ONCE = 32


@dataclasses.dataclass(frozen=True)
class Place:
    """Where an array is kept. A large one has a buffer to itself, and no `start`."""

    buffer: int
    start: int | None
    shape: tuple[int, ...]
    key_impl: str | None = None
    """The generator, if the array holds the bits of a JAX key."""


class Buffer(Recyclable):
    """One array of a pack."""

    value: Array


def pack(tree: Any, put: Callable[[np.ndarray], Array]) -> tuple[Any, tuple[Buffer, ...]]:
    """The tree with a `Place` for each leaf, and the buffers, each sent to its device by `put`."""
    pieces: list[list[np.ndarray]] = []
    shared: dict[np.dtype, int] = {}

    def place(leaf: Any) -> Place:
        is_key = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        key_impl, leaf = (str(jax.random.key_impl(leaf)), jax.random.key_data(leaf)) if is_key else (None, leaf)
        array = np.array(leaf, jax.dtypes.canonicalize_dtype(np.asarray(leaf).dtype))
        index = shared.setdefault(array.dtype, len(pieces)) if array.size <= _SMALL else len(pieces)
        if index == len(pieces):
            pieces.append([])
        start = sum(map(len, pieces[index])) if array.size <= _SMALL else None
        pieces[index].append(array if start is None else array.ravel())
        return Place(index, start, array.shape, key_impl)

    leaves, structure = jax.tree.flatten(tree)
    scalars_first = sorted(range(len(leaves)), key=lambda index: np.ndim(leaves[index]) > 0)
    placed = {index: place(leaves[index]) for index in scalars_first}
    places = jax.tree.unflatten(structure, (placed[index] for index in range(len(leaves))))
    return places, tuple(Buffer(put(np.concatenate(parts) if len(parts) > 1 else parts[0])) for parts in pieces)


def unpack(places: Any, buffers: Sequence[Any]) -> Any:
    """The tree of arrays, from the values of the buffers."""

    def read(place: Place) -> Any:
        buffer = buffers[place.buffer]
        if place.start is None:
            return buffer
        return buffer[place.start : place.start + math.prod(place.shape)].reshape(place.shape)

    return jax.tree.map(read, places)


def with_keys(places: Any, arrays: Any) -> Any:
    """The result of `unpack`, with JAX keys where `pack` was given them."""
    return jax.tree.map(lambda p, a: jax.random.wrap_key_data(a, impl=p.key_impl) if p.key_impl else a, places, arrays)


def repack(places: Any, buffers: Sequence[Buffer], changes: dict[Place, Any]) -> None:
    """Replaces some arrays of the tree `places`."""
    changes = {place: jax.random.key_data(array) if place.key_impl else array for place, array in changes.items()}
    values, everything = [buffer.value for buffer in buffers], jax.tree.leaves(places)
    for index in {place.buffer for place in changes}:
        members = sorted((place for place in everything if place.buffer == index), key=lambda place: place.start or 0)
        arrays = [changes[place] if place in changes else unpack(place, values) for place in members]
        pieces = [jnp.asarray(array, values[index].dtype) for array in arrays]
        if members[0].start is None:
            buffers[index].value = pieces[0]
        else:
            scalars = _stacked([piece for piece in pieces if not piece.ndim])
            buffers[index].value = jnp.concatenate(scalars + [piece.ravel() for piece in pieces if piece.ndim])


def _stacked(scalars: list[Array]) -> list[Array]:
    """Scalars as a few vectors. XLA computes each vector in one kernel, where `jnp.stack` needs one for each scalar."""
    vectors = []
    for start in range(0, len(scalars), _SCALARS_AT_ONCE):
        first, *others = scalars[start : start + _SCALARS_AT_ONCE]
        vector, positions = jnp.full(1 + len(others), first), jnp.arange(1 + len(others))
        for position, scalar in enumerate(others, 1):
            vector = jnp.where(positions == position, scalar, vector)
        vectors.append(vector)
    return vectors
