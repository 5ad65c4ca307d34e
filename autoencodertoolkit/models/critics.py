"""The network that the adversarial families train to tell two kinds of code apart."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .. import Flux
from ..typing import Latent, PerSample, Scalar


def critic(n_latent: int, hidden: Sequence[int] = (128, 128)) -> Flux.Chain:
    """Dense layers from a code to one logit."""
    sizes = [n_latent, *hidden]
    return Flux.Chain(
        *(Flux.Dense(pair, Flux.leakyrelu) for pair in itertools.pairwise(sizes)), Flux.Dense(sizes[-1], 1)
    )


def logits(critic: Callable[..., Any], z: Latent) -> PerSample:
    """The critic's number for each code."""
    if len(values := critic(z)) != 1:
        raise ValueError(f"critic must give one logit for each code, got shape {values.shape}")
    return values[0]


def contrast(critic: Callable[..., Any], high: Latent, low: Latent) -> Scalar:
    """The mean cross-entropy. Where it is least, the logit is the log-ratio of the densities of `high` and `low`."""
    of_high, of_low = jnp.split(logits(critic, jax.lax.stop_gradient(jnp.column_stack([high, low]))), 2)
    return (jax.nn.softplus(-of_high) + jax.nn.softplus(of_low)).mean() / 2
