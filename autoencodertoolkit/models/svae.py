"""The hyperspherical VAE (Davidson, Falorsi, De Cao, Kipf & Tomczak 2018), whose codes are directions."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .. import Random
from ..encoders import AbstractVariationalEncoder
from ..priors import AbstractPrior
from ..results import record
from ..training import compiled
from ..typing import Array, Latent, PerSample, Record, Samples
from ..VAEs import VAE

_CELLS = 256


class Sphere(AbstractPrior):
    """The uniform distribution on the unit sphere."""

    @property
    def support(self) -> str:
        return "sphere"

    @compiled
    def log_prob(self, z: Latent) -> PerSample:
        return jnp.full(z.shape[1:], -_log_area(len(z)), z.dtype)

    def draw(self, n_latent: int, n: int) -> Float[Array, "n_latent n"]:
        return _unit(Random.randn(np.float32, n_latent, n))

    def kl(self, encoder: AbstractVariationalEncoder, output: Record) -> Array | None:
        return (
            (_log_area(len(output.mu)) - encoder.entropy(output))[None]
            if isinstance(encoder, SphericalEncoder)
            else None
        )


class SphericalEncoder(AbstractVariationalEncoder):
    """q(z|x) ∝ exp(κ µᵀz), the von Mises-Fisher distribution. `encoder * decoder` makes a VAE with the prior `Sphere`.

    The angle θ between z and µ has a density in one dimension, which is tabulated. That table gives the normalising
    constant, and inverting it gives a draw that is differentiable in κ, with no rejection.

    Attributes:
        encoder: The trunk.
        mu: A head with at least two outputs, which are scaled to length one.
        kappa: A head with one output a, for κ = 1 + softplus(a).
    """

    encoder: Callable[..., Any]
    mu: Callable[..., Any]
    kappa: Callable[..., Any]

    @property
    def support(self) -> str:
        return "sphere"

    def __mul__(self, decoder: Any) -> Any:
        return VAE(self, decoder, prior=Sphere())

    @compiled
    def __call__(self, x: Samples) -> Record:
        """Returns `(mu, kappa)`."""
        hidden = self.encoder(x)
        mu, kappa = self.mu(hidden), self.kappa(hidden)
        if len(mu) < 2 or len(kappa) != 1:
            raise ValueError(f"mu must have at least 2 outputs and kappa 1, got {len(mu)} and {len(kappa)}")
        return record(mu=_unit(mu.at[0].add(1e-6)), kappa=1 + jax.nn.softplus(kappa))

    def sample(self, output: Record) -> Latent:
        mu, (width, _, shares, _) = output.mu, _angles(output)
        below = Random.rand(mu.dtype, 1, *mu.shape[1:]) - (jnp.cumsum(shares, 0) - shares)
        theta = width * jnp.clip(below / jnp.maximum(shares, 1e-12), 0, 1).sum(0)
        across = Random.randn(mu.dtype, *mu.shape)
        return jnp.cos(theta) * mu + jnp.sin(theta) * _unit(across - mu * (mu * across).sum(0))

    def logposterior(self, z: Latent, output: Record) -> PerSample:
        return -output.kappa[0] * jnp.square(z - output.mu).sum(0) / 2 - _angles(output)[3]

    def entropy(self, output: Record) -> PerSample:
        """-⟨log q(z|x)⟩."""
        _, energy, shares, log_total = _angles(output)
        return (shares * energy).sum(0) + log_total


def _angles(output: Record) -> tuple[Array, Array, Array, Array]:
    """The width of the cells of θ, κ(1 - cos θ) and the probability in each, and log ∫ exp(κ(µᵀz - 1)) dz."""
    d, kappa = len(output.mu), output.kappa[0]
    reach = (d**0.5 + 7) / (2 * jnp.sqrt(jax.lax.stop_gradient(kappa)))  # beyond it lies less than 1e-10
    width = 2 * jnp.arcsin(jnp.minimum(reach, 1)) / _CELLS
    theta = jnp.multiply.outer(jnp.arange(_CELLS, dtype=width.dtype) + 0.5, width)
    energy = 2 * kappa * jnp.sin(theta / 2) ** 2
    log_mass = (d - 2) * jnp.log(jnp.sin(theta)) - energy
    log_sum = jax.nn.logsumexp(log_mass, 0)
    return width, energy, jnp.exp(log_mass - log_sum), log_sum + jnp.log(width) + _log_area(d - 1)


def _log_area(d: int) -> float:
    """Of the unit sphere in d dimensions."""
    return math.log(2) + d / 2 * math.log(math.pi) - math.lgamma(d / 2)


def _unit(v: Array) -> Array:
    return v * jax.lax.rsqrt(jnp.square(v).sum(0) + 1e-36)
