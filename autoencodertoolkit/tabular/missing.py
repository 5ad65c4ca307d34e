"""Encoding rows that have missing cells, with the help of a factor analysis."""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from .._core import noise
from .._core.mutation.module import Module
from ..encoders import AbstractVariationalEncoder
from ..Flux.layers.containers import Layer
from ..results import Widened
from ..training import compiled
from ..typing import Array, Latent, PerSample, Record, Samples
from ..utils._factorise import cholesky, inverse
from ..utils._gaussian import log_density
from .counts import along_features


class Fill(Module):
    """A layer that standardises the features of a table, and fills those that are NaN. It is not trained.

    A missing feature gets its mean given the others, under f ~ N(W z + B c + b, diag σ²) with z ~ N(0, I).
    Further rows of its input are the condition c, and pass unchanged.

    Attributes:
        logged: One where a feature is a count, which becomes log(1 + x), and otherwise zero.
        centre: With `spread`, what standardises the features then.
        loadings: W.
        offsets: B and, as its last column, b.
        sigma: σ.
        marks: Whether the output has a further row for each feature, which is one where that was missing.
    """

    logged: Float[Array, " features"]
    centre: Float[Array, " features"]
    spread: Float[Array, " features"]
    loadings: Float[Array, "features latent"]
    offsets: Float[Array, "features covariates+1"]
    sigma: Float[Array, " features"]
    marks: bool = False

    untrained = "logged", "centre", "spread", "loadings", "offsets", "sigma"
    samplewise = True

    @compiled
    def __call__(self, x: Samples) -> Array:
        return self.with_widening(x)[0]

    def with_widening(self, x: Samples) -> tuple[Array, Float[Array, "latent latent *batch"]]:
        """Also the upper triangular T that turns z's spread for a complete row into that for each of these rows."""
        if x.ndim == 1:
            return jax.tree.map(lambda array: array[..., 0], self.with_widening(x[:, None]))
        n, (fixed, n_latent) = len(self.centre), (jax.lax.stop_gradient, self.loadings.shape[1])
        if x.ndim != 2 or len(x) != n + self.offsets.shape[1] - 1:
            raise ValueError(f"Fill expects x of shape ({n + self.offsets.shape[1] - 1}, samples), got {x.shape}")
        logged, centre, spread = (along_features(fixed(v), x) for v in (self.logged, self.centre, self.spread))
        missing, condition = jnp.isnan(x[:n]), x[n:]
        known = jnp.where(missing, 0, x[:n])
        features = (jnp.where(logged > 0, jnp.log1p(jnp.maximum(known, 0)), known) - centre) / spread

        def complete(*_: Array) -> tuple[Array, Array]:
            identity = jnp.eye(n_latent, dtype=x.dtype)[..., None]
            return jnp.zeros_like(features), jnp.broadcast_to(identity, (n_latent, n_latent, x.shape[1]))

        operands = fixed((self.loadings, self.offsets, self.sigma, features, missing, condition))
        guess, widening = jax.lax.cond(missing.any(), _infer, complete, *operands)
        marks = [missing.astype(x.dtype)] if self.marks else []
        return jnp.concatenate([jnp.where(missing, guess, features), condition, *marks]), widening


def _infer(
    loadings: Array, offsets: Array, sigma: Array, features: Array, missing: Array, condition: Array
) -> tuple[Array, Array]:
    """The means of the features, and T, from the precision I + Σⱼ wⱼwⱼᵀ/σⱼ² over each row's known features."""
    whitened, identity = loadings / sigma[:, None], jnp.eye(loadings.shape[1], dtype=loadings.dtype)
    offset, known = offsets[:, :-1] @ condition + offsets[:, -1:], (~missing).astype(loadings.dtype)
    precision = identity[..., None] + jnp.einsum("jk,jl,jn->kln", whitened, whitened, known)
    factor, covariance = cholesky(precision), inverse(precision)
    z = jnp.zeros_like(precision[0])
    for _ in range(2):  # the second pass mends the rounding errors of the inverse
        pull = whitened.T @ (known * ((features - offset) / sigma[:, None] - whitened @ z)) - z
        z += (covariance * pull).sum(1)
    # The transposed inverse of the factor, whose diagonal and zeros are known exactly.
    above = jnp.einsum("kmn,mln->kln", covariance, factor) * jnp.triu(jnp.ones_like(identity), 1)[..., None]
    root = above + identity[..., None] / jnp.diagonal(factor).T
    widening = root * jnp.sqrt(1 + jnp.square(whitened).sum(0))[:, None, None]
    return loadings @ z + offset, jnp.where(missing.any(0), widening, identity[..., None])


class TableEncoder(AbstractVariationalEncoder):
    """Returns `(mu, logsigma, widening)`, for z = µ + σ ⊙ Tε.

    For a complete row T is the identity, and this is a `JointGaussianLogEncoder`. Missing cells leave some directions
    of z uncertain, which no diagonal Gaussian can say. T stretches those as the factor analysis in `fill` would.
    """

    fill: Fill
    encoder: Layer
    mu: Layer
    logsigma: Layer

    @compiled
    def __call__(self, x: Samples) -> Widened:
        features, widening = self.fill.with_widening(x)
        hidden = self.encoder(features)
        return Widened(self.mu(hidden), self.logsigma(hidden), widening)

    def sample(self, output: Record) -> Latent:
        return self.sample_and_logposterior(output)[0]

    def sample_and_logposterior(self, output: Record) -> tuple[Latent, PerSample]:
        epsilon = noise.latent_normal(output.mu.shape, output.mu.dtype)
        z = output.mu + jnp.exp(output.logsigma) * (output.widening * epsilon).sum(1)
        return z, _log_posterior(epsilon, output)

    def logposterior(self, z: Latent, output: Record) -> PerSample:
        widening, stretched = (
            jnp.moveaxis(output.widening, (0, 1), (-2, -1)),
            (z - output.mu) / jnp.exp(output.logsigma),
        )
        return _log_posterior(jax.scipy.linalg.solve_triangular(widening, stretched.T[..., None])[..., 0].T, output)

    def kl(self, output: Record) -> Float[Array, " batch"]:
        return jnp.atleast_1d(self.kl_terms(output).sum(0))

    def kl_terms(self, output: Record) -> Float[Array, "latent *batch"]:
        variance = jnp.exp(2 * output.logsigma) * jnp.square(output.widening).sum(1)
        return (variance + jnp.square(output.mu) - 1) / 2 - _log_diagonal(output)


def _log_diagonal(output: Record) -> Array:
    """The terms of log det(diag(σ) T)."""
    return output.logsigma + jnp.log(jnp.diagonal(output.widening).T)


def _log_posterior(epsilon: Array, output: Record) -> PerSample:
    return (log_density(epsilon, 0.0, 0.0) - _log_diagonal(output)).sum(0)
