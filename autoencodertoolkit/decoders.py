"""Decoders, and the likelihoods of their outputs.

To write your own, subclass one of the abstract types. A Gaussian one only needs a `__call__` that returns
`mu` with `logsigma` or `sigma`. Any other variational decoder also defines `loglikelihood`, and
`sample(output)` if `AET.sample` is to draw from it.
"""

import abc
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Never, overload

import jax.numpy as jnp
import numpy as np

from . import encoders
from ._core import scope
from ._core.compilation.compiled import compiled
from ._core.compilation.padding import by_sample
from ._core.inputs import checks
from ._core.inputs.absent import explaining
from ._core.inputs.forms import call_forms
from ._core.inputs.names import keywords, record_from
from ._core.mutation.module import Module
from .encoders import sample_of
from .Flux import Losses
from .Flux.layers.activations import Activation, identity
from .Flux.layers.containers import AnyLayer, Chain, Layer
from .Flux.layers.dense import Dense
from .Flux.layers.initialisers import Initialiser, glorot_uniform
from .layers import ActivationOverDims, Reshape
from .layers.networks import Network, check_sizes, ends_first, stack, with_head, with_two_heads
from .results import Gaussian, LogGaussian, Mean, Probabilities
from .typing import Array, Data, Latent, Options, PerSample, Record, Samples
from .utils._gaussian import log_density, log_spread, per_sample


class AbstractDecoder(Module):
    """Maps the latent space to data.

    Attributes:
        skips_missing: Whether its likelihood or error leaves out the cells that are NaN. `evaluation` then takes them.
    """

    skips_missing: ClassVar[bool] = False
    samplewise = True

    @abc.abstractmethod
    def __call__(self, z: Latent) -> Any:
        """Decodes a batch, or one sample."""

    def __mul__(self, other: Never) -> Never:
        raise TypeError(f"the encoder comes first: expected encoder * decoder, got {checks.describe(self)} * ...")


class AbstractDeterministicDecoder(AbstractDecoder):
    """A decoder that returns a reconstruction."""

    def error(self, x: Samples, reconstruction: Samples) -> Array:
        """What the losses add up or average: the squared error of each element."""
        checks.same_shape(**{"the reconstruction": reconstruction, "x_out": x})
        return jnp.square(reconstruction - x)


class AbstractVariationalDecoder(AbstractDecoder):
    """A decoder that returns the parameters of a distribution p(x|z), as a named tuple led by its mean."""

    def loglikelihood(self, x: Array, z: Latent, output: Record) -> PerSample:
        """log p(x|z) for each sample."""
        raise NotImplementedError(f"{type(self).__name__} must define loglikelihood(self, x, z, output)")


class AbstractGaussianDecoder(AbstractVariationalDecoder):
    """A decoder with p(x|z) = N(µ, diag σ²). Unless a subclass says otherwise, σ is one."""

    def logspread(self, output: Record) -> Any:
        """log σ."""
        return 0.0

    def loglikelihood(self, x: Array, z: Latent, output: Record) -> PerSample:
        return per_sample(log_density(_target(x, z, output), output.mu, self.logspread(output)), z)


class AbstractGaussianLogDecoder(AbstractGaussianDecoder):
    """A Gaussian decoder that returns `mu` and `logsigma`."""

    def logspread(self, output: Record) -> Array:
        return output.logsigma


class AbstractGaussianLinearDecoder(AbstractGaussianDecoder):
    """A Gaussian decoder that returns `mu` and `sigma`."""

    def logspread(self, output: Record) -> Array:
        return log_spread(output.sigma)


class _ChainDecoder(Network):
    """A decoder that is one chain."""

    decoder: AnyLayer

    @overload
    def __init__(
        self, n_input: int | Sequence[int], n_latent: int, decoder_neurons: Sequence[int],
        decoder_activation: Sequence[Activation], output_activation: Activation, *, init: Initialiser = glorot_uniform,
    ) -> None:  # fmt: skip
        """Dense hidden layers of the given widths and activations, then one to the `n_input` features."""
        self.hold(self._chain(n_input, n_latent, decoder_neurons, decoder_activation, output_activation, init))

    @overload
    def __init__(self, decoder: Layer) -> None:
        """From layers."""
        self.hold(decoder)

    @call_forms
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    def _chain(
        self, n_input: Any, n_latent: int, neurons: Sequence[int], activations: Sequence[Activation], last: Activation,
        init: Initialiser,
    ) -> Chain:  # fmt: skip
        check_sizes(n_input, n_latent)
        return ends_first(n_latent, neurons, activations, n_input, last, init, "decoder")


