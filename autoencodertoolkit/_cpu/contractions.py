"""The three contractions among a convolution's image, kernel and response, all with channels last.

XLA's CPU convolution is fast only for many channels in one group, without zeros between the pixels. The other
cases are brought into that form, or written as matrix products or as elementwise sums.
"""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from .xla import on_cpu

IMAGE, KERNEL, RESPONSE = range(3)
_VECTOR_WIDTH = 8
_MAX_GROUPS = 8  # Each is a convolution to compile.
_MAX_TAPS = 64  # Patches cost one copy of the image, and one operation to compile, for each tap.


class Axis(NamedTuple):
    """How the kernel slides along one spatial axis."""

    extent: int
    taps: int
    positions: int
    stride: int
    dilation: int
    low: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def pad(self) -> tuple[int, int]:
        """The padding that makes the image end with the last window. Negative amounts crop."""
        return self.low, (self.positions - 1) * self.stride + self.span - self.extent - self.low

    @property
    def windows(self) -> list[slice]:
        """For each tap, the part of the padded image that it sees."""
        reach = (self.positions - 1) * self.stride + 1
        return [slice(start, start + reach, self.stride) for start in range(0, self.span, self.dilation)]

    def mirrored(self, extent: int) -> "Axis":
        """The axis on which the flipped kernel slides over a response of this extent, to give the image."""
        return Axis(extent, self.taps, self.extent, 1, self.dilation, self.span - 1 - self.low)


Axes = tuple[Axis, ...]


