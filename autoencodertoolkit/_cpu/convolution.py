"""Convolutions with Flux's conventions, arranged so that XLA's CPU backend runs them fast.

A convolution relates an image `(N, *extent, C)`, a kernel `(*taps, C / groups, F)` and a response
`(N, *positions, F)`. Contracting any two gives an array shaped like the third: the convolution, its
transpose, or the kernel's gradient. Their derivatives are these three again, so one primitive serves
every order of differentiation.

JAX's own derivatives permute the dimension numbers instead. XLA's CPU backend is fast only with
channels last, and restores that order only outside loops, so inside `lax.scan` they are several times
slower. So `_contractions` has all three with channels last.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from .bilinear import bilinear, is_ordinary
from .contractions import IMAGE, RESPONSE, Axes, Axis, contract, flip
from .xla import on_cpu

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
        Axis(n, k, (n + low + high - (k - 1) * d - 1) // s + 1, s, d, low) for n, k, s, d, (low, high) in settings
    )
    return _apply(x, weight, finish, RESPONSE, axes, groups)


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
        Axis((n - 1) * s + (k - 1) * d + 1 - low - high + extra, k, n, s, d, low)
        for n, k, s, d, (low, high), extra in settings
    )
    return _apply(x, weight, finish, IMAGE, axes, groups)


def _apply(x: Array, weight: Array, finish: _Finish, target: int, axes: Axes, groups: int) -> Array:
    """Runs one contraction on arrays in Julia's layout."""
    dtype = jnp.result_type(x, weight)
    x, kernel = jnp.moveaxis(x, -1, 0).astype(dtype), flip(weight.astype(dtype))
    if groups == 1 and kernel.shape[-1] < kernel.shape[-2] and all(a.stride == 1 for a in axes):
        # Without strides image and response can trade places. Windows are cheaper on the thinner one.
        axes = tuple(a.mirrored(a.positions) for a in axes)
        kernel, target = flip(kernel).mT, IMAGE if target == RESPONSE else RESPONSE
    operands = (x, kernel) if target == RESPONSE else (kernel, x)
    run = _primitive if on_cpu() and is_ordinary(x, weight) else contract
    return jnp.moveaxis(finish(run(*operands, target=target, axes=axes, groups=groups)), 0, -1)


_primitive = bilinear("flux_convolution", contract)
