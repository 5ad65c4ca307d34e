"""Convolutions with Flux's conventions, arranged so that XLA's CPU backend runs them fast.

A convolution relates an image `(N, *extent, C)`, a kernel `(*taps, C / groups, F)` and a response
`(N, *positions, F)`. Contracting any two gives an array shaped like the third: the convolution, its
transpose, or the kernel's gradient. Their derivatives are these three again, so one primitive serves
every order of differentiation.

JAX's own derivatives permute the dimension numbers instead. XLA's CPU backend is fast only with
channels last, and restores that order only outside loops, so inside `lax.scan` they are several times
slower. Here all three contractions are written with channels last.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

_IMAGE, _KERNEL, _RESPONSE = range(3)
_VECTOR_WIDTH = 8
_MAX_TAPS = 64  # Patches cost one copy of the image, and one operation to compile, for each tap.


class _Axis(NamedTuple):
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


_Axes = tuple[_Axis, ...]
_Finish = Callable[[Array], Array]


def conv(
    x: Float[Array, "*extent c_in batch"],
    weight: Float[Array, "*taps c_in_per_group c_out"],
    finish: _Finish,
    *,
    stride: tuple[int, ...],
    pad: tuple[tuple[int, int], ...],
    dilation: tuple[int, ...],
    groups: int,
) -> Float[Array, "*positions c_out batch"]:
    """Convolves a batch as `Flux.Conv` does, flipping the kernel.

    Args:
        x: A batch with one to three spatial axes.
        weight: The kernel.
        finish: Adds the bias and applies the activation. It gets the result with channels last, so that
            the transposes between consecutive layers cancel.
        stride: The step between windows on each axis.
        pad: The zeros before and after each axis.
        dilation: The step between a window's taps on each axis.
        groups: The number of independent blocks of channels.

    Returns:
        The result of `finish`, in Julia's layout.
    """
    settings = zip(x.shape[:-2], weight.shape[:-2], stride, dilation, pad, strict=True)
    axes = tuple(
        _Axis(n, k, (n + low + high - (k - 1) * d - 1) // s + 1, s, d, low) for n, k, s, d, (low, high) in settings
    )
    return _apply(x, weight, finish, _RESPONSE, axes, groups)


def conv_transpose(
    x: Float[Array, "*positions c_in batch"],
    weight: Float[Array, "*taps c_out_per_group c_in"],
    finish: _Finish,
    *,
    stride: tuple[int, ...],
    pad: tuple[tuple[int, int], ...],
    outpad: tuple[int, ...],
    dilation: tuple[int, ...],
    groups: int,
) -> Float[Array, "*extent c_out batch"]:
    """Applies the adjoint of `conv` with the same arguments, as `Flux.ConvTranspose` does.

    Here `pad` shortens the result and may be negative, and `outpad` lengthens each axis at its end.
    """
    settings = zip(x.shape[:-2], weight.shape[:-2], stride, dilation, pad, outpad, strict=True)
    axes = tuple(
        _Axis((n - 1) * s + (k - 1) * d + 1 - low - high + extra, k, n, s, d, low)
        for n, k, s, d, (low, high), extra in settings
    )
    return _apply(x, weight, finish, _IMAGE, axes, groups)


def _apply(x: Array, weight: Array, finish: _Finish, target: int, axes: _Axes, groups: int) -> Array:
    """Runs one contraction on arrays in Julia's layout."""
    dtype = jnp.result_type(x, weight)
    x, kernel = jnp.moveaxis(x, -1, 0).astype(dtype), _flip(weight.astype(dtype))
    if groups == 1 and kernel.shape[-1] < kernel.shape[-2] and all(a.stride == 1 for a in axes):
        # Without strides image and response can trade places. Windows are cheaper on the thinner one.
        axes = tuple(a._replace(extent=a.positions, positions=a.extent, low=a.span - 1 - a.low) for a in axes)
        kernel, target = _flip(kernel).mT, _IMAGE if target == _RESPONSE else _RESPONSE
    operands = (x, kernel) if target == _RESPONSE else (kernel, x)
    contract = _contract_p.bind if _on_cpu() else _contract
    return jnp.moveaxis(finish(contract(*operands, target=target, axes=axes, groups=groups)), 0, -1)