class Decoder(_ChainDecoder, AbstractDeterministicDecoder, init=False):
    """A deterministic decoder: from sizes or from a chain of layers."""

    def _chain(
        self, n_input: Any, n_latent: int, neurons: Sequence[int], activations: Sequence[Activation], last: Activation,
        init: Initialiser,
    ) -> Chain:  # fmt: skip
        """Julia draws this one's weights in their order."""
        check_sizes(n_input, n_latent)
        return with_head(stack(n_latent, neurons, activations, init, "decoder"), n_input, last, init)

    @compiled
    def __call__(self, z: Latent) -> Array:
        return self.decoder(z)


class SimpleGaussianDecoder(_ChainDecoder, AbstractGaussianDecoder, init=False):
    """Returns `(mu,)`, with a fixed σ. It is made as `Decoder` is."""

    @compiled
    def __call__(self, z: Latent) -> Mean:
        return Mean(self.decoder(z))

    def loglikelihood(self, x: Array, z: Latent, output: Record, *, sigma: float = 1.0) -> PerSample:
        checks.numbers(sigma=sigma)
        scope.require(sigma > 0, ValueError, "sigma must be positive, got one that is not")
        return per_sample(log_density(_target(x, z, output), output.mu, jnp.log(sigma)), z)


class BernoulliDecoder(_ChainDecoder, AbstractVariationalDecoder, init=False):
    """Returns `(p,)`, the probability that each feature is one. It is made as `Decoder` is."""

    def _chain(self, *sizes: Any) -> Chain:
        chain = super()._chain(*sizes)
        probe = np.asarray(chain[-1].sigma(np.linspace(-5, 5, 101, dtype=np.float32)))
        if probe.min() < 0 or probe.max() > 1:
            warnings.warn("output_activation should return probabilities, as Flux.sigmoid does", stacklevel=6)
        return chain

    @compiled
    def __call__(self, z: Latent) -> Probabilities:
        return Probabilities(self.decoder(z))

    def loglikelihood(self, x: Array, z: Latent, output: Record) -> PerSample:
        return -per_sample(Losses.binarycrossentropy(output.p, _probabilities(_target(x, z, output)), agg=identity), z)


class CategoricalDecoder(_ChainDecoder, AbstractVariationalDecoder, init=False):
    """Returns `(p,)`, the probability of each category along the first axis. It is made as `Decoder` is.

    The first size may be a list such as `[categories, positions]`. `output_activation`, such as `Flux.softmax`,
    acts along the first axis.
    """

    def _chain(
        self, n_input: Any, n_latent: int, neurons: Sequence[int], activations: Sequence[Activation], last: Activation,
        init: Initialiser,
    ) -> Chain:  # fmt: skip
        size, reshape = (math.prod(n_input), [Reshape(n_input)]) if isinstance(n_input, Sequence) else (n_input, [])
        logits = super()._chain(size, n_latent, neurons, activations, identity, init)
        return Chain(*logits, *reshape, ActivationOverDims(last, 1))

    def parts_in_doubt(self) -> list[Layer]:
        """The layers that may couple samples. A `Reshape` to the size of the `Dense` before it acts on each."""
        layers = list(self.decoder) if type(self.decoder) is Chain else [self.decoder]
        return [
            layer
            for before, layer in zip([None, *layers], layers, strict=False)
            if not (type(layer) is Reshape and type(before) is Dense and len(before.weight) == math.prod(layer.shape))
        ]

    @compiled
    def __call__(self, z: Latent) -> Probabilities:
        p = self.decoder(z)
        # To a `Reshape` without a batch axis, a batch of one looks like a single sample.
        return Probabilities(p[..., None] if z.shape[1:] == (1,) and p.shape[-1] != 1 else p)

    def loglikelihood(self, x: Array, z: Latent, output: Record, *, dims: int = 1) -> PerSample:
        x = _target(x, z, output)
        scope.require(
            ~(x.min(initial=0) < 0), ValueError, "a CategoricalDecoder's x must not be negative, got a value that is"
        )
        return -per_sample(Losses.crossentropy(output.p, x, dims=dims, agg=identity), z)


