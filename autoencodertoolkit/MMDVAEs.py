"""The InfoVAE (Zhao, Song & Ermon 2017), which matches q(z) to the prior by maximum mean discrepancy."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Float

from ._core.compilation.compiled import compiled
from ._core.inputs import checks
from ._core.inputs.names import keywords
from ._core.scope import report
from .decoders import decoder_loglikelihood, networks_in
from .priors.base import draw_from
from .training import trainer
from .typing import Array, Condition, Divergence, Kernel, Key, Latent, LogLikelihood, Options, Samples, Scalar
from .utils._linalg import squared_distances
from .VAEs import AbstractVAEVariant, D, E, elbo_terms

__getattr__ = networks_in(__name__)
__all__ = ["MMDVAE", "gaussian_kernel", "logP_mmd_ratio", "loss", "mmd_div", "train_"]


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
    x: Float[Array, "d n"], y: Float[Array, "d m"], *, kernel: Kernel = gaussian_kernel, kernel_kwargs: Options = None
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
    mmdvae: "MMDVAE[Any, Any]",
    x_in: Samples,
    x_out: Samples | None = None,
    *,
    condition: Condition = None,
    lambda_: float = 1.0,
    alpha: float = 0.0,
    n_latent_samples: int = 50,
    kernel: Kernel = gaussian_kernel,
    kernel_kwargs: Options = None,
    reconstruction_loglikelihood: LogLikelihood = decoder_loglikelihood,
    kl_divergence: Divergence | None = None,
    key: Key = None,
) -> Scalar:
    """-⟨log p(x|z)⟩ + (1 - α)⟨KL(q(z|x) ‖ p(z))⟩ + (λ + α - 1) MMD(q(z), p(z)).

    The MMD compares the batch's latent points with `n_latent_samples` draws from the prior. The other
    arguments are those of `mmd_div` and `VAEs.loss`.
    """
    checks.instance(mmdvae, MMDVAE, "mmdvae")
    checks.numbers(lambda_=lambda_, alpha=alpha)
    terms = elbo_terms(
        mmdvae.vae, x_in, x_out, condition=condition, reconstruction_loglikelihood=reconstruction_loglikelihood,
        kl_divergence=kl_divergence,
    )  # fmt: skip
    loglikelihood, kl = terms.means()
    report(mmd=(mmd := _mmd_to_prior(mmdvae, terms.outputs.z, n_latent_samples, kernel, kernel_kwargs)))
    return -loglikelihood + (1 - alpha) * kl + (lambda_ + alpha - 1) * mmd


@compiled
def logP_mmd_ratio(
    mmdvae: "MMDVAE[Any, Any]",
    x: Samples,
    *,
    condition: Condition = None,
    n_latent_samples: int = 100,
    kernel: Kernel = gaussian_kernel,
    kernel_kwargs: Options = None,
    reconstruction_loglikelihood: LogLikelihood = decoder_loglikelihood,
    key: Key = None,
) -> Scalar:
    """|⟨log p(x|z)⟩ / MMD(q(z), p(z))|: the λ at which the two terms of `loss` weigh the same."""
    checks.instance(mmdvae, MMDVAE, "mmdvae")
    terms = elbo_terms(mmdvae.vae, x, condition=condition, reconstruction_loglikelihood=reconstruction_loglikelihood)
    mmd = _mmd_to_prior(mmdvae, terms.outputs.z, n_latent_samples, kernel, kernel_kwargs)
    return jnp.abs(jnp.mean(terms.loglikelihood) / mmd)


def _mmd_to_prior(mmdvae: "MMDVAE[Any, Any]", z: Latent, n: int, kernel: Kernel, kernel_kwargs: Options) -> Scalar:
    prior = draw_from(mmdvae.vae.prior, len(z), checks.integer(n, "n_latent_samples"), z.dtype)
    return mmd_div(z.reshape(len(z), -1), prior, kernel=kernel, kernel_kwargs=kernel_kwargs)


class MMDVAE(AbstractVAEVariant[E, D]):
    """A `VAE` that is trained with the MMD loss."""

    loss = loss


train_ = trainer(MMDVAE)
