"""What a model says about each row of a batch."""

from typing import Any

import jax
import jax.numpy as jnp

from .._core import noise, scope
from ..evaluation import first_of
from ..training import autoencoder_of, compiled
from ..typing import Array, Condition, PerSample, Samples
from ..VAEs import draws

DRAWS = 256


@compiled
def importance_sampled(model: Any, x: Samples, condition: Condition) -> tuple[PerSample, Samples]:
    """log p(x) of each row's known cells, and the mean of all its features given those (Mattei & Frellsen 2019).

    Every row gets the same noise, so that its result depends neither on its place nor on the other rows.
    """

    def of_row(row: tuple[Array, Condition]) -> tuple[Array, Array]:
        with noise.using(jax.random.key(0)):
            drawn = draws(vae := autoencoder_of(model), row[0], None, DRAWS, row[1])
        weights, output = drawn.log_weights(vae), vae.decode(drawn.z, drawn.condition)
        weights = jnp.where(jnp.isfinite(weights), weights, -jnp.finfo(weights.dtype).max)
        return jax.nn.logsumexp(weights) - jnp.log(DRAWS), first_of(output) @ jax.nn.softmax(weights)

    rows = jax.tree.map(lambda array: array.T[..., None], (x, condition))
    scores, means = jax.lax.map(scope.repeated(of_row), rows)
    return scores, means.T


@compiled
def reconstructed(model: Any, x: Samples, condition: Condition) -> tuple[PerSample, Samples]:
    """The same for an AE: minus the mean error over each row's known features, and its reconstruction."""
    reconstruction = model(x, condition=condition).decoder
    errors = autoencoder_of(model).decoder.error(x, reconstruction)
    return -errors.sum(0) / jnp.maximum((~jnp.isnan(x)).sum(0), 1), reconstruction