class JointGaussianLogDecoder(Network, AbstractGaussianLogDecoder):
    """A shared trunk with heads for µ and log σ."""

    decoder: AnyLayer
    mu: AnyLayer
    logsigma: AnyLayer

    @overload
    def __init__(
        self, n_input: int, n_latent: int, decoder_neurons: Sequence[int], decoder_activation: Sequence[Activation],
        output_activation: Activation | Sequence[Activation], *, init: Initialiser = glorot_uniform,
    ) -> None:  # fmt: skip
        """Dense hidden layers, then the two heads, with one activation for both or a list of two."""
        self.hold(*_two_heads(n_input, n_latent, decoder_neurons, decoder_activation, output_activation, init))

    @overload
    def __init__(self, decoder: Layer, mu: Layer, logsigma: Layer) -> None:
        """From layers."""
        self.hold(decoder, mu, logsigma)

    @call_forms
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    @compiled
    def __call__(self, z: Latent) -> LogGaussian:
        hidden = self.decoder(z)
        return LogGaussian(self.mu(hidden), self.logsigma(hidden))


class JointGaussianDecoder(Network, AbstractGaussianLinearDecoder):
    """A shared trunk with heads for µ and σ."""

    decoder: AnyLayer
    mu: AnyLayer
    sigma: AnyLayer

    @overload
    def __init__(
        self, n_input: int, n_latent: int, decoder_neurons: Sequence[int], decoder_activation: Sequence[Activation],
        output_activation: Activation | Sequence[Activation], *, init: Initialiser = glorot_uniform,
    ) -> None:  # fmt: skip
        """Dense hidden layers, then the two heads, with one activation for both or a list of two."""
        self.hold(*_two_heads(n_input, n_latent, decoder_neurons, decoder_activation, output_activation, init))

    @overload
    def __init__(self, decoder: Layer, mu: Layer, sigma: Layer) -> None:
        """From layers."""
        self.hold(decoder, mu, sigma)

    @call_forms
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    @compiled
    def __call__(self, z: Latent) -> Gaussian:
        hidden = self.decoder(z)
        return Gaussian(self.mu(hidden), self.sigma(hidden))


class SplitGaussianLogDecoder(Network, AbstractGaussianLogDecoder):
    """Two networks, for µ and for log σ."""

    mu: AnyLayer
    logsigma: AnyLayer

    @overload
    def __init__(
        self, n_input: int, n_latent: int, mu_neurons: Sequence[int], mu_activation: Sequence[Activation],
        logsigma_neurons: Sequence[int], logsigma_activation: Sequence[Activation],
        *, init: Initialiser = glorot_uniform,
    ) -> None:  # fmt: skip
        """Two dense stacks. Their lists include the last layer, whose width is taken to be `n_input`."""
        mu = _branch(n_input, n_latent, mu_neurons, mu_activation, init, "mu")
        self.hold(mu, _branch(n_input, n_latent, logsigma_neurons, logsigma_activation, init, "logsigma"))

    @overload
    def __init__(self, mu: Layer, logsigma: Layer) -> None:
        """From layers."""
        self.hold(mu, logsigma)

    @call_forms
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    @compiled
    def __call__(self, z: Latent) -> LogGaussian:
        return LogGaussian(self.mu(z), self.logsigma(z))


