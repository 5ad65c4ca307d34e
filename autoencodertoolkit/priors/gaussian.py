"""Gaussian priors, and their mixtures."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .._core import noise
from .._core.compilation.compiled import compiled
from .._core.compilation.padding import by_sample
from .._core.inputs import checks
from .._core.inputs.arrays import parameter
from .._core.inputs.names import julia_keywords
from ..encoders import AbstractGaussianEncoder, AbstractVariationalEncoder
from ..typing import Array, Data, Latent, PerSample, Record
from ..utils._gaussian import kl_terms, log_density
from .base import AbstractPrior, finite


class Normal(AbstractPrior):
    """N(µ, diag σ²). `mu` and `sigma` are numbers, or vectors with an entry for each latent dimension.

    They stay as they are unless `trainable` is true.
    """

    mu: Array
    logsigma: Array
    trainable: bool = eqx.field(static=True)

    @julia_keywords
    def __init__(self, mu: Data = 0.0, sigma: Data = 1.0, *, trainable: bool = False) -> None:
        mu, logsigma = finite(mu, "mu"), np.log(positive(sigma, "sigma"))
        if max(mu.ndim, logsigma.ndim) > 1 or len({mu.shape, logsigma.shape} - {()}) > 1:
            shapes = f"{mu.shape} and {logsigma.shape}"
            raise ValueError(f"mu and sigma must be numbers or vectors of one length, got shapes {shapes}")
        self.mu, self.logsigma = (parameter(part, "mu", np.float32) for part in np.broadcast_arrays(mu, logsigma))
        self.trainable = bool(trainable)

    @property
    def n_latent(self) -> int | None:
        return len(self.mu) if self.mu.ndim else None

    @property
    def sigma(self) -> Array:
        """σ."""
        return jnp.exp(self.logsigma)

    @compiled
    @by_sample(z=2)
    def log_prob(self, z: Latent) -> PerSample:
        return log_density(z, *self._beside(z)).sum(0)

    def draw(self, n_latent: int, n: int) -> Float[Array, "n_latent n"]:
        mu, logsigma = self._beside(epsilon := noise.normal((n_latent, n), self.mu.dtype))
        return mu + jnp.exp(logsigma) * epsilon

    def kl(self, encoder: AbstractVariationalEncoder, output: Record) -> Latent | None:
        if not isinstance(encoder, AbstractGaussianEncoder):
            return None
        mu, logsigma = self._beside(output.mu)
        return kl_terms((output.mu - mu) * jnp.exp(-logsigma), encoder.spread(output)[1] - logsigma)

    def _beside(self, z: Latent) -> list[Array]:
        """µ and log σ, ready to combine with `z`."""
        checks.points(z, "z", self.n_latent)
        return [part.reshape(-1, *(1,) * (z.ndim - 1)) for part in held(self, self.mu, self.logsigma)]


class Mixture(AbstractPrior):
    """Σₖ wₖ N(µₖ, Σₖ), which is trained unless `trainable` is false.

    Args:
        mu: The means, of shape `(latent, components)`.
        sigma: The standard deviations: a number, or an array like `mu`. Of shape `(latent, latent, components)`,
            it holds the lower Cholesky factor of each covariance.
        weights: The weight of each component. By default they are equal.
        trainable: Whether a model's steps change it.
    """

    mu: Float[Array, "latent components"]
    logsigma: Float[Array, "latent components"]
    lower: Float[Array, "latent latent components"] | None
    """Whitens: (I + lower)(z - µ) has independent entries. Only the part below the diagonal counts."""
    logits: Float[Array, " components"]
    trainable: bool = eqx.field(static=True)

    @julia_keywords
    def __init__(self, mu: Data, sigma: Data = 1.0, weights: Data | None = None, *, trainable: bool = True) -> None:
        mu, sigma, self.lower = finite(mu, "mu"), finite(sigma, "sigma"), None
        if mu.ndim != 2 or not mu.size:
            raise ValueError(f"mu must have shape (latent, components), got {mu.shape}")
        if sigma.shape == (len(mu), *mu.shape):
            factors, sigma = np.tril(np.moveaxis(sigma, -1, 0)), positive(np.diagonal(sigma).T, "the diagonal of sigma")
            self.lower = parameter(
                np.moveaxis(np.tril(sigma.T[..., None] * np.linalg.inv(factors), -1), 0, -1), "sigma", np.float32
            )
        elif sigma.shape not in ((), mu.shape):
            raise ValueError(
                f"sigma must be a number, or of shape {mu.shape} or {(len(mu), *mu.shape)}, got {sigma.shape}"
            )
        weights = np.ones(mu.shape[1]) if weights is None else positive(weights, "weights")
        if weights.shape != mu.shape[1:]:
            raise ValueError(
                f"weights must have an entry for each of {mu.shape[1]} components, got shape {weights.shape}"
            )
        parts = mu, np.broadcast_to(np.log(positive(sigma, "sigma")), mu.shape), np.log(weights / weights.sum())
        self.mu, self.logsigma, self.logits = (parameter(part, "mu", np.float32) for part in parts)
        self.trainable = bool(trainable)

    @property
    def n_latent(self) -> int:
        return len(self.mu)

    @property
    def weights(self) -> Array:
        """The weights, which add up to one."""
        return jax.nn.softmax(self.logits)

    @compiled
    @by_sample(z=2)
    def log_prob(self, z: Latent) -> PerSample:
        return jax.nn.logsumexp(self.joint_log_prob(z), 0)

    @compiled
    def joint_log_prob(self, z: Latent) -> Float[Array, "components *batch"]:
        """log wₖ + log N(z; µₖ, Σₖ). The largest along the first axis is the cluster of z."""
        checks.points(z, "z", self.n_latent)
        mu, logsigma, logits = held(self, self.mu, self.logsigma, self.logits)
        offsets = z.reshape(len(z), 1, -1) - mu[..., None]
        if self.lower is not None:
            offsets = jnp.einsum("kij,jkn->ikn", self._whitening(), offsets)
        joint = jax.nn.log_softmax(logits)[:, None] + log_density(offsets, 0, logsigma[..., None]).sum(0)
        return joint.reshape(-1, *z.shape[1:])

    def draw(self, n_latent: int, n: int) -> Float[Array, "n_latent n"]:
        mu, logsigma = held(self, self.mu, self.logsigma)
        chosen = jax.random.categorical(noise.fresh_key(), self.logits, shape=(n,))
        offsets = jnp.exp(logsigma)[:, chosen] * noise.normal((n_latent, n), mu.dtype)
        if self.lower is not None:
            offsets = jnp.einsum("nij,jn->in", jnp.linalg.inv(self._whitening())[chosen], offsets)
        return mu[:, chosen] + offsets

    def _whitening(self) -> Float[Array, "components latent latent"]:
        return jnp.tril(jnp.moveaxis(held(self, self.lower)[0], -1, 0), -1) + jnp.eye(
            self.n_latent, dtype=self.mu.dtype
        )


def held(prior: Any, *arrays: Any) -> tuple[Array, ...]:
    """Arrays of a prior, through which a gradient passes only if it is trainable."""
    return arrays if prior.trainable else jax.lax.stop_gradient(arrays)


def positive(value: Data, argument: str) -> np.ndarray:
    """Requires finite numbers above zero."""
    if not ((array := finite(value, argument)) > 0).all():
        raise ValueError(f"{argument} must be positive, got {array.min()}")
    return array
