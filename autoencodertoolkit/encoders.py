"""Encoders, and the densities of their latent distributions.

To write your own, subclass one of the abstract types. A Gaussian one only needs a `__call__` that returns
`mu` with `logsigma` or `sigma`. Any other variational encoder also defines `sample` and `logposterior`,
and `kl` if that has a closed form. Its first field is the code that stands for a sample.
"""

import abc
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ._core import noise
from ._core.compilation.compiled import compiled
from ._core.compilation.padding import by_sample
from ._core.inputs import checks
from ._core.inputs.forms import call_forms
from ._core.inputs.names import record_from
from ._core.mutation.module import Module
from .Flux.layers.activations import Activation
from .Flux.layers.containers import AnyLayer, Layer
from .Flux.layers.initialisers import Initialiser, glorot_uniform
from .layers.networks import Network, check_sizes, stack, with_head, with_two_heads
from .results import Gaussian, LogGaussian
from .typing import Array, Data, Latent, Options, PerSample, Record, Samples
from .utils import _gaussian

if TYPE_CHECKING:
    from .AEs import AE
    from .decoders import AbstractDeterministicDecoder, AbstractVariationalDecoder
    from .VAEs import VAE


@functools.singledispatch
def compose(encoder: "AbstractEncoder", decoder: Any) -> Any:
    """The model that `encoder * decoder` makes. Each kind of model registers its kind of encoder."""
    raise TypeError(f"expected a deterministic or a variational encoder, got {checks.describe(encoder)}")


class AbstractEncoder(Module):
    """Maps data to the latent space. `encoder * decoder` makes an `AE` or a `VAE`."""

    samplewise = True

    @abc.abstractmethod
    def __call__(self, x: Samples) -> Any:
        """Encodes a batch, or one sample."""

    @overload
    def __mul__[E: "AbstractVariationalEncoder", D: "AbstractVariationalDecoder"](  # type: ignore[misc]
        self: E, decoder: D
    ) -> "VAE[E, D]": ...

    @overload
    def __mul__(self: "AbstractDeterministicEncoder", decoder: "AbstractDeterministicDecoder") -> "AE": ...  # type: ignore[misc]

    def __mul__(self, decoder: Any) -> Any:
        return compose(self, decoder)


class AbstractDeterministicEncoder(AbstractEncoder):
    """An encoder that returns a latent point."""


class AbstractVariationalEncoder(AbstractEncoder):
    """An encoder that returns the parameters of a distribution q(z|x), as a named tuple."""

    @property
    def support(self) -> str:
        """The space on which q(z|x) has a density: "real", or the name of another, such as "sphere"."""
        return "real"

    def sample(self, output: Record) -> Latent:
        """A differentiable draw from q(z|x), with noise from `Random`."""
        raise NotImplementedError(f"{type(self).__name__} must define sample(self, output)")

    def logposterior(self, z: Latent, output: Record) -> PerSample:
        """log q(z|x)."""
        raise NotImplementedError(f"{type(self).__name__} must define logposterior(self, z, output)")

    def sample_and_logposterior(self, output: Record) -> tuple[Latent, PerSample]:
        """A draw with its density. A flow overrides this, so as not to be inverted."""
        z = self.sample(output)
        return z, self.logposterior(z, output)

    def kl(self, output: Record) -> Float[Array, " batch"] | None:
        """KL(q(z|x) ‖ N(0, I)), or None if it has no closed form."""
        return None

    def kl_terms(self, output: Record) -> Float[Array, "terms *batch"] | None:
        """`kl` as terms to add up along the first axis: one for each latent dimension, if it is such a sum."""
        return None if (total := self.kl(output)) is None else jnp.asarray(total)[None]


class AbstractGaussianEncoder(AbstractVariationalEncoder):
    """An encoder with q(z|x) = N(µ, diag σ²)."""

    def spread(self, output: Record) -> tuple[Array, Array]:
        """σ and log σ."""
        raise NotImplementedError(f"{type(self).__name__} must define spread(self, output)")

    def sample(self, output: Record) -> Latent:
        return output.mu + self.spread(output)[0] * noise.latent_normal(output.mu.shape, output.mu.dtype)

    def logposterior(self, z: Latent, output: Record) -> PerSample:
        checks.same_shape(mu=output.mu, z=z)
        return _gaussian.per_sample(_gaussian.log_density(z, output.mu, self.spread(output)[1]), z)

    def kl(self, output: Record) -> Float[Array, " batch"]:
        return jnp.atleast_1d(_gaussian.per_sample(_gaussian.kl_terms(output.mu, self.spread(output)[1]), output.mu))

    def kl_terms(self, output: Record) -> Float[Array, "terms *batch"] | None:
        if type(self).kl is not AbstractGaussianEncoder.kl or output.mu.ndim > 2:
            return super().kl_terms(output)
        return _gaussian.kl_terms(output.mu, self.spread(output)[1])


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