class SplitGaussianDecoder(Network, AbstractGaussianLinearDecoder):
    """Two networks, for µ and for σ."""

    mu: AnyLayer
    sigma: AnyLayer

    @overload
    def __init__(
        self, n_input: int, n_latent: int, mu_neurons: Sequence[int], mu_activation: Sequence[Activation],
        sigma_neurons: Sequence[int], sigma_activation: Sequence[Activation],
        *, init: Initialiser = glorot_uniform,
    ) -> None:  # fmt: skip
        """Two dense stacks. Their lists include the last layer, whose width is taken to be `n_input`."""
        mu = _branch(n_input, n_latent, mu_neurons, mu_activation, init, "mu")
        self.hold(mu, _branch(n_input, n_latent, sigma_neurons, sigma_activation, init, "sigma"))

    @overload
    def __init__(self, mu: Layer, sigma: Layer) -> None:
        """From layers."""
        self.hold(mu, sigma)

    @call_forms
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    @compiled
    def __call__(self, z: Latent) -> Gaussian:
        return Gaussian(self.mu(z), self.sigma(z))


def decoder_loglikelihood(
    x: Data, z: Data, decoder: AbstractVariationalDecoder, decoder_output: Options | int = None,
    index: int | None = None, *, kwargs: Options = None, **options: Any,
) -> PerSample:  # fmt: skip
    """log p(x|z) for each sample. Bernoulli and categorical likelihoods have Flux's ϵ inside the logarithm.

    Args:
        x: The data.
        z: The latent points. A vector stands for a single sample.
        decoder: The decoder.
        decoder_output: `decoder(z)`, which is computed if it is left out.
        index: Scores only the sample at this 0-based index of the batch, for a vector `z`.
        kwargs: The same as `options`.
        **options: For the decoder's `loglikelihood`: `sigma` for a `SimpleGaussianDecoder`.
    """
    output: Any = decoder_output
    if isinstance(output, int | np.integer):
        output, index = None, int(output)
    output = None if output is None else sample_of(output, index, "decoder_output")
    x = x if index is None else checks.column(x, index)
    return _loglikelihood(x, z, decoder, output, **keywords(kwargs, "kwargs"), **options)


@compiled
@by_sample(x=2, z=2, output=2)
def _loglikelihood(x: Array, z: Array, decoder: AbstractVariationalDecoder, output: Record, **options: Any) -> Array:
    checks.instance(decoder, AbstractVariationalDecoder, "decoder")
    return decoder.loglikelihood(x, z, record_from(decoder(z)) if output is None else output, **options)


def networks_in(module: str) -> Callable[[str], Any]:
    """The `__getattr__` by which a model's module answers, as in Julia, to `VAEs.BernoulliDecoder` and its like."""

    def find(name: str) -> Any:
        known = vars(encoders) if name.endswith("Encoder") else globals() if name.endswith("Decoder") else {}
        return known[name] if name in known else explaining(module)(name)

    return find


def _two_heads(
    n_input: int, n_latent: int, neurons: Sequence[int], activations: Sequence[Activation], last: Any, init: Initialiser
) -> tuple[Layer, ...]:
    check_sizes(n_input, n_latent)
    trunk = stack(n_latent, neurons, activations, init, "decoder")
    return with_two_heads(trunk, n_input, last, init, "output_activation")


def _branch(
    n_input: int, n_latent: int, neurons: Sequence[int], activations: Sequence[Activation], init: Initialiser, name: str
) -> Chain:
    check_sizes(n_input, n_latent)
    checks.instance(neurons, Sequence | np.ndarray, f"{name}_neurons", "a list")
    return stack(n_latent, [*neurons[:-1], n_input] if len(neurons) else [], activations, init, name)


def _probabilities(x: Array) -> Array:
    """Beyond [0, 1] a Bernoulli likelihood has no maximum. Scaling may overshoot by a rounding error."""
    message = (
        "a BernoulliDecoder's x must lie in [0, 1], got a value outside: divide bytes by 255, or use a Gaussian decoder"
    )
    scope.require(~(jnp.abs(x - 0.5).max(initial=0) > 0.5 + 1e-5), ValueError, message)
    return x


def _target(x: Array, z: Latent, output: Record) -> Array:
    """`x` in the shape of the output. For a single latent point, either may have a batch axis of one."""
    if z.ndim == 1 and (x.shape == (*output[0].shape, 1) or output[0].shape == (*x.shape, 1)):
        return x.reshape(output[0].shape)
    checks.same_shape(**{"the decoder's output": output[0], "x": x})
    return x
