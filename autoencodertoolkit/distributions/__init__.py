"""The outputs of encoders and decoders as distreqx distributions, and data generated from the prior."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .._core import noise
from .._core.compilation.compiled import compiled
from .._core.inputs import checks
from .._core.inputs.arrays import as_float
from .._core.inputs.names import julia_keywords, record_from
from .._core.mutation.graph import dtype_of
from .._core.mutation.module import walk
from ..decoders import AbstractGaussianDecoder, AbstractVariationalDecoder, BernoulliDecoder, CategoricalDecoder
from ..encoders import AbstractGaussianEncoder, AbstractVariationalEncoder
from ..Flux.layers.dense import Dense
from ..priors.base import AbstractPrior, check_prior, draw_from
from ..training import AbstractAutoEncoder, autoencoder_of
from ..typing import Array, Condition, Key, Options

if TYPE_CHECKING:
    from ._batched import Batched


@julia_keywords
def distribution(
    network: AbstractVariationalEncoder | AbstractVariationalDecoder,
    output: Options,
    *,
    sigma: float = 1.0,
    batched: bool | None = None,
) -> "Batched":
    """q(z|x) from an encoder's output, or p(x|z) from a decoder's, as a distreqx distribution.

    Its `log_prob` has one value a sample, and agrees with `encoder_logposterior` or `decoder_loglikelihood`.
    Its draws are floats in Julia's shapes.

    Args:
        network: A Gaussian encoder, or a Gaussian, Bernoulli or categorical decoder.
        output: What it returned.
        sigma: A factor on a Gaussian's spread, which for a `SimpleGaussianDecoder` is otherwise one.
        batched: Whether the last axis holds samples. By default it does unless the output is a vector.
    """
    from distreqx import distributions as dx

    from ._batched import Batched

    if not isinstance(
        network, AbstractGaussianEncoder | AbstractGaussianDecoder | BernoulliDecoder | CategoricalDecoder
    ):
        expected = "a Gaussian encoder, or a Gaussian, Bernoulli or categorical decoder"
        raise TypeError(f"network must be {expected}, got {checks.describe(network)}")
    checks.numbers(sigma=sigma)
    given = record_from(output, "output")._asdict()
    fields = record_from({name: jnp.asarray(as_float(value)) for name, value in given.items()})
    shape, eps = fields[0].shape, jnp.finfo(fields[0].dtype).eps
    factors: Any
    # Flux's ϵ in the logits keeps values and gradients finite at probabilities of 0 and 1.
    if isinstance(network, BernoulliDecoder):
        p = fields.p.ravel(order="F")
        factors = jax.vmap(dx.Bernoulli)(jnp.log(p + eps) - jnp.log(1 - p + eps))
    elif isinstance(network, CategoricalDecoder):
        factors = jax.vmap(dx.OneHotCategorical)(jnp.log(fields.p.T.reshape(-1, shape[0]) + eps))
    else:
        log = network.spread(fields)[1] if isinstance(network, AbstractGaussianEncoder) else network.logspread(fields)
        scale = jnp.broadcast_to(sigma * jnp.exp(log), shape).astype(fields.mu.dtype)
        factors = jax.vmap(dx.Normal)(fields.mu.ravel(order="F"), scale.ravel(order="F"))
    batch = shape[-1:] if (len(shape) > 1 if batched is None else batched) else ()
    return Batched(factors, shape, batch, not any(isinstance(value, jax.Array) for value in given.values()))


@compiled
def sample(
    model: AbstractAutoEncoder, n: int, *, prior: AbstractPrior | None = None, condition: Condition = None,
    mean: bool = False, n_latent: int | None = None, key: Key = None,
) -> Float[Array, "*features n"]:  # fmt: skip
    """Generates data: z ~ p(z), then x ~ p(x|z).

    Args:
        model: Any autoencoder.
        n: The number of samples.
        prior: p(z), in place of the model's. A plain AE has none, and needs one.
        condition: For a conditional model, that of each sample, or one for all.
        mean: Whether to return the mean of p(x|z), which has no pixel noise, in place of a draw.
        n_latent: The size of z. It is needed only if the decoder does not start with a `Dense` layer.
        key: Fixes the noise, in place of the global stream.
    """
    inner, n = autoencoder_of(model), checks.integer(n, "n")
    check_prior(prior)
    if prior is None:
        owner = model if hasattr(model, "prior") else inner
        if not hasattr(owner, "prior"):
            expected = "a variational autoencoder, or come with a prior such as AET.samplers.mixture(model, x)"
            raise TypeError(f"model must be {expected}, got {checks.describe(model)} alone")
        prior = owner.prior
    n_latent = latent_size(model, condition, n_latent, prior)
    output = inner.decode(draw_from(prior, n_latent, n, dtype_of(inner)), condition)
    if mean or not isinstance(output, tuple):
        return output[0] if isinstance(output, tuple) else output
    if hasattr(inner.decoder, "sample"):
        return inner.decoder.sample(output)
    return distribution(inner.decoder, output).sample(noise.fresh_key())


def latent_size(model: Any, condition: Condition, given: int | None, prior: AbstractPrior | None = None) -> int:
    """The size of z: the `given` one, or else from the decoder's first layer that has weights, or from the prior."""
    if given is not None:
        return checks.integer(given, "n_latent")
    inner = autoencoder_of(model) if isinstance(model, AbstractAutoEncoder) else None
    layers = (layer for _, layer in walk(model if inner is None else inner.decoder))
    if isinstance(first := next((layer for layer in layers if isinstance(layer, Dense | jax.Array)), None), Dense):
        width = (np.shape(condition) or (1,))[-1] if condition is not None else 1
        return first.weight.shape[1] - (
            0 if inner is None else len(inner.conditioned(jnp.zeros((0, width)), condition))
        )
    if prior is None or prior.n_latent is None:
        raise ValueError("n_latent must be given for a decoder that does not start with a Dense layer, got None")
    return prior.n_latent
