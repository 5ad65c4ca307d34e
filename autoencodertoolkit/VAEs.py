"""The variational autoencoder (Kingma & Welling 2014) and its β variant (Higgins et al. 2017)."""

from collections.abc import Callable
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar, overload

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Float

from ._core import noise
from ._core.compilation.compiled import compiled
from ._core.inputs import checks
from ._core.inputs.names import record_from
from ._core.scope import report
from .decoders import AbstractVariationalDecoder, decoder_loglikelihood, networks_in
from .encoders import AbstractVariationalEncoder, compose
from .priors.base import AbstractPrior, check_prior, logprior
from .results import P, Q, VAEOutputs
from .training import AbstractVariationalAutoEncoder, autoencoder_of, penalty, target, trainer
from .typing import (
    Array,
    Condition,
    Divergence,
    Key,
    Latent,
    LogLikelihood,
    Options,
    Penalty,
    PerSample,
    Record,
    Samples,
    Scalar,
)

__getattr__ = networks_in(__name__)
__all__ = ["VAE", "AbstractVAEVariant", "Draws", "Terms", "draws", "elbo_terms", "loss", "reparameterize", "train_"]

E = TypeVar("E", bound=AbstractVariationalEncoder, covariant=True)
D = TypeVar("D", bound=AbstractVariationalDecoder, covariant=True)


class Returns(Protocol[Q, P]):
    """Tells a type checker what the networks of a VAE return."""

    @property
    def encoder(self) -> Callable[[Any], Q]: ...

    @property
    def decoder(self) -> Callable[[Any], P]: ...


class Wraps(Protocol[Q, P]):
    """The same for a model that is built around a VAE."""

    @property
    def vae(self) -> Returns[Q, P]: ...


@compiled
def reparameterize(
    mu: Latent | AbstractVariationalEncoder, sigma: Array | Options, *, log: bool = True, T: DTypeLike | None = None,
    key: Key = None,
) -> Latent:  # fmt: skip
    """A differentiable draw z = µ + σ·ε: `reparameterize(mu, logsigma)` or `reparameterize(encoder, output)`.

    Args:
        mu: The mean, or an encoder.
        sigma: log σ, or σ if `log` is false, or the encoder's output.
        log: Whether `sigma` is a logarithm.
        T: The type in which the noise is drawn, by default float32.
        key: Fixes the noise, in place of the global stream.
    """
    spread: Any = sigma
    if isinstance(mu, AbstractVariationalEncoder):
        return mu.sample(record_from(spread, "encoder_output"))
    checks.instance(mu, jax.Array, "mu", "an array or a variational encoder")
    checks.same_shape(mu=mu, sigma=spread)
    epsilon = noise.latent_normal(mu.shape, mu.dtype) if T is None else noise.normal(mu.shape, T)
    return mu + (jnp.exp(spread) if log else spread) * epsilon


class Terms(NamedTuple):
    """The parts of the evidence lower bound, for one draw of z.

    Attributes:
        loglikelihood: log p(x|z) for each sample.
        kl: KL(q(z|x) ‖ p(z)), in closed form if there is one and otherwise as log q(z|x) - log p(z). It has a row
            for each latent dimension if it is a sum over those, and else one row.
        outputs: The forward pass.
    """

    loglikelihood: PerSample
    kl: Float[Array, "terms *batch"]
    outputs: VAEOutputs[Any, Any]

    def means(self) -> tuple[Scalar, Scalar]:
        """The batch means of the two terms, which it reports as `loglikelihood` and `kl`."""
        loglikelihood, kl = jnp.mean(self.loglikelihood), jnp.mean(self.kl.sum(0))
        report(loglikelihood=loglikelihood, kl=kl)
        return loglikelihood, kl


