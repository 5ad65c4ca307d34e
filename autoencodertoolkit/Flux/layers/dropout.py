"""Dropout. Its masks are Julia's, from the same seed."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from ..._core import noise, scope
from ..._core.compilation.compiled import compiled
from ..._core.inputs import checks
from ...typing import Array, Data, Key
from .dense import call_summary
from .normalisation import Switched, axes_of, batch_axis

_SELU_FLOOR = -1.7580993408473766


def dropout(x: Data, p: float, *, dims: int | Sequence[int] | None = None, key: Key = None) -> Array:
    """What an active `Dropout(p, dims=dims)` does to `x`."""
    return Dropout(p, dims=tuple(dims) if isinstance(dims, Sequence) else dims, active=True)(x, key=key)


class Dropout(Switched):
    """In training, zeroes each element with probability `p` and divides the others by 1 - p.

    With `dims`, the choice varies only along those 1-based axes: `dims=3` drops whole channels of images.
    """

    p: float = eqx.field(static=True)
    dims: int | tuple[int, ...] | None = eqx.field(static=True)
    active: bool | None = eqx.field(static=True)

    def __init__(self, p: float, *, dims: int | tuple[int, ...] | None = None, active: bool | None = None) -> None:
        self.p, self.dims, self.active = _probability(p), dims, active

    @compiled
    def __call__(self, x: Array, *, key: Key = None) -> Array:
        return _dropped(x, self.p if self._is_active() else 0.0, self.dims)

    def summary(self) -> str:
        return call_summary(self, self.p, dims=self.dims, active=self.active)


class AlphaDropout(Switched):
    """Dropout that keeps a mean of 0 and a variance of 1, for `selu` networks (Klambauer et al. 2017).

    In training it sets each element to selu(-∞) with probability `p`, and then restores the two moments.
    """

    p: float = eqx.field(static=True)
    active: bool | None = eqx.field(static=True)

    def __init__(self, p: float, *, active: bool | None = None) -> None:
        self.p, self.active = _probability(p), active

    @compiled
    def __call__(self, x: Array, *, key: Key = None) -> Array:
        if not self._is_active() or self.p == 0:
            return x
        if self.p == 1:
            return jnp.zeros_like(x)
        kept = _exceeds(noise.uniform(x.shape, x.dtype), self.p)
        scale = ((1 - self.p) * (1 + self.p * _SELU_FLOOR**2)) ** -0.5
        return scale * (jnp.where(kept, x, _SELU_FLOOR) - _SELU_FLOOR * self.p)

    def summary(self) -> str:
        return call_summary(self, self.p, active=self.active)


def _dropped(x: Array, p: float, dims: int | Sequence[int] | None) -> Array:
    axes = range(x.ndim) if dims is None else axes_of(dims, x.ndim)
    shape = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
    if p == 0:
        if scope.training.value:  # Julia's rule for the gradient draws a mask whatever p is
            noise.uniform(shape, x.dtype)
        return x
    uniform = noise.uniform(shape, x.dtype)
    kept = _exceeds(uniform, p) if scope.training.value else uniform > p  # which rounds p, as Julia does here
    batch = batch_axis(x)
    kept, x = jnp.moveaxis(kept, -1, batch), jnp.moveaxis(x, -1, batch)
    return jnp.moveaxis(jnp.where(kept, x * (1 / (1 - p) if p < 1 else 0), 0), batch, -1)


def _exceeds(uniform: Array, p: float) -> Array:
    """`uniform > p` without rounding `p` up to float32, which would flip one element in millions."""
    return uniform > (math.floor(p * 2**24) / 2**24 if uniform.dtype == np.float32 else p)


def _probability(p: float) -> float:
    checks.numbers(p=p)
    if not 0 <= p <= 1:
        raise ValueError(f"p must be between 0 and 1, got {p}")
    return float(p)
