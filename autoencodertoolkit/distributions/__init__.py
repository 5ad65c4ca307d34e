"""The outputs of encoders and decoders as distreqx distributions, and data generated from the prior."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core import noise
from .._core.compilation.compiled import compiled
from .._core.inputs import checks
from .._core.inputs.arrays import as_float
from .._core.inputs.names import Options, julia_keywords, record_from
from .._core.mutation.graph import Graph
from .._core.noise import Key
from ..decoders import AbstractGaussianDecoder, BernoulliDecoder, CategoricalDecoder
from ..encoders import AbstractGaussianEncoder
from ..Flux.layers.dense import Dense
from ..VAEs import vae_of

if TYPE_CHECKING:
    from ._batched import Batched


@julia_keywords
def distribution(network: Any, output: Options, *, sigma: float = 1.0, batched: bool | None = None) -> "Batched":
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
    model: Any, n: int, *, mean: bool = False, n_latent: int | None = None, key: Key = None
) -> Float[Array, "*features n"]:
    """Generates data: z ~ N(0, I), then x ~ p(x|z).

    Args:
        model: A variational model.
        n: The number of samples.
        mean: Whether to return the mean of p(x|z), which has no pixel noise, in place of a draw.
        n_latent: The size of z. It is needed only if the decoder does not start with a `Dense` layer.
        key: Fixes the noise, in place of the global stream.
    """
    vae = vae_of(model)
    n_latent = latent_size(vae.decoder) if n_latent is None else checks.integer(n_latent, "n_latent")
    shape = n_latent, checks.integer(n, "n")
    with noise.using(key):
        output = vae.decode(noise.normal(shape, Graph.of(vae).dtype or jnp.float32))
        return output[0] if mean else distribution(vae.decoder, output).sample(noise.fresh_key())


def latent_size(decoder: Any) -> int:
    """The size of z, from the decoder's first layer that has weights."""
    layers = jax.tree.leaves(decoder, is_leaf=lambda node: isinstance(node, Dense))
    first = next((layer for layer in layers if isinstance(layer, Dense | jax.Array)), None)
    if not isinstance(first, Dense):
        raise ValueError("n_latent must be given for a decoder that does not start with a Dense layer, got None")
    return first.weight.shape[1]
