"""Layers that combine other layers, and the functions that join or flatten their results."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..._core.compilation.compiled import compiled
from ..._core.inputs import checks
from ..._core.inputs.arrays import as_float, like_data
from ..._core.inputs.names import record_from
from ..._core.mutation.module import Module
from ...typing import Array, Data

Layer = Callable[..., Any]
AnyLayer = Any
"""A layer in a field, whose own fields a script may read."""


class _Layers(Module):
    """A sequence of layers, which may have names."""

    layers: eqx.AbstractVar[tuple[Layer, ...]]

    samplewise = True

    def __getitem__(self, index: Any) -> Any:
        """A layer by its 0-based position or its name, or a slice that shares the layers."""
        if not isinstance(index, slice):
            return self.layers[index]
        names = getattr(self.layers, "_keys", None)
        chosen = self.layers[index]
        return self._with(record_from(dict(zip(names[index], chosen, strict=True))) if names else chosen)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def _with(self, layers: tuple[Layer, ...]) -> Any:
        raise NotImplementedError


def _collect(layers: tuple[Any, ...], named: dict[str, Layer]) -> tuple[Layer, ...]:
    if layers and named:
        raise TypeError("layers must be all named or all unnamed, got both kinds")
    listed = len(layers) == 1 and isinstance(layers[0], tuple | list | dict) and not callable(layers[0])
    given: Any = named or (layers[0] if listed else layers)
    collected = record_from(given) if isinstance(given, dict) or hasattr(given, "_fields") else tuple(given)
    for position, layer in enumerate(collected):
        checks.function(layer, f"layer {position}")
    return collected


class Chain(_Layers):
    """Applies layers in turn: `Chain(a, b)`, or with names, `Chain(first=a, last=b)`.

    Any function or `equinox.Module` is a layer. It receives the whole batch, with samples on the last axis.
    """

    layers: tuple[Layer, ...]

    def __init__(self, /, *layers: Any, **named: Layer) -> None:
        self.layers = _collect(layers, named)

    @compiled
    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def _with(self, layers: tuple[Layer, ...]) -> "Chain":
        return Chain(layers)


class Parallel(_Layers):
    """connection(f(x), g(x), ...), or with one input for each layer, connection(f(x), g(y), ...)."""

    connection: Layer = eqx.field(static=True)
    layers: tuple[Layer, ...]

    def __init__(self, connection: Layer, /, *layers: Any, **named: Layer) -> None:
        checks.function(connection, "connection")
        self.connection = connection
        self.layers = _collect(layers, named)

    @compiled
    def __call__(self, *xs: Any) -> Any:
        xs = xs[0] if len(xs) == 1 and isinstance(xs[0], tuple) else xs
        if len(xs) not in (1, len(self)):
            raise ValueError(f"Parallel with {len(self)} layers expects 1 or {len(self)} inputs, got {len(xs)}")
        inputs = xs * len(self) if len(xs) == 1 else xs
        return _connect(self.connection, [layer(x) for layer, x in zip(self.layers, inputs, strict=True)])

    def _with(self, layers: tuple[Layer, ...]) -> "Parallel":
        return Parallel(self.connection, layers)


class SkipConnection(Module):
    """connection(layers(x), x), as in a residual block with `operator.add`."""

    layers: Layer
    connection: Layer = eqx.field(static=True)

    samplewise = True

    def __check_init__(self) -> None:
        checks.function(self.layers, "layers")
        checks.function(self.connection, "connection")

    @compiled
    def __call__(self, x: Any) -> Any:
        return self.connection(self.layers(x), x)


def _connect(connection: Layer, outputs: list[Any]) -> Any:
    """Julia's `+` and `*` take any number of arguments, and Python's take two."""
    return functools.reduce(connection, outputs) if connection in (operator.add, operator.mul) else connection(*outputs)


def flatten(x: Data) -> Float[Array, "features batch"]:
    """Merges all axes but the last, in column-major order."""
    x = x if isinstance(x, np.ndarray | Array) else as_float(x)
    return x.reshape((math.prod(x.shape[:-1]), x.shape[-1]), order="F")


@like_data
def vcat(*arrays: Array) -> Array:
    """Joins arrays along their first axis."""
    return jnp.concatenate([jnp.atleast_1d(jnp.asarray(array)) for array in arrays])


@like_data
def hcat(*arrays: Array) -> Array:
    """Joins arrays along their second axis. A vector is a column."""
    return jnp.column_stack([jnp.asarray(array) for array in arrays])
