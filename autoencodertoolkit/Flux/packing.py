"""Many small arrays kept in one, because every array costs a compiled call some microseconds."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._core.ownership import Recyclable

_SMALL = 2048  # elements; beyond this, copying into the pack costs more than passing the array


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

    places = jax.tree.map(place, tree)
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


def repack(places: Any, buffers: Sequence[Buffer], changes: dict[Place, Array]) -> None:
    """Replaces some arrays of the tree `places`."""
    changes = {place: jax.random.key_data(array) if place.key_impl else array for place, array in changes.items()}
    values, everything = [buffer.value for buffer in buffers], jax.tree.leaves(places)
    for index in {place.buffer for place in changes}:
        members = [place for place in everything if place.buffer == index]
        arrays = [changes[place] if place in changes else unpack(place, values) for place in members]
        pieces = [jnp.asarray(array, values[index].dtype) for array in arrays]
        whole = members[0].start is None
        buffers[index].value = pieces[0] if whole else jnp.concatenate([piece.ravel() for piece in pieces])
