"""Decoders of counts."""

from collections.abc import Sequence
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betaln, gammaln
from jaxtyping import Float

from .. import Random
from .._core.inputs.arrays import parameter
from .._core.inputs.forms import call_forms
from ..decoders import AbstractVariationalDecoder, _ChainDecoder, _target
from ..Flux.layers.activations import Activation
from ..Flux.layers.containers import Layer
from ..Flux.layers.initialisers import Initialiser, glorot_uniform
from ..results import Rate
from ..training import compiled, require
from ..typing import Array, Latent, PerSample, Record
from ..utils._gaussian import per_sample


def log_poisson(x: Array, lograte: Array) -> Array:
    """log Poisson(x; λ) = x log λ - λ - log x!, for each element."""
    return x * lograte - jnp.exp(lograte) - gammaln(x + 1)


def log_negative_binomial(x: Array, lograte: Array, logtheta: Array) -> Array:
    """log NB(x) for each element, with mean λ and variance λ + λ²/θ."""
    theta, odds = jnp.exp(logtheta), lograte - logtheta
    ways = -betaln(theta, x + 1) - jnp.log(x + theta)  # three log-gammas would cancel for large counts
    return ways - theta * jax.nn.softplus(odds) - x * jax.nn.softplus(-odds)


def draw_counts(rate: Array, logtheta: Array | None = None) -> Array:
    """Poisson counts, or negative binomial ones: those have rates that are drawn from a gamma distribution."""
    if logtheta is not None:
        theta = jnp.exp(logtheta)
        rate = rate * jax.random.gamma(Random.fresh_key(), theta, rate.shape, rate.dtype) / theta
    # Beyond this rate a count is normal, and may overflow the integers of JAX's sampler.
    large = rate > 1e6
    normal = jnp.round(rate + jnp.sqrt(rate) * Random.randn(np.float32, rate.shape))
    return jnp.where(large, normal, jax.random.poisson(Random.fresh_key(), jnp.where(large, 0, rate)))


def counted(x: Array) -> Array:
    """`x`, which must not be negative."""
    require(~(x < 0).any(), ValueError, "x must hold counts, got a negative value")
    return x


def along_features(values: Array, like: Array) -> Array:
    """One value for each feature, ready to broadcast against a batch."""
    return values.reshape(-1, *(1,) * (like.ndim - 1))


def _lograte(output: Record) -> Array:
    message = "the decoder's rate must not be negative, got one that is: end its network with Flux.softplus or jnp.exp"
    require(~(output.rate < 0).any(), ValueError, message)
    return jnp.log(output.rate + 1e-12)


class PoissonDecoder(_ChainDecoder, AbstractVariationalDecoder, init=False):
    """Returns `(rate,)`, the mean of each count. It is made as `Decoder` is, and ends in `Flux.softplus` or `exp`."""

    @compiled
    def __call__(self, z: Latent) -> Rate:
        return Rate(self.decoder(z))

    def loglikelihood(self, x: Array, z: Latent, output: Record) -> PerSample:
        return per_sample(log_poisson(counted(_target(x, z, output)), _lograte(output)), z)

    def sample(self, output: Record) -> Array:
        """A draw from p(x|z)."""
        return draw_counts(output.rate)


class NegativeBinomialDecoder(PoissonDecoder):
    """A `PoissonDecoder` whose counts have the variance rate + rate²/θ, with a learnt θ for each feature."""

    logtheta: Float[Array, " features"]

    @overload
    def __init__(
        self, n_input: int, n_latent: int, decoder_neurons: Sequence[int], decoder_activation: Sequence[Activation],
        output_activation: Activation, *, init: Initialiser = glorot_uniform,
    ) -> None:  # fmt: skip
        """Dense hidden layers, then one to the `n_input` rates. θ starts at one."""
        self.decoder = self._chain(n_input, n_latent, decoder_neurons, decoder_activation, output_activation, init)
        self.logtheta = jnp.zeros(n_input, self.decoder[-1].weight.dtype)

    @overload
    def __init__(self, decoder: Layer, logtheta: Array | list[float]) -> None:
        """From layers, and the initial log θ."""
        self.decoder, self.logtheta = decoder, parameter(logtheta, "logtheta")

    @call_forms
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    def loglikelihood(self, x: Array, z: Latent, output: Record) -> PerSample:
        x = counted(_target(x, z, output))
        return per_sample(log_negative_binomial(x, _lograte(output), along_features(self.logtheta, x)), z)

    def sample(self, output: Record) -> Array:
        """A draw from p(x|z)."""
        return draw_counts(output.rate, along_features(self.logtheta, output.rate))