@compiled
def elbo_terms(
    vae: "VAE[Any, Any]", x_in: Samples, x_out: Samples | None = None, *, condition: Condition = None,
    reconstruction_loglikelihood: LogLikelihood = decoder_loglikelihood, kl_divergence: Divergence | None = None,
    key: Key = None,
) -> Terms:  # fmt: skip
    """The parts from which every variational loss is made. The arguments are those of `loss`."""
    checks.instance(vae, VAE, "vae")
    checks.function(reconstruction_loglikelihood, "reconstruction_loglikelihood")
    x_out, encoder, posterior = target(x_in, x_out), vae.encoder, vae.encode(x_in, condition)
    check_prior(vae.prior, encoder)
    kl: Array | None
    if kl_divergence is not None:
        checks.function(kl_divergence, "kl_divergence")
        kl = jnp.asarray(kl_divergence(encoder, posterior))[None]
    else:
        kl = encoder.kl_terms(posterior) if vae.prior is None else vae.prior.kl(encoder, posterior)
    if kl is None:
        z, log_q = encoder.sample_and_logposterior(posterior)
        kl = (log_q - logprior(vae.prior, z))[None]
    else:
        z = encoder.sample(posterior)
    outputs = VAEOutputs(posterior, z, vae.decode(z, condition))
    return Terms(reconstruction_loglikelihood(x_out, z, vae.decoder, outputs.decoder), kl, outputs)


class Draws(NamedTuple):
    """k draws of z for each sample, side by side: column i · batch + n holds draw i of sample n.

    Attributes:
        log_q: log q(z|x).
        x: The target of each column. So `condition` is its condition.
    """

    z: Latent
    log_q: PerSample
    x: Samples
    condition: Condition

    def log_weights(self, vae: "VAE[Any, Any]") -> PerSample:
        """The importance weights log p(x|z) + log p(z) - log q(z|x)."""
        loglikelihood = vae.decoder.loglikelihood(self.x, self.z, vae.decode(self.z, self.condition))
        return loglikelihood + logprior(vae.prior, self.z) - self.log_q


def draws(vae: "VAE[Any, Any]", x_in: Samples, x_out: Samples | None, k: int, condition: Condition) -> Draws:
    """Inside a loss, `k` draws from the posterior of each sample."""
    check_prior(vae.prior, vae.encoder)
    x_out, posterior = target(x_in, x_out), vae.encode(x_in, condition)
    batch = posterior[0].shape[1:]
    if condition is not None and batch:
        condition = checks.per_sample(condition, *batch)

    def repeated(array: Array) -> Array:
        return jnp.tile(array if batch else array[..., None], checks.integer(k, "k"))

    x_out, posterior, condition = jax.tree.map(repeated, (x_out, posterior, condition))
    z, log_q = vae.encoder.sample_and_logposterior(posterior)
    return Draws(z, log_q, x_out, condition)


@compiled
def loss(
    vae: "VAE[Any, Any]",
    x_in: Samples,
    x_out: Samples | None = None,
    *,
    condition: Condition = None,
    beta: float = 1.0,
    free_bits: float | None = None,
    capacity: float | None = None,
    reconstruction_loglikelihood: LogLikelihood = decoder_loglikelihood,
    kl_divergence: Divergence | None = None,
    reg_function: Penalty | None = None,
    reg_kwargs: Options = None,
    reg_strength: float = 1.0,
    key: Key = None,
) -> Scalar:
    """The negative evidence lower bound: -⟨log p(x|z)⟩ + β⟨KL(q(z|x) ‖ p(z))⟩, plus a penalty.

    Args:
        vae: The model.
        x_in: Its input.
        x_out: The target, if it is not the input.
        condition: Labels or covariates, for a conditional model.
        beta: The weight of the KL divergence.
        free_bits: The nats that each latent dimension has for free: its mean KL counts as at least so much (Kingma
            et al. 2016). A KL that is no sum over the dimensions has one floor, as high as all of theirs.
        capacity: A target C for the KL, which then enters as β⟨|KL - C|⟩ (Burgess et al. 2018).
        reconstruction_loglikelihood: Called as `f(x, z, decoder, decoder_output)`, with one value a sample.
        kl_divergence: Called as `f(encoder, encoder_output)`, in place of the divergence from the model's prior.
        reg_function: A penalty on the outputs of `vae(x_in, latent=True)`.
        reg_kwargs: Its keywords.
        reg_strength: Its weight.
        key: Fixes the noise, in place of the global stream.
    """
    checks.numbers(beta=beta)
    terms = elbo_terms(
        vae, x_in, x_out, condition=condition, reconstruction_loglikelihood=reconstruction_loglikelihood,
        kl_divergence=kl_divergence,
    )  # fmt: skip
    loglikelihood, kl = terms.means()
    if free_bits is not None:
        checks.numbers(free_bits=free_bits)
        rows = terms.kl.reshape(len(terms.kl), -1).mean(1)
        kl = jnp.maximum(rows, free_bits * len(terms.outputs.z) / len(rows)).sum()
    if capacity is not None:
        checks.numbers(capacity=capacity)
        checks.instance(free_bits, type(None), "free_bits", "None beside a capacity, which also sets the KL")
        kl = jnp.abs(terms.kl.sum(0) - capacity).mean()
    return -loglikelihood + beta * kl + penalty(terms.outputs, reg_function, reg_kwargs, reg_strength)


