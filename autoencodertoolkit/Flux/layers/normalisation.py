"""Normalisation, and the switches between training and test mode."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float

from ..._core import scope
from ..._core.compilation.compiled import compiled
from ..._core.inputs import checks
from ..._core.inputs.names import julia_keywords
from ..._core.mutation.module import Module, fields_of
from ..._core.mutation.ties import Tieable
from ...typing import Array
from .activations import Activation, identity, is_elementwise
from .dense import Scale, call_summary, sizes_and_activation
from .initialisers import Initialiser, initial, ones32, zeros32

FLUX_VERSIONS = "0.14", "0.15", "0.16", "0.16.11"
"""The releases of Flux whose formula for `LayerNorm` can be chosen."""


class Switched(Module):
    """A layer that is active under `train_` and `Flux.gradient`, unless `active` says otherwise."""

    active: eqx.AbstractVar[bool | None]

    @property
    def samplewise(self) -> bool:
        return not self.active and getattr(self, "track_stats", True)

    def _is_active(self) -> bool:
        return scope.training.value if self.active is None else self.active


class BatchNorm(Switched, Tieable):
    """λ(γ·(x - µ) / √(σ² + ϵ) + β) for each channel, which is the last axis but one (Ioffe & Szegedy 2015).

    In training µ and σ² are those of the batch, and move the running statistics by `momentum`.
    Elsewhere they are the running statistics.
    """

    lambda_: Activation = eqx.field(static=True)
    beta: Any
    gamma: Any
    mu: Any
    sigma2: Any
    epsilon: float = eqx.field(static=True)
    momentum: float = eqx.field(static=True)
    affine: bool = eqx.field(static=True)
    track_stats: bool = eqx.field(static=True)
    active: bool | None = eqx.field(static=True)
    chs: int = eqx.field(static=True)

    untrained = ("mu", "sigma2")

    @julia_keywords
    def __init__(
        self, chs: int, lambda_: Activation = identity, *, initbeta: Initialiser = zeros32,
        initgamma: Initialiser = ones32, affine: bool = True, track_stats: bool = True, active: bool | None = None,
        eps: float = 1e-5, momentum: float = 0.1,
    ) -> None:  # fmt: skip
        checks.function(lambda_, "lambda_")
        self.chs, self.lambda_ = checks.integer(chs, "chs"), lambda_
        self.beta, self.gamma = (initial(init, self.chs) if affine else None for init in (initbeta, initgamma))
        self.mu, self.sigma2 = (initial(init, self.chs) if track_stats else None for init in (zeros32, ones32))
        self.epsilon, self.momentum = float(eps), float(momentum)
        self.affine, self.track_stats, self.active = affine, track_stats, active

    @compiled
    def __call__(self, x: Float[Array, "*spatial chs batch"]) -> Float[Array, "*spatial chs batch"]:
        if x.shape[-2:-1] != (self.chs,):
            hint = checks.transpose_hint(x.shape, self.chs)
            raise ValueError(f"{self.summary()} expects x of shape (..., {self.chs}, batch), got {x.shape}.{hint}")
        x = jnp.moveaxis(x, -1, batch := batch_axis(x))
        if self._is_active() or not self.track_stats:
            mu, sigma2 = self._batch_statistics(x.reshape(-1, self.chs) if batch == 0 else x, batch)
        else:
            mu, sigma2 = lax.stop_gradient((self.mu, self.sigma2))
        gamma, beta = (self.gamma, self.beta) if self.affine else (1, jnp.zeros_like(mu))
        mu, scale, beta = (jnp.expand_dims(v, batch) for v in (mu, gamma * lax.rsqrt(sigma2 + self.epsilon), beta))
        y = (x - mu) * scale + beta
        if is_elementwise(self.lambda_):
            return jnp.moveaxis(self.lambda_(y), batch, -1)
        return self.lambda_(jnp.moveaxis(y, batch, -1))

    def _batch_statistics(self, matrix: Array, axis: int) -> tuple[Array, Array]:
        n = matrix.shape[axis]
        if n < 2 and self.track_stats:
            raise ValueError(
                f"{self.summary()} needs at least 2 values of each channel in training, got {n}. "
                "Drop a last batch of one sample with partial=False."
            )
        mu = matrix.mean(axis)
        sigma2 = jnp.square(matrix - jnp.expand_dims(mu, axis)).mean(axis)
        if self.track_stats and scope.tracking.value:
            scope.require_assignable(fields_of(self), "a BatchNorm's running statistics", anywhere=True)
            self.mu += self.momentum * (mu - self.mu)
            self.sigma2 += self.momentum * (sigma2 * (n / (n - 1)) - self.sigma2)
        return mu, sigma2

    def summary(self) -> str:
        return call_summary(self, self.chs, sigma=self.lambda_, active=self.active)


class LayerNorm(Module):
    """Standardises each sample over its leading axes, then scales: `LayerNorm(8, relu)`, `LayerNorm((4, 4))`.

    It divides by σ + ϵ, as Flux 0.14 does. With `flux="0.15"` or `"0.16"` it divides by √(σ² + ϵ²), and with
    `flux="0.16.11"` by √(σ² + ϵ).
    """

    lambda_: Activation = eqx.field(static=True)
    diag: Any
    epsilon: float = eqx.field(static=True)
    size: tuple[int, ...] = eqx.field(static=True)
    affine: bool = eqx.field(static=True)
    flux: str = eqx.field(default="0.14", static=True)

    auxiliary = ("flux",)

    @property
    def samplewise(self) -> bool:
        return len(self.size) == 1

    @julia_keywords
    def __init__(
        self, size: int | tuple[int, ...], *more: int | Activation, lambda_: Activation = identity, affine: bool = True,
        eps: float = 1e-5, flux: str = "0.14",
    ) -> None:  # fmt: skip
        checks.choice(flux, FLUX_VERSIONS, "flux")
        self.size, self.lambda_ = sizes_and_activation((size, *more), lambda_)
        self.diag = Scale(*self.size, sigma=self.lambda_) if affine else None
        self.epsilon, self.affine, self.flux = float(eps), affine, flux

    @compiled
    def __call__(self, x: Array) -> Array:
        if x.shape[: len(self.size)] != self.size:
            hint = checks.transpose_hint(x.shape, self.size[0])
            raise ValueError(f"{self.summary()} expects x whose shape starts with {self.size}, got {x.shape}.{hint}")
        y = normalise(x, dims=range(1, len(self.size) + 1), eps=self.epsilon, flux=self.flux)
        return self.diag(y) if self.affine else self.lambda_(y)

    def summary(self) -> str:
        return call_summary(self, *self.size, sigma=self.lambda_, flux=None if self.flux == "0.14" else self.flux)


@compiled
def normalise(x: Array, *, dims: int | Sequence[int] | None = None, eps: float = 1e-5, flux: str = "0.14") -> Array:
    """(x - mean) / (std + eps) over the 1-based axes `dims`, by default the last. For `flux` see `LayerNorm`."""
    checks.choice(flux, FLUX_VERSIONS, "flux")
    axes = axes_of(x.ndim if dims is None else dims, x.ndim)
    centred = x - x.mean(axes, keepdims=True)
    variance = jnp.square(centred).mean(axes, keepdims=True)
    if flux != "0.14":
        return centred * lax.rsqrt(variance + (eps if flux == "0.16.11" else eps**2))
    # The square root has no derivative at zero, which a constant sample reaches.
    std = jnp.where(variance > 0, jnp.sqrt(jnp.where(variance > 0, variance, 1)), 0)
    return centred / (std + eps)


def testmode_[M](model: M, mode: bool | str | None = True) -> M:
    """Makes every `BatchNorm` and `Dropout` inactive. False makes them active, and "auto" restores the default."""
    if mode not in (True, False, None, "auto"):
        raise ValueError(f'mode must be True, False or "auto", got {checks.describe(mode)}')
    for layer in jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, Switched)):
        if isinstance(layer, Switched):
            layer.active = not mode if isinstance(mode, bool) else None
    return model


def trainmode_[M](model: M, mode: bool | str | None = True) -> M:
    """The opposite of `testmode_`."""
    return testmode_(model, not mode if isinstance(mode, bool) else mode)


def batch_axis(x: Array) -> int:
    """Where the neighbouring layers keep the batch, so that no transpose is left: `Dense` last, `Conv` first."""
    return -1 if x.ndim == 2 else 0


def axes_of(dims: int | Sequence[int], ndim: int) -> tuple[int, ...]:
    return tuple(checks.axis(dim, ndim) for dim in (dims if isinstance(dims, Sequence) else [dims]))
