"""The layers that AutoEncoderToolkit.jl adds to Flux."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
from jaxtyping import Float

from .._core.compilation.compiled import compiled
from .._core.inputs import checks
from .._core.inputs.names import julia_keywords
from .._core.mutation.module import Module
from ..Flux.layers.activations import Activation
from ..Flux.layers.containers import flatten
from ..Flux.layers.dense import call_summary
from ..typing import Array, Samples


class Reshape(Module):
    """Reshapes in column-major order, as Julia does: `Reshape(7, 7, 64, -1)`, where -1 is Julia's `:`.

    A shape that fits one sample of a batch is applied to each sample.
    """

    shape: tuple[int, ...] = eqx.field(static=True)

    @property
    def samplewise(self) -> bool:
        return self.shape[-1:] == (-1,)

    def __init__(self, *shape: int | Sequence[int]) -> None:
        sizes: Any = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        self.shape = tuple(checks.integer(size, "each size", least=-1) for size in sizes)
        if self.shape.count(-1) > 1 or 0 in self.shape:
            raise ValueError(f"shape must be positive sizes and at most one -1, got {self.shape}")

    @compiled
    def __call__(self, x: Array) -> Array:
        size = math.prod(self.shape)
        if size == x.size or (size < 0 and x.size % size == 0):
            return x.reshape(self.shape, order="F")
        if x.ndim == 2 and size == len(x):
            return x.reshape((*self.shape, x.shape[1]), order="F")
        raise ValueError(f"{self.summary()} expects x with a matching number of elements, got shape {x.shape}")

    def summary(self) -> str:
        return call_summary(self, *self.shape)


class Flatten(Module):
    """Merges all axes but the last, in column-major order."""

    samplewise = True

    @compiled
    def __call__(self, x: Samples) -> Float[Array, "flat batch"]:
        return flatten(x)


class ActivationOverDims(Module):
    """σ(x, dims=dims), for an activation such as `softmax` that acts along a 1-based axis."""

    sigma: Activation = eqx.field(static=True)
    dims: int = eqx.field(static=True)

    @property
    def samplewise(self) -> bool:
        return self.dims == 1

    @julia_keywords
    def __init__(self, sigma: Activation, dims: int) -> None:
        checks.function(sigma, "sigma")
        self.sigma, self.dims = sigma, checks.integer(dims, "dims")

    @compiled
    def __call__(self, x: Array) -> Array:
        return self.sigma(x, dims=self.dims)

    def summary(self) -> str:
        return call_summary(self, checks.describe(self.sigma), self.dims)
