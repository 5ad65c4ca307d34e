"""Layers that change the size of an image without parameters: pooling and upsampling."""

import functools
import math
from collections.abc import Sequence
from typing import Any, overload

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._core.compilation.compiled import compiled
from ..._core.inputs import checks
from ..._core.inputs.forms import call_forms
from ..._core.mutation.module import Module
from ..._cpu import xla
from ...typing import Array
from .convolution import SamePad, Sizes, check_image, pad_pairs, padding, per_axis, shown
from .dense import call_summary

Scales = float | tuple[float, ...] | list[float]

_MOST_SLICES = 4


class _Pool(Module):
    """A window of size `k` that moves by `stride`, which is `k` unless given."""

    k: tuple[int, ...] = eqx.field(static=True)
    pad: tuple[int, ...] = eqx.field(static=True)
    stride: tuple[int, ...] = eqx.field(static=True)

    samplewise = True

    def __init__(self, k: Sequence[int], *, pad: Sizes | SamePad = 0, stride: Sizes | None = None) -> None:
        checks.instance(k, tuple | list, "k", "a tuple, such as (2, 2)")
        self.k = per_axis(k, len(k), "k")
        self.pad = padding(pad, self.k)
        self.stride = per_axis(k if stride is None else stride, len(k), "stride")

    def _pool(self, x: Array, start: float, combine: Any) -> Array:
        pairs = pad_pairs(self.pad, len(self.k))
        check_image(self, x, [size - sum(pair) for size, pair in zip(self.k, pairs, strict=True)])
        x = jnp.moveaxis(x, -1, 0)  # the layout inside a convolution
        x = jnp.pad(x, ((0, 0), *pairs, (0, 0)), constant_values=start)
        for axis, (k, stride) in enumerate(zip(self.k, self.stride, strict=True), 1):
            x = _pool_axis(x, axis, k, stride, start, combine)
        return jnp.moveaxis(x, 0, -1)

    def summary(self) -> str:
        return call_summary(self, self.k, pad=shown(self.pad, 0), stride=None if self.stride == self.k else self.stride)


class MaxPool(_Pool):
    """The largest value in each window: `MaxPool((2, 2), pad=0, stride=(2, 2))`."""

    @compiled
    def __call__(self, x: Array) -> Array:
        return self._pool(x, -np.inf, lax.max)


class MeanPool(_Pool):
    """The mean of each window, in which padding counts as zeros: `MeanPool((2, 2), pad=0, stride=(2, 2))`."""

    @compiled
    def __call__(self, x: Array) -> Array:
        return self._pool(x, 0.0, lax.add) / math.prod(self.k)


