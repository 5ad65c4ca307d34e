"""Geodesics as neural networks (Chen et al. 2018): a curve between two points, trained to be short."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .._core import scope
from .._core.compilation.compiled import compiled
from .._core.inputs import checks
from .._core.inputs.arrays import parameter
from .._core.mutation.graph import arrays_of, dtype_of
from ..Flux.layers.containers import AnyLayer, Layer
from ..RHVAEs import RHVAE, metric_tensor
from ..training import AbstractModel, trainer
from ..typing import Array, Data, Scalar
from ..utils._gradients import difference_step
from ..utils._linalg import vec_mat_vec_batched

__all__ = [
    "NeuralGeodesic", "curve_energy", "curve_length", "curve_velocity_TaylorDiff", "curve_velocity_finitediff", "loss",
    "train_",
]  # fmt: skip

Times = Any
"""A time in [0, 1], or a vector of them."""
Points = Float[Array, "latent *times"]

_MARGIN = 2 * difference_step("central", np.float32)  # finite differences step outside [0, 1]


@compiled
def curve_velocity_finitediff(curve: "NeuralGeodesic", t: Times, *, fdtype: str = "central") -> Points:
    """dγ/dt by "central" or "forward" differences."""
    return _with_differences(curve, t, fdtype)[1]


@compiled
def curve_velocity_TaylorDiff(curve: "NeuralGeodesic", t: Times) -> Points:
    """dγ/dt by automatic differentiation."""
    t = _times(t, curve)
    curve(t)  # checks the times
    return jax.jvp(scope.repeated(curve), (t,), (jnp.ones_like(t),))[1]


@compiled
def curve_length(riemannian_metric: Float[Array, "latent latent times"], curve_velocity: Points, t: Times) -> Scalar:
    """∫ √(γ̇ᵀGγ̇) dt, as a mean over evenly spaced times."""
    return jnp.sqrt(_squared_speed(riemannian_metric, curve_velocity, t)).mean()


@compiled
def curve_energy(riemannian_metric: Float[Array, "latent latent times"], curve_velocity: Points, t: Times) -> Scalar:
    """½ ∫ γ̇ᵀGγ̇ dt, as a mean over evenly spaced times. Its minima are geodesics of constant speed."""
    return _squared_speed(riemannian_metric, curve_velocity, t).mean() / 2


@compiled
def loss(
    curve: "NeuralGeodesic", rhvae: RHVAE, t: Times, *,
    curve_velocity: Callable[..., Points] = curve_velocity_finitediff,
    curve_integral: Callable[..., Scalar] = curve_energy,
) -> Scalar:  # fmt: skip
    """The curve's energy, or another `curve_integral`, under the stored metric of `rhvae`."""
    checks.instance(curve, NeuralGeodesic, "curve")
    checks.not_empty(t, "t")
    together = curve_velocity is curve_velocity_finitediff
    z, velocity = _with_differences(curve, t) if together else (curve(t), curve_velocity(curve, t))
    return curve_integral(metric_tensor(z, rhvae), velocity, t)


def _squared_speed(G: Array, velocity: Points, t: Times) -> Times:
    if jnp.ndim(t) != 1 or velocity.shape[1:] != t.shape:
        raise ValueError(
            f"t must be a vector with a time for each column of the velocity {velocity.shape}, got shape {jnp.shape(t)}"
        )
    return vec_mat_vec_batched(velocity, G, velocity)


def _with_differences(curve: "NeuralGeodesic", t: Times, fdtype: str = "central") -> tuple[Points, Points]:
    """The curve and its finite differences, from one pass through its network."""
    t = _times(t, curve)
    h = difference_step(fdtype, t.dtype)
    points = curve(jnp.concatenate([t.ravel() + shift for shift in (0, h, -h)]))
    here, ahead, behind = (part.reshape(len(part), *t.shape) for part in jnp.split(points, 3, axis=1))
    return here, (ahead - behind) / (2 * h) if fdtype == "central" else (ahead - here) / h


def _times(t: Any, curve: "NeuralGeodesic") -> Times:
    t = jnp.asarray(t, curve.z_init.dtype)
    if t.ndim > 1:
        raise ValueError(f"t must be a number or a vector, got shape {t.shape}")
    return t


class NeuralGeodesic(AbstractModel):
    """γ(t) = z_init + (z_end - z_init) ⊙ (g(t) - g(0)) / (g(1) - g(0)), where g is `mlp`, from 1 to d numbers.

    The curve cannot bend along a coordinate that its end points share. `diffgeo.geodesics` can.
    """

    mlp: AnyLayer
    z_init: Float[Array, " latent"]
    z_end: Float[Array, " latent"]

    auxiliary = ("z_init", "z_end")

    def __init__(self, mlp: Layer, z_init: Data, z_end: Data) -> None:
        checks.function(mlp, "mlp")
        dtype = dtype_of(mlp) if arrays_of(mlp) else None
        self.mlp, self.z_init, self.z_end = mlp, parameter(z_init, "z_init", dtype), parameter(z_end, "z_end", dtype)
        checks.same_shape(z_init=self.z_init, z_end=self.z_end)
        if self.z_init.ndim != 1:
            raise ValueError(f"z_init must be a vector, got shape {self.z_init.shape}")

    @compiled
    def __call__(self, t: Times) -> Points:
        """The curve at a time in [0, 1], or at each of a vector of times."""
        t = _times(t, self)
        scope.require(
            jnp.all(jnp.abs(t - 0.5) <= 0.5 + _MARGIN), ValueError, "t must lie in [0, 1], got a time outside"
        )
        g = self.mlp(jnp.concatenate([jnp.arange(2, dtype=t.dtype), t.ravel()])[None])
        if len(g) != len(self.z_init):
            raise ValueError(f"mlp must have the {len(self.z_init)} outputs that z_init has entries, got {len(g)}")
        start, end = jax.lax.stop_gradient((self.z_init[:, None], self.z_end[:, None]))
        progress = (g[:, 2:] - g[:, :1]) / (g[:, 1:2] - g[:, :1])
        return (start + (end - start) * progress).reshape(len(g), *t.shape)

    loss = loss


train_ = trainer(NeuralGeodesic)
