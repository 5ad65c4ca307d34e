"""The InfoVAE (Zhao, Song & Ermon 2017), which matches q(z) to the prior by maximum mean discrepancy."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from ._core import noise
from ._core.compilation.compiled import compiled
from ._core.inputs import checks
from ._core.inputs.names import Options, Record, keywords
from ._core.noise import Key
from .decoders import decoder_loglikelihood, networks_in
from .encoders import encoder_kl
from .training import Loss, Scalar, trainer
from .utils._linalg import squared_distances
from .VAEs import AbstractVAEVariant, elbo_terms

__getattr__ = networks_in(__name__)
__all__ = ["MMDVAE", "gaussian_kernel", "logP_mmd_ratio", "loss", "mmd_div", "train_"]


class MMDVAE(AbstractVAEVariant):
    """A `VAE` that is trained with the MMD loss."""

    @compiled
    def __call__(self, x: Float[Array, "*features batch"], *, latent: bool = False, key: Key = None) -> Record:
        """The forward pass of its VAE."""
        return self.vae(x, latent=latent, key=key)

    def loss(self, *batch: Any, **options: Any) -> Scalar:
        return loss(self, *batch, **options)


@compiled
def gaussian_kernel(
    x: Float[Array, "d n"], y: Float[Array, "d m"], *, rho: float = 1.0, dims: int = 2
) -> Float[Array, "n m"]:
    """k(x, y) = exp(-‖x - y‖² / (ρ² d)), between all samples along the 1-based axis `dims`. d is `len(x)`."""
    checks.numbers(rho=rho)
    a, b = (jnp.moveaxis(v.reshape(len(v), -1), checks.axis(dims, 2), 1) for v in (x, y))
    if len(a) != len(b):
        raise ValueError(f"x and y must have samples of one size, got shapes {x.shape} and {y.shape}")
    return jnp.exp(squared_distances(a, b) * (-1 / (rho**2 * len(x))))


@compiled
def mmd_div(
    x: Float[Array, "d n"], y: Float[Array, "d m"], *, kernel: Loss = gaussian_kernel, kernel_kwargs: Options = None
) -> Scalar:
    """The maximum mean discrepancy ⟨k(x, x)⟩ + ⟨k(y, y)⟩ - 2⟨k(x, y)⟩."""
    checks.not_empty(x, "x")
    checks.not_empty(y, "y")
    checks.function(kernel, "kernel")
    xx, yy, xy = (
        jnp.mean(kernel(a, b, **keywords(kernel_kwargs, "kernel_kwargs"))) for a, b in ((x, x), (y, y), (x, y))
    )
    return xx + yy - 2 * xy


@compiled
def loss(
    mmdvae: MMDVAE,
    x_in: Float[Array, "*features batch"],
    x_out: Float[Array, "*targets batch"] | None = None,
    *,
    lambda_: float = 1.0,
    alpha: float = 0.0,
    n_latent_samples: int = 50,
    kernel: Loss = gaussian_kernel,
    kernel_kwargs: Options = None,
    reconstruction_loglikelihood: Loss = decoder_loglikelihood,
    kl_divergence: Loss = encoder_kl,
    key: Key = None,
) -> Scalar:
    """-⟨log p(x|z)⟩ + (1 - α)⟨KL(q(z|x) ‖ p(z))⟩ + (λ + α - 1) MMD(q(z), p(z)).

    The MMD compares the batch's latent points with `n_latent_samples` draws from the prior. The other
    arguments are those of `mmd_div` and `VAEs.loss`.
    """
    checks.instance(mmdvae, MMDVAE, "mmdvae")
    checks.numbers(lambda_=lambda_, alpha=alpha)
    with noise.using(key):
        loglikelihood, kl, outputs = elbo_terms(mmdvae.vae, x_in, x_out, reconstruction_loglikelihood, kl_divergence)
        mmd = _mmd_to_prior(outputs.z, n_latent_samples, kernel, kernel_kwargs)
    return -loglikelihood + (1 - alpha) * kl + (lambda_ + alpha - 1) * mmd


@compiled
def logP_mmd_ratio(
    mmdvae: MMDVAE,
    x: Float[Array, "*features batch"],
    *,
    n_latent_samples: int = 100,
    kernel: Loss = gaussian_kernel,
    kernel_kwargs: Options = None,
    reconstruction_loglikelihood: Loss = decoder_loglikelihood,
    key: Key = None,
) -> Scalar:
    """|⟨log p(x|z)⟩ / MMD(q(z), p(z))|: the λ at which the two terms of `loss` weigh the same."""
    checks.instance(mmdvae, MMDVAE, "mmdvae")
    with noise.using(key):
        loglikelihood, _, outputs = elbo_terms(mmdvae.vae, x, None, reconstruction_loglikelihood)
        return jnp.abs(loglikelihood / _mmd_to_prior(outputs.z, n_latent_samples, kernel, kernel_kwargs))


def _mmd_to_prior(z: Float[Array, "latent *batch"], n: int, kernel: Loss, kernel_kwargs: Options) -> Scalar:
    prior = noise.normal((len(z), checks.integer(n, "n_latent_samples")), z.dtype)
    return mmd_div(z.reshape(len(z), -1), prior, kernel=kernel, kernel_kwargs=kernel_kwargs)


train_ = trainer(MMDVAE)