@partial(jax.jit, static_argnames=("target", "axes", "groups"), inline=True)
def contract(a: Array, b: Array, *, target: int, axes: Axes, groups: int) -> Array:
    """Computes the `target` among image, kernel and response from the other two, given in that order."""
    dense = partial(_dense, target, axes)
    if groups == 1:
        return dense(a, b)
    depth = a.shape[-1] // groups if target == KERNEL else (a, b)[target == RESPONSE].shape[-2]
    if on_cpu() and depth == 1 and _taps(axes) <= _MAX_TAPS:
        return _depthwise(a, b, target, axes, groups)
    if on_cpu() and groups <= _MAX_GROUPS:
        return jnp.concatenate(list(map(dense, jnp.split(a, groups, -1), jnp.split(b, groups, -1))), -1)
    a, b = (_split(v, v.ndim - 1, groups, v.shape[-1] // groups) for v in (a, b))
    return lax.collapse(jax.vmap(dense, in_axes=-2, out_axes=-2)(a, b), -2)


def _dense(target: int, axes: Axes, a: Array, b: Array) -> Array:
    """A contraction in one group. XLA is slow on volumes, and large patches are slow to copy: those lose an axis."""
    depth = a.shape[-2 if target == IMAGE else -1]
    large_patches = len(axes) == 2 and depth < _VECTOR_WIDTH and depth * _taps(axes) > _MAX_TAPS
    if on_cpu() and (len(axes) == 3 or large_patches):
        return _by_slice(target, axes, depth, a, b)
    return (_image, _kernel, _response)[target](axes, a, b)


def _by_slice(target: int, axes: Axes, depth: int, a: Array, b: Array) -> Array:
    """The positions of the first axis join the batch, and its taps the channels."""
    first, n = axes[0], len(axes)

    def image(x: Array) -> Array:
        return lax.collapse(_unfold(_pad(x, {1: first.pad}), first, along=1, into=-1), 0, 2)

    def kernel(x: Array) -> Array:
        return lax.collapse(jnp.moveaxis(x, 0, n - 1), n - 1, n + 1)

    a, b = kernel(a) if target == IMAGE else image(a), kernel(b) if target == RESPONSE else lax.collapse(b, 0, 2)
    result = _dense(target, axes[1:], a, b)
    if target == KERNEL:
        return jnp.moveaxis(_split(result, n - 1, first.taps, depth), n - 1, 0)
    result = _split(result, 0, len(result) // first.positions, first.positions)
    return result if target == RESPONSE else _fold(_split(result, n + 1, first.taps, depth), first, along=1, taps=n + 1)


def _depthwise(a: Array, b: Array, target: int, axes: Axes, channels: int) -> Array:
    """With one channel in each group, a tap is an elementwise product. `b` has a channel for each filter."""
    if target == IMAGE:
        spaced = lax.pad(b, jnp.zeros((), b.dtype), [(0, 0, 0), *((0, 0, x.stride - 1) for x in axes), (0, 0, 0)])
        mirrored = tuple(x.mirrored(n) for x, n in zip(axes, spaced.shape[1:-1], strict=True))
        image = _depthwise(spaced, flip(a), RESPONSE, mirrored, b.shape[-1])
        return _split(image, image.ndim - 1, channels, b.shape[-1] // channels).sum(-1)
    views = _views(jnp.repeat(a, b.shape[-1] // channels, -1), axes)
    if target == RESPONSE:
        return reduce(operator.add, map(operator.mul, views, lax.collapse(b, 0, -1)))
    products = [view * b for view in views]
    zeros = [np.zeros((), b.dtype)] * len(products)
    sums = lax.reduce(products, zeros, partial(jax.tree.map, lax.add), range(b.ndim - 1))  # one pass for all taps
    return jnp.stack(sums).reshape(*(x.taps for x in axes), 1, b.shape[-1])


def _response(axes: Axes, image: Array, kernel: Array) -> Array:
    if _prefers_patches(axes, kernel.shape[-2]):
        patches = _pad(image, {i: a.pad for i, a in enumerate(axes, 1)})
        for i, a in reversed(list(enumerate(axes, 1))):
            patches = _unfold(patches, a, along=i, into=-1)
        return patches @ lax.collapse(kernel, 0, -1)
    strides, dilations = [a.stride for a in axes], [a.dilation for a in axes]
    return _correlate(image, kernel, strides, [a.pad for a in axes], rhs_dilation=dilations)


def _image(axes: Axes, kernel: Array, response: Array) -> Array:
    if _prefers_patches(axes, depth := kernel.shape[-2]):
        n, last = len(axes), axes[-1]
        if n > 1 and depth * last.taps >= _VECTOR_WIDTH:  # the taps of the last axis make channels enough
            unit = Axis(last.positions, 1, last.positions, 1, 1, 0)
            rows = _image((*axes[:-1], unit), jnp.expand_dims(lax.collapse(kernel, n - 1, n + 1), n - 1), response)
            return _fold(_split(rows, n + 1, last.taps, depth), last, along=n, taps=n + 1)
        image = jnp.tensordot(response, kernel, (-1, -1))
        for i, a in enumerate(axes, 1):
            image = _fold(image, a, along=i, taps=len(axes) + 1)
        return image
    if on_cpu() and any(a.stride > 1 for a in axes) and all(a.dilation == 1 for a in axes):
        return _image_by_phase(axes, kernel, response)
    pad = [(a.span - 1 - a.pad[0], a.span - 1 - a.pad[1]) for a in axes]
    strides, dilations = [a.stride for a in axes], [a.dilation for a in axes]
    return _correlate(response, flip(kernel).mT, [1] * len(axes), pad, strides, dilations)


def _image_by_phase(axes: Axes, kernel: Array, response: Array) -> Array:
    """Each phase of the stride sees its own taps. With the phases as channels, no zeros are multiplied."""
    n, strides = len(axes), [a.stride for a in axes]
    taps = [-(-a.taps // a.stride) for a in axes]
    kernel = _pad(kernel, {i: (0, -a.taps % a.stride) for i, a in enumerate(axes)})
    kernel = kernel.reshape(*np.ravel([taps, strides], order="F"), *kernel.shape[-2:])
    kernel = kernel.transpose(*range(0, 2 * n, 2), 2 * n + 1, *range(1, 2 * n, 2), 2 * n)  # taps, F, phases, C
    phases = _correlate(response, flip(lax.collapse(kernel, n + 1)), [1] * n, [(t - 1, t - 1) for t in taps])
    batch, *lengths, _ = phases.shape
    image = jnp.moveaxis(
        phases.reshape(batch, *lengths, *strides, kernel.shape[-1]), range(n + 1, 2 * n + 1), range(2, 2 * n + 1, 2)
    )
    image = image.reshape(batch, *np.multiply(lengths, strides), kernel.shape[-1])
    return _pad(image, {i: (-a.low, a.extent + a.low - image.shape[i]) for i, a in enumerate(axes, 1)})


def _kernel(axes: Axes, image: Array, response: Array) -> Array:
    """Correlates the image with the response, the batch taking the place of the channels."""
    strides, dilations, pad = [a.stride for a in axes], [a.dilation for a in axes], [a.pad for a in axes]
    if not _prefers_patches(axes, len(image)):
        image, response = image.swapaxes(0, -1), jnp.moveaxis(response, 0, -2)
        return jnp.moveaxis(_correlate(image, response, dilations, pad, rhs_dilation=strides), 0, -2)
    # The batch is too short for that, so it becomes a spatial axis and the last axis the channels.
    last = axes[-1]
    image = jnp.moveaxis(_pad(image, {len(axes): last.pad}), -1, 0)
    rows = _unfold(image, last, along=-1, into=0)
    kernel = _correlate(rows, response, [1, *dilations[:-1]], [(0, 0), *pad[:-1]], None, [1, *strides[:-1]])
    return jnp.moveaxis(kernel.reshape(last.taps, len(image), *kernel.shape[2:]), (0, 1), (-3, -2))


def _prefers_patches(axes: Axes, depth: int) -> bool:
    """XLA's CPU convolution vectorises over channels: with few, copying the windows out is much faster."""
    return on_cpu() and depth < _VECTOR_WIDTH and _taps(axes) <= _MAX_TAPS


def _taps(axes: Axes) -> int:
    return math.prod(a.taps for a in axes)


def _correlate(
    image: Array,
    kernel: Array,
    strides: Sequence[int],
    pad: Sequence[tuple[int, int]],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
) -> Array:
    """Calls `lax.conv_general_dilated` with channels last, in full precision."""
    # Given a negative padding before an axis, XLA's CPU backend can read past its end. So that is cropped here.
    pad = list(pad)
    for i, ((low, high), spacing) in enumerate(zip(pad, lhs_dilation or [1] * len(pad), strict=True)):
        if low < 0:
            dropped = -(low // spacing)
            if (missing := dropped + 1 - image.shape[i + 1]) > 0:  # only padding is left
                image, high = _pad(image, {i + 1: (0, missing)}), high - missing * spacing
            image, pad[i] = lax.slice_in_dim(image, dropped, None, axis=i + 1), (low + dropped * spacing, high)
    spatial = "XYZ"[: image.ndim - 2]
    layouts = f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"
    return lax.conv_general_dilated(
        image, kernel, strides, pad, lhs_dilation, rhs_dilation, layouts, precision="highest"
    )


def flip(kernel: Array) -> Array:
    return jnp.flip(kernel, range(kernel.ndim - 2))


def _views(image: Array, axes: Axes) -> Iterator[Array]:
    """What each tap sees."""
    padded = _pad(image, {i: a.pad for i, a in enumerate(axes, 1)})
    return (padded[:, *windows] for windows in itertools.product(*(a.windows for a in axes)))


def _unfold(padded: Array, a: Axis, *, along: int, into: int) -> Array:
    """Concatenates what each tap sees along one axis. An axis at a time keeps the copied runs long."""
    return jnp.concatenate([lax.slice_in_dim(padded, w.start, w.stop, w.step, along) for w in a.windows], into)


def _fold(patches: Array, a: Axis, *, along: int, taps: int) -> Array:
    """Sums the overlapping windows of one axis: the adjoint of padding and `_unfold`.

    Each tap reaches one phase of the stride. Summing by phase and interleaving avoids adding zeros.
    """
    length = -(-a.extent // a.stride)
    shape = np.delete(patches.shape, taps)
    shape[along] = length
    phases = [jnp.zeros(tuple(shape), patches.dtype)] * a.stride
    for t, tap in enumerate(jnp.unstack(patches, axis=taps)):
        shift, phase = divmod(t * a.dilation - a.low, a.stride)
        phases[phase] += _pad(tap, {along: (shift, length - a.positions - shift)})
    image = lax.collapse(jnp.stack(phases, along + 1), along, along + 2)
    return lax.slice_in_dim(image, 0, a.extent, axis=along)


def _pad(x: Array, margins: dict[int, tuple[int, int]]) -> Array:
    """Puts zeros before and after the given axes. Unlike `jnp.pad`, it crops by negative amounts."""
    return lax.pad(x, jnp.zeros((), x.dtype), [(*margins.get(i, (0, 0)), 0) for i in range(x.ndim)])


def _split(x: Array, axis: int, outer: int, inner: int) -> Array:
    """Makes two axes of one."""
    return x.reshape(*x.shape[:axis], outer, inner, *x.shape[axis + 1 :])