@partial(jax.jit, static_argnames=("target", "axes", "groups"), inline=True)
def _contract(a: Array, b: Array, *, target: int, axes: _Axes, groups: int) -> Array:
    """Computes the `target` among image, kernel and response from the other two, given in that order."""
    contract = partial((_image, _kernel, _response)[target], axes)
    if groups == 1:
        return contract(a, b)
    a, b = (v.reshape(*v.shape[:-1], groups, v.shape[-1] // groups) for v in (a, b))
    return lax.collapse(jax.vmap(contract, in_axes=-2, out_axes=-2)(a, b), -2)


def _response(axes: _Axes, image: Array, kernel: Array) -> Array:
    if _prefers_patches(axes, kernel.shape[-2]):
        patches = _pad(image, {i: a.pad for i, a in enumerate(axes, 1)})
        for i, a in reversed(list(enumerate(axes, 1))):
            patches = _unfold(patches, a, along=i, into=-1)
        return patches @ lax.collapse(kernel, 0, -1)
    strides, dilations = [a.stride for a in axes], [a.dilation for a in axes]
    return _correlate(image, kernel, strides, [a.pad for a in axes], rhs_dilation=dilations)


def _image(axes: _Axes, kernel: Array, response: Array) -> Array:
    if _prefers_patches(axes, kernel.shape[-2]):
        image = jnp.tensordot(response, kernel, (-1, -1))
        for i, a in enumerate(axes, 1):
            image = _fold(image, a, along=i, taps=len(axes) + 1)
        return image
    pad = [(a.span - 1 - a.pad[0], a.span - 1 - a.pad[1]) for a in axes]
    strides, dilations = [a.stride for a in axes], [a.dilation for a in axes]
    return _correlate(response, _flip(kernel).mT, [1] * len(axes), pad, strides, dilations)


def _kernel(axes: _Axes, image: Array, response: Array) -> Array:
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


def _prefers_patches(axes: _Axes, depth: int) -> bool:
    """XLA's CPU convolution vectorises over channels: with few, copying the windows out is much faster."""
    return _on_cpu() and depth < _VECTOR_WIDTH and math.prod(a.taps for a in axes) <= _MAX_TAPS


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _correlate(image: Array, kernel: Array, *args: Any, **kwargs: Any) -> Array:
    """Calls `lax.conv_general_dilated` with channels last, in full precision."""
    spatial = "XYZ"[: image.ndim - 2]
    kwargs.update(dimension_numbers=(f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"), precision="highest")
    return lax.conv_general_dilated(image, kernel, *args, **kwargs)


def _flip(kernel: Array) -> Array:
    return jnp.flip(kernel, range(kernel.ndim - 2))


def _unfold(padded: Array, a: _Axis, *, along: int, into: int) -> Array:
    """Concatenates what each tap sees along one axis. An axis at a time keeps the copied runs long."""
    reach = (a.positions - 1) * a.stride + 1
    views = [lax.slice_in_dim(padded, t, t + reach, a.stride, along) for t in range(0, a.span, a.dilation)]
    return jnp.concatenate(views, into)


def _fold(patches: Array, a: _Axis, *, along: int, taps: int) -> Array:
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


def _result_type(a: Any, b: Any, **params: Any) -> Any:
    return a.update(shape=jax.eval_shape(partial(_contract, **params), a, b).shape, weak_type=False)


def _transpose(cotangent: Array, a: Any, b: Any, *, target: int, **params: Any) -> list[Array | None]:
    """Contracts the cotangent, in the place of the result, with the operand that is known."""
    trio = [a, b]
    trio.insert(target, ad.instantiate_zeros(cotangent))
    unknown = [ad.is_undefined_primal(v) for v in trio].index(True)
    del trio[unknown]
    result = _contract_p.bind(*trio, target=unknown, **params)
    return [result if ad.is_undefined_primal(v) else None for v in (a, b)]


def _batch(operands: tuple[Array, Array], in_axes: tuple[int | None, ...], **params: Any) -> tuple[Array, int]:
    return jax.vmap(partial(_contract, **params), tuple(in_axes))(*operands), 0


_contract_p = Primitive("flux_convolution")
_contract_p.def_impl(_contract)
_contract_p.def_abstract_eval(_result_type)
ad.defjvp(
    _contract_p,
    lambda tangent, a, b, **params: _contract_p.bind(tangent, b, **params),
    lambda tangent, a, b, **params: _contract_p.bind(a, tangent, **params),
)
ad.primitive_transposes[_contract_p] = _transpose
batching.primitive_batchers[_contract_p] = _batch
mlir.register_lowering(_contract_p, mlir.lower_fun(_contract, multiple_results=False))