class VAE(AbstractVariationalAutoEncoder, Generic[E, D]):
    """z ~ q(z|x) from the encoder, and p(x|z) from the decoder. `encoder * decoder` makes one.

    Attributes:
        prior: p(z). None stands for N(0, I).
    """

    encoder: E
    decoder: D
    prior: AbstractPrior | None = eqx.field(default=None, kw_only=True)

    optional = ("prior",)

    def __check_init__(self) -> None:
        checks.instance(
            self.encoder, AbstractVariationalEncoder, "a VAE's encoder", "variational, such as JointGaussianLogEncoder"
        )
        checks.instance(
            self.decoder, AbstractVariationalDecoder, "a VAE's decoder", "variational, such as SimpleGaussianDecoder"
        )
        check_prior(self.prior, self.encoder)

    @overload
    def __call__(
        self: Returns[Q, P], x: Samples, *, latent: Literal[False] = False, condition: Condition = None, key: Key = None
    ) -> P: ...

    @overload
    def __call__(
        self: Returns[Q, P], x: Samples, *, latent: bool, condition: Condition = None, key: Key = None
    ) -> VAEOutputs[Q, P]: ...

    @compiled
    def __call__(self: Any, x: Samples, *, latent: bool = False, condition: Condition = None, key: Key = None) -> Any:
        """Returns the decoder's output for a fresh z, or with `latent=True` `(encoder, z, decoder)`."""
        posterior = self.encode(x, condition)
        z = self.encoder.sample(posterior)
        return VAEOutputs(posterior, z, self.decode(z, condition)) if latent else self.decode(z, condition)

    def encode(self, x: Samples, condition: Condition = None) -> Record:
        """The encoder's output as a record, whichever kind of named tuple or dict it returns."""
        return record_from(super().encode(x, condition), "the encoder's output")

    def decode(self, z: Latent, condition: Condition = None) -> Record:
        """The decoder's output as a record."""
        return record_from(super().decode(z, condition), "the decoder's output")

    loss = loss


class AbstractVAEVariant(AbstractVariationalAutoEncoder, Generic[E, D]):
    """A model that is built around a `VAE`, and shares it."""

    vae: VAE[E, D]

    def __check_init__(self) -> None:
        checks.instance(self.vae, VAE, "vae")

    @overload
    def __call__(
        self: Wraps[Q, P], x: Samples, *, latent: Literal[False] = False, condition: Condition = None, key: Key = None
    ) -> P: ...

    @overload
    def __call__(
        self: Wraps[Q, P], x: Samples, *, latent: bool, condition: Condition = None, key: Key = None
    ) -> VAEOutputs[Q, P]: ...

    @compiled
    def __call__(self: Any, x: Samples, *, latent: bool = False, condition: Condition = None, key: Key = None) -> Any:
        """The forward pass of its VAE."""
        return self.vae(x, latent=latent, condition=condition)


def vae_of(model: Any) -> VAE[Any, Any]:
    """The VAE that a model is, or is built around."""
    checks.instance(model, VAE | AbstractVAEVariant, "model", "a variational autoencoder")
    return autoencoder_of(model)


train_ = trainer(VAE)
compose.register(AbstractVariationalEncoder, VAE)
