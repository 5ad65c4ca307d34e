"""The conditional VAE (Kingma et al. 2014; Sohn, Lee & Yan 2015): q(z|x, c) and p(x|z, c), for a condition c."""

import equinox as eqx
import jax
import jax.numpy as jnp

from ..AEs import AE
from ..training import per_sample, require
from ..typing import Array, Condition
from ..VAEs import VAE, D, E


class CVAE(VAE[E, D]):
    """A `VAE` whose encoder and decoder both get the condition, below their usual input.

    `CVAE(encoder, decoder, n_classes=10)` takes integer labels from 0 to 9, as ten more rows. Without `n_classes`
    it takes covariates of shape `(covariates, samples)`, a row for each. An image gets them as more channels.
    """

    n_classes: int | None = eqx.field(default=None, static=True)

    def conditioned(self, inputs: Array, condition: Condition) -> Array:
        return _joined(inputs, condition, self.n_classes)


class CAE(AE):
    """The same for an `AE`."""

    n_classes: int | None = eqx.field(default=None, static=True)

    def conditioned(self, inputs: Array, condition: Condition) -> Array:
        return _joined(inputs, condition, self.n_classes)


def _joined(inputs: Array, condition: Condition, n_classes: int | None) -> Array:
    if condition is None:
        raise TypeError("condition must be the labels or covariates of the samples, for a conditional model, got None")
    condition = jnp.asarray(condition)
    if inputs.ndim == 1:
        return _joined(inputs[:, None], condition.reshape(-1 if n_classes else (-1, 1)), n_classes)[:, 0]
    rows = jnp.atleast_2d(condition := per_sample(condition, inputs.shape[-1]))
    if n_classes is not None:
        if condition.ndim != 1:
            raise ValueError(f"condition must be a vector of labels, got shape {condition.shape}")
        rows = jax.nn.one_hot(condition.astype(int), n_classes, axis=0)
        expected = f"condition must be labels from 0 to {n_classes - 1}, got another value"
        require((rows.any(0) & (condition == condition.astype(int))).all(), ValueError, expected)
    rows = jnp.broadcast_to(rows.astype(inputs.dtype), (*inputs.shape[:-2], *rows.shape))
    return jnp.concatenate([inputs, rows], -2)