class _AdaptivePool(Module):
    """Pooling with the window that gives a result of size `out`."""

    out: tuple[int, ...] = eqx.field(static=True, converter=tuple)

    samplewise = True

    def _pool(self, x: Array, layer: type[Any]) -> Array:
        check_image(self, x, self.out)
        stride = [size // out for size, out in zip(x.shape, self.out, strict=False)]
        k = [size - (out - 1) * step for size, out, step in zip(x.shape, self.out, stride, strict=False)]
        return layer(k, stride=stride)(x)

    def summary(self) -> str:
        return call_summary(self, self.out)


class AdaptiveMaxPool(_AdaptivePool):
    """`MaxPool` with a result of size `out`."""

    @compiled
    def __call__(self, x: Array) -> Array:
        return self._pool(x, MaxPool)


class AdaptiveMeanPool(_AdaptivePool):
    """`MeanPool` with a result of size `out`."""

    @compiled
    def __call__(self, x: Array) -> Array:
        return self._pool(x, MeanPool)


class GlobalMaxPool(Module):
    """The largest value of each channel, as an image of one pixel."""

    samplewise = True

    @compiled
    def __call__(self, x: Array) -> Array:
        pixels = x.reshape((math.prod(x.shape[:-2]), *x.shape[-2:]), order="F")
        first_largest = jnp.take_along_axis(pixels, pixels.argmax(0, keepdims=True), 0)
        return first_largest.reshape((1,) * (x.ndim - 2) + x.shape[-2:])


class GlobalMeanPool(Module):
    """The mean of each channel, as an image of one pixel."""

    samplewise = True

    @compiled
    def __call__(self, x: Array) -> Array:
        return x.mean(tuple(range(x.ndim - 2)), keepdims=True)


class Upsample(Module):
    """Enlarges images by a `scale` or to a `size`: `Upsample("bilinear", scale=2)` or `Upsample(2)`.

    The modes are "nearest", "bilinear" and "trilinear". The linear ones align the corners, as Flux does.
    """

    mode: str = eqx.field(static=True)
    scale: Any = eqx.field(static=True)
    size: Any = eqx.field(static=True)

    samplewise = True

    @overload
    def __init__(self, mode: str = "nearest", *, scale: Scales | None = None, size: Sizes | None = None) -> None:
        """From a mode, and either a scale or a size."""
        self._set(mode, scale, size)

    @overload
    def __init__(self, scale: Scales, mode: str = "nearest") -> None:
        """From a scale."""
        self._set(mode, scale, None)

    @call_forms
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    def _set(self, mode: str, scale: Any, size: Any) -> None:
        checks.choice(mode, ("nearest", "bilinear", "trilinear"), "mode")
        if (scale is None) == (size is None):
            raise ValueError(f"expected one of scale and size, got scale={scale} and size={size}")
        self.mode = mode
        self.scale, self.size = (tuple(v) if isinstance(v, list) else v for v in (scale, size))

    @compiled
    def __call__(self, x: Array) -> Array:
        given = self.scale if self.size is None else self.size
        n = {"bilinear": 2, "trilinear": 3}.get(self.mode, len(given) if np.ndim(given) else max(x.ndim - 2, 1))
        if self.mode != "nearest" or x.ndim <= n:
            check_image(self, x, (1,) * n)
        x = jnp.moveaxis(x, -1, 0)  # the layout inside a convolution
        for axis, entry in enumerate(np.broadcast_to(given, n), 1):
            size = int(entry * x.shape[axis] if self.size is None else entry)
            x = (_repeat if self.mode == "nearest" else _interpolate)(x, axis, size)
        return jnp.moveaxis(x, 0, -1)

    def summary(self) -> str:
        return call_summary(self, repr(self.mode), scale=self.scale, size=self.size)


def _pool_axis(x: Array, axis: int, k: int, stride: int, start: float, combine: Any) -> Array:
    """On a CPU, the gradient of a few slices is several times faster than that of `reduce_window`."""
    if k <= _MOST_SLICES and xla.on_cpu():
        parts = (lax.slice_in_dim(x, i, x.shape[axis] - k + 1 + i, stride, axis) for i in range(k))
        return functools.reduce(_first_largest if combine is lax.max else combine, parts)
    window, strides = ([n if i == axis else 1 for i in range(x.ndim)] for n in (k, stride))
    return lax.reduce_window(x, start, combine, window, strides, "VALID")


def _first_largest(best: jax.Array, other: jax.Array) -> jax.Array:
    """The maximum, with the whole gradient of a tie going to the first, as in NNlib."""
    return jnp.where((other > best) | jnp.isnan(other), other, best)


def _repeat(x: Array, axis: int, size: int) -> Array:
    if size % x.shape[axis] or size < 1:
        raise ValueError(f"nearest upsampling needs a multiple of the size {x.shape[axis]}, got {size}")
    return jnp.repeat(x, size // x.shape[axis], axis)


def _interpolate(x: Array, axis: int, size: int) -> Array:
    n = x.shape[axis]
    weights = np.maximum(0, 1 - abs(np.linspace(0, n - 1, size)[:, None] - np.arange(n)))
    return jnp.moveaxis(jnp.tensordot(weights.astype(x.dtype), x, (1, axis)), 0, axis)
