"""The diagonal Gaussian, for encoders and decoders alike."""

import math
from typing import Any

import jax.numpy as jnp

from ..typing import Array, Latent, PerSample

LOG_2PI = math.log(2 * math.pi)


def log_density(x: Array, mu: Any, logsigma: Any) -> Array:
    """log N(x; µ, σ²) for each element."""
    return -0.5 * jnp.square((x - mu) * jnp.exp(-logsigma)) - logsigma - 0.5 * LOG_2PI


def kl_terms(mu: Array, logsigma: Array) -> Array:
    """KL(N(µ, σ²) ‖ N(0, 1)) = ½ (σ² + µ² - 1 - 2 log σ) for each element."""
    return (jnp.expm1(2 * logsigma) - 2 * logsigma + mu**2) / 2


def log_spread(sigma: Any) -> Array:
    """log σ. A network's σ may be negative, and means the same distribution as -σ."""
    return jnp.log(jnp.abs(sigma))


def per_sample(terms: Array, z: Latent) -> PerSample:
    """Adds up the terms of each sample. The latent point `z` only tells a batch from a single sample."""
    if z.ndim == 1:
        return terms.sum()
    if terms.ndim < 2 and terms.shape != z.shape[-1:]:
        raise ValueError(f"z must be a vector for the single sample of shape {terms.shape}, got shape {z.shape}")
    return terms.reshape(math.prod(terms.shape[:-1]), terms.shape[-1]).sum(0)