class Encoder(Network, AbstractDeterministicEncoder):
    """A deterministic encoder, from sizes or from a chain of layers."""

    encoder: AnyLayer

    @overload
    def __init__(
        self, n_input: int, n_latent: int, encoder_neurons: Sequence[int], encoder_activation: Sequence[Activation],
        latent_activation: Activation, *, init: Initialiser = glorot_uniform,
    ) -> None:  # fmt: skip
        """Dense hidden layers of the given widths and activations, then one to the latent space."""
        check_sizes(n_input, n_latent)
        trunk = stack(n_input, encoder_neurons, encoder_activation, init, "encoder")
        self.hold(with_head(trunk, n_latent, latent_activation, init))

    @overload
    def __init__(self, encoder: Layer) -> None:
        """From layers."""
        self.hold(encoder)

    @call_forms
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    @compiled
    def __call__(self, x: Samples) -> Latent:
        return self.encoder(x)


class JointGaussianLogEncoder(Network, AbstractGaussianLogEncoder):
    """A shared trunk with heads for µ and log σ."""

    encoder: AnyLayer
    mu: AnyLayer
    logsigma: AnyLayer

    @overload
    def __init__(
        self, n_input: int, n_latent: int, encoder_neurons: Sequence[int], encoder_activation: Sequence[Activation],
        latent_activation: Activation | Sequence[Activation], *, init: Initialiser = glorot_uniform,
    ) -> None:  # fmt: skip
        """Dense hidden layers, then the two heads, with one activation for both or a list of two."""
        self.hold(*_two_heads(n_input, n_latent, encoder_neurons, encoder_activation, latent_activation, init))

    @overload
    def __init__(self, encoder: Layer, mu: Layer, logsigma: Layer) -> None:
        """From layers."""
        self.hold(encoder, mu, logsigma)

    @call_forms
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    @compiled
    def __call__(self, x: Samples) -> LogGaussian:
        hidden = self.encoder(x)
        return LogGaussian(self.mu(hidden), self.logsigma(hidden))


class JointGaussianEncoder(Network, AbstractGaussianLinearEncoder):
    """A shared trunk with heads for µ and σ."""

    encoder: AnyLayer
    mu: AnyLayer
    sigma: AnyLayer

    @overload
    def __init__(
        self, n_input: int, n_latent: int, encoder_neurons: Sequence[int], encoder_activation: Sequence[Activation],
        latent_activation: Activation | Sequence[Activation], *, init: Initialiser = glorot_uniform,
    ) -> None:  # fmt: skip
        """Dense hidden layers, then the two heads, with one activation for both or a list of two."""
        self.hold(*_two_heads(n_input, n_latent, encoder_neurons, encoder_activation, latent_activation, init))

    @overload
    def __init__(self, encoder: Layer, mu: Layer, sigma: Layer) -> None:
        """From layers."""
        self.hold(encoder, mu, sigma)

    @call_forms
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    @compiled
    def __call__(self, x: Samples) -> Gaussian:
        hidden = self.encoder(x)
        return Gaussian(self.mu(hidden), self.sigma(hidden))


def _two_heads(
    n_input: int, n_latent: int, neurons: Sequence[int], activations: Sequence[Activation], last: Any, init: Initialiser
) -> tuple[Layer, ...]:
    check_sizes(n_input, n_latent)
    trunk = stack(n_input, neurons, activations, init, "encoder")
    return with_two_heads(trunk, n_latent, last, init, "latent_activation")


@compiled
@by_sample(z=2)
def spherical_logprior(z: Latent) -> PerSample:
    """log N(z; 0, I) for each sample."""
    checks.instance(z, jax.Array, "z", "an array")
    return _gaussian.per_sample(-0.5 * (jnp.square(z) + _gaussian.LOG_2PI), z)


def encoder_logposterior(
    z: Data, encoder: AbstractVariationalEncoder, encoder_output: Options, index: int | None = None
) -> PerSample:
    """log q(z|x) for each sample, or for the vector `z` under the sample at the 0-based `index`."""
    return _logposterior(z, encoder, sample_of(encoder_output, index, "encoder_output"))


@compiled
@by_sample(z=2, output=2)
def _logposterior(z: Array, encoder: AbstractVariationalEncoder, output: Record) -> Array:
    checks.instance(encoder, AbstractVariationalEncoder, "encoder")
    return encoder.logposterior(z, output)


@compiled
@by_sample(encoder_output=2)
def encoder_kl(encoder: AbstractVariationalEncoder, encoder_output: Options) -> Float[Array, " batch"]:
    """KL(q(z|x) ‖ N(0, I)) for each sample: ½ Σ (σ² + µ² - 1 - 2 log σ) for a Gaussian encoder."""
    checks.instance(encoder, AbstractVariationalEncoder, "encoder")
    if (kl := encoder.kl(record_from(encoder_output, "encoder_output"))) is None:
        raise NotImplementedError(
            f"{type(encoder).__name__} must define kl(self, output): VAEs.elbo_terms estimates it"
        )
    return kl


def sample_of(output: Options, index: int | None, argument: str) -> Record:
    """A network's output as a record, for the whole batch or for one sample."""
    output = record_from(output, argument)
    if index is None:
        return output
    checks.instance(index, int | np.integer, "index", "an integer")
    return jax.tree.map(lambda array: checks.column(array, index), output)
