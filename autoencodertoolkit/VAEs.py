"""The variational autoencoder (Kingma & Welling 2014) and its β variant (Higgins et al. 2017)."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from ._core import noise
from ._core.compilation.compiled import compiled
from ._core.inputs import checks
from ._core.inputs.names import Options, Record, record, record_from
from ._core.noise import Key
from .decoders import AbstractVariationalDecoder, decoder_loglikelihood, networks_in
from .encoders import AbstractVariationalEncoder, compose, encoder_kl
from .training import AbstractVariationalAutoEncoder, Loss, Scalar, penalty, target, trainer

__getattr__ = networks_in(__name__)
__all__ = ["VAE", "loss", "reparameterize", "train_"]


class VAE(AbstractVariationalAutoEncoder):
    """z ~ q(z|x) from the encoder, and p(x|z) from the decoder. `encoder * decoder` makes one."""

    encoder: AbstractVariationalEncoder
    decoder: AbstractVariationalDecoder

    def __check_init__(self) -> None:
        checks.instance(
            self.encoder, AbstractVariationalEncoder, "a VAE's encoder", "variational, such as JointGaussianLogEncoder"
        )
        checks.instance(
            self.decoder, AbstractVariationalDecoder, "a VAE's decoder", "variational, such as SimpleGaussianDecoder"
        )

    @compiled
    def __call__(self, x: Float[Array, "*features batch"], *, latent: bool = False, key: Key = None) -> Record:
        """Returns the decoder's output for a fresh z, or with `latent=True` `(encoder, z, decoder)`."""
        with noise.using(key):
            posterior = self.encode(x)
            z = reparameterize(self.encoder, posterior)
            return record(encoder=posterior, z=z, decoder=self.decode(z)) if latent else self.decode(z)

    def encode(self, x: Float[Array, "*features batch"]) -> Record:
        """The encoder's output as a record, whichever kind of named tuple or dict it returns."""
        return record_from(self.encoder(x), "the encoder's output")

    def decode(self, z: Float[Array, "latent *batch"]) -> Record:
        """The decoder's output as a record."""
        return record_from(self.decoder(z), "the decoder's output")

    def loss(self, *batch: Any, **options: Any) -> Scalar:
        return loss(self, *batch, **options)


class AbstractVAEVariant(AbstractVariationalAutoEncoder):
    """A model that is built around a `VAE`, and shares it."""

    vae: VAE

    def __check_init__(self) -> None:
        checks.instance(self.vae, VAE, "vae")


def vae_of(model: Any) -> VAE:
    """The VAE that a model is, or is built around."""
    checks.instance(model, VAE | AbstractVAEVariant, "model", "a variational autoencoder")
    return model if isinstance(model, VAE) else model.vae


@compiled
def reparameterize(
    mu: Any, sigma: Any, *, log: bool = True, T: Any = None, key: Key = None
) -> Float[Array, "latent *batch"]:
    """A differentiable draw z = µ + σ·ε: `reparameterize(mu, logsigma)` or `reparameterize(encoder, output)`.

    Args:
        mu: The mean, or an encoder.
        sigma: log σ, or σ if `log` is false, or the encoder's output.
        log: Whether `sigma` is a logarithm.
        T: The type in which the noise is drawn, by default float32.
        key: Fixes the noise, in place of the global stream.
    """
    with noise.using(key):
        if isinstance(mu, AbstractVariationalEncoder):
            return mu.sample(record_from(sigma, "encoder_output"))
        checks.instance(mu, Array, "mu", "an array or a variational encoder")
        checks.same_shape(mu=mu, sigma=sigma)
        epsilon = noise.latent_normal(mu.shape, mu.dtype) if T is None else noise.normal(mu.shape, T)
        return mu + (jnp.exp(sigma) if log else sigma) * epsilon


def elbo_terms(
    vae: VAE,
    x_in: Float[Array, "*features batch"],
    x_out: Float[Array, "*targets batch"] | None,
    reconstruction_loglikelihood: Loss = decoder_loglikelihood,
    kl_divergence: Loss = encoder_kl,
) -> tuple[Scalar, Scalar, Record]:
    """The batch means of log p(x_out|z) and KL(q(z|x_in) ‖ p(z)), and the forward pass that they share."""
    checks.instance(vae, VAE, "vae")
    checks.functions(reconstruction_loglikelihood=reconstruction_loglikelihood, kl_divergence=kl_divergence)
    x_out, outputs = target(x_in, x_out), vae(x_in, latent=True)
    loglikelihood = jnp.mean(reconstruction_loglikelihood(x_out, outputs.z, vae.decoder, outputs.decoder))
    return loglikelihood, jnp.mean(kl_divergence(vae.encoder, outputs.encoder)), outputs


@compiled
def loss(
    vae: VAE,
    x_in: Float[Array, "*features batch"],
    x_out: Float[Array, "*targets batch"] | None = None,
    *,
    beta: float = 1.0,
    reconstruction_loglikelihood: Loss = decoder_loglikelihood,
    kl_divergence: Loss = encoder_kl,
    reg_function: Loss | None = None,
    reg_kwargs: Options = None,
    reg_strength: float = 1.0,
    key: Key = None,
) -> Scalar:
    """The negative evidence lower bound: -⟨log p(x|z)⟩ + β⟨KL(q(z|x) ‖ p(z))⟩, plus a penalty.

    Args:
        vae: The model.
        x_in: Its input.
        x_out: The target, if it is not the input.
        beta: The weight of the KL divergence.
        reconstruction_loglikelihood: Called as `f(x, z, decoder, decoder_output)`, with one value a sample.
        kl_divergence: Called as `f(encoder, encoder_output)`, with one value a sample.
        reg_function: A penalty on the outputs of `vae(x_in, latent=True)`.
        reg_kwargs: Its keywords.
        reg_strength: Its weight.
        key: Fixes the noise, in place of the global stream.
    """
    checks.numbers(beta=beta, reg_strength=reg_strength)
    with noise.using(key):
        loglikelihood, kl, outputs = elbo_terms(vae, x_in, x_out, reconstruction_loglikelihood, kl_divergence)
        return -loglikelihood + beta * kl + penalty(outputs, reg_function, reg_kwargs, reg_strength)


train_ = trainer(VAE)
compose.register(AbstractVariationalEncoder, VAE)
