"""Encoders, and the densities of their latent distributions.

To write your own, subclass one of the abstract types. A Gaussian one only needs a `__call__` that returns
`mu` with `logsigma` or `sigma`. Any other variational encoder also defines `sample`, `logposterior` and `kl`.
"""

import abc
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ._core import noise
from ._core.compilation.compiled import compiled
from ._core.inputs import checks
from ._core.inputs.arrays import Data
from ._core.inputs.names import Options, Record, record, record_from
from ._core.mutation.module import Module
from .Flux.layers.activations import Activation
from .Flux.layers.containers import Layer
from .Flux.layers.initialisers import Initialiser, glorot_uniform
from .layers.networks import Network, check_sizes, stack, with_head, with_two_heads
from .utils import _gaussian


@functools.singledispatch
def compose(encoder: "AbstractEncoder", decoder: Any) -> Any:
    """The model that `encoder * decoder` makes. Each kind of model registers its kind of encoder."""
    raise TypeError(f"expected a deterministic or a variational encoder, got {checks.describe(encoder)}")


class AbstractEncoder(Module):
    """Maps data to the latent space. `encoder * decoder` makes an `AE` or a `VAE`."""

    @abc.abstractmethod
    def __call__(self, x: Float[Array, "*features batch"]) -> Any:
        """Encodes a batch, or one sample."""

    def __mul__(self, decoder: Any) -> Any:
        return compose(self, decoder)


class AbstractDeterministicEncoder(AbstractEncoder):
    """An encoder that returns a latent point."""


class AbstractVariationalEncoder(AbstractEncoder):
    """An encoder that returns the parameters of a distribution q(z|x), as a named tuple."""

    def sample(self, output: Record) -> Float[Array, "latent *batch"]:
        """A differentiable draw from q(z|x), with noise from `Random`."""
        raise NotImplementedError(f"{type(self).__name__} must define sample(self, output)")

    def logposterior(self, z: Float[Array, "latent *batch"], output: Record) -> Float[Array, " *batch"]:
        """log q(z|x)."""
        raise NotImplementedError(f"{type(self).__name__} must define logposterior(self, z, output)")

    def kl(self, output: Record) -> Float[Array, " batch"]:
        """KL(q(z|x) ‖ N(0, I))."""
        raise NotImplementedError(f"{type(self).__name__} must define kl(self, output)")


class AbstractGaussianEncoder(AbstractVariationalEncoder):
    """An encoder with q(z|x) = N(µ, diag σ²)."""

    def spread(self, output: Record) -> tuple[Array, Array]:
        """σ and log σ."""
        raise NotImplementedError(f"{type(self).__name__} must define spread(self, output)")

    def sample(self, output: Record) -> Float[Array, "latent *batch"]:
        return output.mu + self.spread(output)[0] * noise.latent_normal(output.mu.shape, output.mu.dtype)

    def logposterior(self, z: Float[Array, "latent *batch"], output: Record) -> Float[Array, " *batch"]:
        checks.same_shape(mu=output.mu, z=z)
        return _gaussian.per_sample(_gaussian.log_density(z, output.mu, self.spread(output)[1]), z)

    def kl(self, output: Record) -> Float[Array, " batch"]:
        _, logsigma = self.spread(output)
        return jnp.atleast_1d(
            _gaussian.per_sample(jnp.expm1(2 * logsigma) - 2 * logsigma + output.mu**2, output.mu) / 2
        )


class AbstractGaussianLogEncoder(AbstractGaussianEncoder):
    """A Gaussian encoder that returns `mu` and `logsigma`."""

    def spread(self, output: Record) -> tuple[Array, Array]:
        checks.same_shape(mu=output.mu, logsigma=output.logsigma)
        return jnp.exp(output.logsigma), output.logsigma


class AbstractGaussianLinearEncoder(AbstractGaussianEncoder):
    """A Gaussian encoder that returns `mu` and `sigma`."""

    def spread(self, output: Record) -> tuple[Array, Array]:
        checks.same_shape(mu=output.mu, sigma=output.sigma)
        return output.sigma, _gaussian.log_spread(output.sigma)


class Encoder(Network, AbstractDeterministicEncoder, init=False):
    """A deterministic encoder: `Encoder(chain)`, or the arguments of `from_sizes`."""

    encoder: Layer

    @staticmethod
    def from_sizes(
        n_input: int, n_latent: int, encoder_neurons: Sequence[int], encoder_activation: Sequence[Activation],
        latent_activation: Activation, *, init: Initialiser = glorot_uniform,
    ) -> tuple[Layer, ...]:  # fmt: skip
        """Dense hidden layers of the given widths and activations, then one to the latent space."""
        check_sizes(n_input, n_latent)
        trunk = stack(n_input, encoder_neurons, encoder_activation, init, "encoder")
        return (with_head(trunk, n_latent, latent_activation, init),)

    @compiled
    def __call__(self, x: Float[Array, "*features batch"]) -> Float[Array, "latent *batch"]:
        return self.encoder(x)


class _JointEncoder(Network, init=False):
    """A shared trunk with a head for µ and a head for the spread."""

    encoder: Layer
    mu: Layer

    @staticmethod
    def from_sizes(
        n_input: int, n_latent: int, encoder_neurons: Sequence[int], encoder_activation: Sequence[Activation],
        latent_activation: Activation | Sequence[Activation], *, init: Initialiser = glorot_uniform,
    ) -> tuple[Layer, ...]:  # fmt: skip
        """Dense hidden layers, then the two heads, with one activation for both or a list of two."""
        check_sizes(n_input, n_latent)
        trunk = stack(n_input, encoder_neurons, encoder_activation, init, "encoder")
        return with_two_heads(trunk, n_latent, latent_activation, init, "latent_activation")


class JointGaussianLogEncoder(_JointEncoder, AbstractGaussianLogEncoder, init=False):
    """Returns `(mu, logsigma)`: `JointGaussianLogEncoder(chain, mu, logsigma)`, or from sizes as `Encoder`."""

    logsigma: Layer

    @compiled
    def __call__(self, x: Float[Array, "*features batch"]) -> Record:
        hidden = self.encoder(x)
        return record(mu=self.mu(hidden), logsigma=self.logsigma(hidden))


class JointGaussianEncoder(_JointEncoder, AbstractGaussianLinearEncoder, init=False):
    """Returns `(mu, sigma)`: `JointGaussianEncoder(chain, mu, sigma)`, or from sizes as `Encoder`."""

    sigma: Layer

    @compiled
    def __call__(self, x: Float[Array, "*features batch"]) -> Record:
        hidden = self.encoder(x)
        return record(mu=self.mu(hidden), sigma=self.sigma(hidden))


@compiled
def spherical_logprior(z: Float[Array, "latent *batch"]) -> Float[Array, " *batch"]:
    """log N(z; 0, I) for each sample."""
    checks.instance(z, jax.Array, "z", "an array")
    return _gaussian.per_sample(-0.5 * (jnp.square(z) + _gaussian.LOG_2PI), z)


def encoder_logposterior(
    z: Data, encoder: AbstractVariationalEncoder, encoder_output: Options, index: int | None = None
) -> Float[Array, " *batch"]:
    """log q(z|x) for each sample, or for the vector `z` under the sample at the 0-based `index`."""
    return _logposterior(z, encoder, sample_of(encoder_output, index, "encoder_output"))


@compiled
def _logposterior(z: Array, encoder: AbstractVariationalEncoder, output: Record) -> Array:
    checks.instance(encoder, AbstractVariationalEncoder, "encoder")
    return encoder.logposterior(z, output)


@compiled
def encoder_kl(encoder: AbstractVariationalEncoder, encoder_output: Options) -> Float[Array, " batch"]:
    """KL(q(z|x) ‖ N(0, I)) for each sample: ½ Σ (σ² + µ² - 1 - 2 log σ) for a Gaussian encoder."""
    checks.instance(encoder, AbstractVariationalEncoder, "encoder")
    return encoder.kl(record_from(encoder_output, "encoder_output"))


def sample_of(output: Options, index: int | None, argument: str) -> Record:
    """A network's output as a record, for the whole batch or for one sample."""
    output = record_from(output, argument)
    if index is None:
        return output
    checks.instance(index, int | np.integer, "index", "an integer")
    return jax.tree.map(lambda array: checks.column(array, index), output)
