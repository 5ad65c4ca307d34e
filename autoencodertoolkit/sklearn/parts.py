"""The networks from which a family is put together, with initial weights that suit the data."""

import abc
import dataclasses
import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from .. import Flux, Random
from ..AEs import AE
from ..decoders import BernoulliDecoder, Decoder
from ..encoders import Encoder, JointGaussianLogEncoder
from ..Flux.layers.activations import Activation
from ..Flux.layers.containers import Layer
from ..models import CAE, CVAE
from ..tabular import Fill, MeanDecoder, MixedDecoder, TableEncoder
from ..tabular.mixed import COUNTS, LEAST_SIGMA, blocks
from ..VAEs import VAE
from .linear import Factors, factor_analysis, principal_components

_MOST_WIDENED = 64
"""The largest code for which each row gets a matrix of its own."""
_SIGMA_RANGE = 3.0
"""How far an encoder's log σ may move from its start, at first. No outlier can make it overflow."""


@dataclasses.dataclass
class Parts(abc.ABC):
    """Makes the parts of one model. Each call gives new layers.

    Attributes:
        data: Some thousand training samples, as the model takes them.
        condition: Their covariates, of shape `(covariates, samples)`, or None.
        n_latent: The size of a code.
        hidden: The widths of the encoder's hidden layers, which the decoder has in reverse.
        deterministic: Whether the model is an AE.
        n_samples: The number of all the training samples.
    """

    data: np.ndarray
    condition: np.ndarray | None
    n_latent: int
    hidden: Sequence[int]
    deterministic: bool
    n_samples: int

    activation: ClassVar[Activation]

    @property
    def n_input(self) -> int:
        """The number of features."""
        return len(self.data)

    @property
    def n_condition(self) -> int:
        """The number of covariates."""
        return 0 if self.condition is None else len(self.condition)

    @property
    def x(self) -> np.ndarray:
        """`data` as floats, without missing cells."""
        return self.data.astype(np.float32)

    def dense(self, n_in: int, n_out: int, activation: Activation = Flux.identity, gain: float = 1.0) -> Flux.Dense:
        """A layer whose weights have the variance gain² / n_in, so that a narrow code still drives a wide layer."""
        return Flux.Dense(n_in, n_out, activation, init=Flux.kaiming_uniform(gain=gain))

    def layers(self, n_in: int, hidden: Sequence[int] | None = None) -> list[Flux.Dense]:
        """Hidden layers of the given widths, by default the encoder's."""
        widths = itertools.pairwise([n_in, *(self.hidden if hidden is None else hidden)])
        return [self.dense(*pair, type(self).activation) for pair in widths]

    def network(self, n_in: int, n_out: int, hidden: Sequence[int] | None = None, gain: float = 1.0) -> Flux.Chain:
        """`layers`, and a linear one with that `gain` after them: a critic of codes, say."""
        layers = self.layers(n_in, hidden)
        return Flux.Chain(*layers, self.dense(len(layers[-1].weight), n_out, gain=gain))

    def reader(self) -> list[Layer]:
        """What must come first in any other network that takes the data. It keeps the number of features."""
        return []

    @abc.abstractmethod
    def trunk(self) -> tuple[Flux.Chain, int]:
        """An encoder but for its heads, and the number of its outputs."""

    @abc.abstractmethod
    def heads(self, width: int) -> tuple[Layer, Layer]:
        """The heads for µ and log σ that follow a `trunk`."""

    @abc.abstractmethod
    def decoder(self) -> Any:
        """The plain decoder, deterministic or variational."""

    def encoder(self) -> Any:
        """The plain encoder: an `Encoder`, or a `JointGaussianLogEncoder`."""
        trunk, width = self.trunk()
        mu, logsigma = self.heads(width)
        return Encoder(Flux.Chain(*trunk, mu)) if self.deterministic else JointGaussianLogEncoder(trunk, mu, logsigma)

    def posterior(self) -> Any:
        """The best variational encoder for the data, for a family that does not need a diagonal Gaussian."""
        return self.encoder()

    def ae(self) -> AE:
        """The plain AE, which is conditional if there is a condition."""
        return (CAE if self.n_condition else AE)(self.encoder(), self.decoder())

    def vae(self, encoder: Any = None, prior: Any = None) -> VAE[Any, Any]:
        """A VAE, by default with the plain encoder, which is conditional if there is a condition."""
        encoder = self.encoder() if encoder is None else encoder
        return (CVAE if self.n_condition else VAE)(encoder, self.decoder(), prior=prior)


class PixelParts(Parts):
    """For features in [0, 1], with a Bernoulli likelihood. The model starts from their mean."""

    activation = Flux.relu

    def trunk(self) -> tuple[Flux.Chain, int]:
        first, *others = self.layers(self.n_input + self.n_condition)
        first.bias = -np.asarray(first.weight)[:, : self.n_input] @ self._mean()
        return Flux.Chain(first, *others), self.hidden[-1]

    def heads(self, width: int) -> tuple[Layer, Layer]:
        logsigma = self.dense(width, self.n_latent, gain=0.1)
        logsigma.bias = np.full(self.n_latent, -1.5)  # so that noise does not drown the first codes
        return self.dense(width, self.n_latent), logsigma

    def decoder(self) -> Any:
        first, *others = self.layers(self.n_latent + self.n_condition, self.hidden[::-1])
        # Adam's steps have one size, so large features, with kinks all over the prior, let the next layer learn sooner.
        first.weight, first.bias = 4 * np.asarray(first.weight), 2 * Random.randn(len(first.weight))
        last, mean = self.dense(self.hidden[0], self.n_input, Flux.sigmoid, gain=0.1), self._mean()
        last.bias = np.log(mean / (1 - mean))
        return (Decoder if self.deterministic else BernoulliDecoder)(Flux.Chain(first, *others, last))

    def _mean(self) -> np.ndarray:
        return (self.data.sum(1, float) + 0.5) / (self.data.shape[1] + 1)


@dataclasses.dataclass
class TableParts(Parts):
    """For a table. Each network is a linear map, which starts as a factor analysis, plus a network that starts at 0.

    Attributes:
        likelihoods: Those of a `MixedDecoder`.
        has_missing: Whether any cell of the training data is missing.
    """

    likelihoods: Sequence[str | int]
    has_missing: bool

    activation = Flux.swish

    def __post_init__(self) -> None:
        self.kinds = np.empty(self.n_input, object)
        for kind, rows in blocks(" ".join(map(str, self.likelihoods))).items():
            self.kinds[rows] = kind
        self.logged, self.continuous = np.isin(self.kinds, COUNTS), self.kinds == "continuous"
        self.features = self.data.astype(float)
        self.features[self.logged] = np.log1p(self.features[self.logged])
        # Continuous features come standardised. The others are scaled less, as a rare category would become huge.
        self.centre = np.where(self.continuous, 0, _means(self.features))
        centred = self.features - self.centre[:, None]
        spread = np.sqrt(_means(centred**2))
        self.spread = np.where(self.continuous, 1, spread.clip(0.25))
        self.features = centred / self.spread[:, None]

    @functools.cached_property
    def factors(self) -> Factors:
        """The linear solution."""
        condition = self.features[:0] if self.condition is None else self.condition.astype(float)
        # The one-hot features of a column determine each other, which is no reason to spend a factor on them.
        least = np.where(self.continuous, 2 * LEAST_SIGMA, 0.7)
        # A sample of a large table may miss the rare values that give a column its variance of one.
        unseen = 1 - _means(np.square(self.features))
        least = np.where(self.continuous & (unseen > 0.5), np.sqrt(np.abs(unseen)), least)
        fit = principal_components if self.deterministic else factor_analysis
        return fit(self.features, condition, self.n_latent, least)

    @property
    def optimism(self) -> float:
        """By how much the factor analysis's log-likelihood of a row of `data` exceeds a new row's (Akaike 1974)."""
        parameters = self.n_input * (min(self.n_latent, self.n_input) + self.n_condition + 2)
        return 0.0 if self.deterministic else parameters / self.data.shape[1]

    @property
    def x(self) -> np.ndarray:
        return np.where(np.isnan(self.data), _means(self.data)[:, None], self.data).astype(np.float32)

    def reader(self) -> list[Layer]:
        nothing = np.zeros((self.n_input, 1))
        return [self._fill(Factors(nothing, nothing, np.ones(self.n_input)), marks=False)]

    def trunk(self) -> tuple[Flux.Chain, int]:
        width = self.n_input * (1 + self.has_missing) + self.n_condition
        network = Flux.SkipConnection(Flux.Chain(*self.layers(width)), Flux.vcat)
        return Flux.Chain(self._fill(self.factors, marks=self.has_missing), network), self.hidden[-1] + width

    def heads(self, width: int) -> tuple[Layer, Layer]:
        loadings, offsets, sigma = self.factors
        whitened = loadings / sigma[:, None]
        precision = 1 + (whitened**2).sum(0)
        gain, weight = (loadings / np.square(sigma)[:, None] / precision).T, np.zeros((self.n_latent, width))
        linear = np.hstack([gain, -gain @ offsets[:, :-1]])
        weight[:, self.hidden[-1] :][:, : linear.shape[1]] = linear
        scale = Flux.Scale(*_floats(np.full(self.n_latent, _SIGMA_RANGE), -np.log(precision) / 2))
        logsigma = Flux.Chain(self.dense(width, self.n_latent, Flux.tanh, gain=0), scale)
        return Flux.Dense(*_floats(weight, -gain @ offsets[:, -1])), logsigma

    def posterior(self) -> Any:
        if self.n_latent > _MOST_WIDENED:
            return self.encoder()
        (fill, network), width = self.trunk()
        return TableEncoder(fill, network, *self.heads(width))

    def decoder(self) -> Any:
        loadings, offsets, sigma = self.factors
        mean = np.maximum(_means(self.data), 0.5 / self.data.shape[1])
        p, binary = np.minimum(mean, 1 - 0.5 / self.data.shape[1]), self.kinds == "binary"
        intercept = np.where(self.continuous, 0, np.log(mean) - binary * np.log1p(-p))
        # Each link is taken to be linear around the feature's mean.
        slope = np.where(self.continuous, 1, np.where(self.logged, self.spread, 1 / self.spread))
        weight = slope[:, None] * np.hstack([loadings, offsets])
        linear = Flux.Dense(*_floats(weight[:, :-1], intercept + weight[:, -1]))
        network = self.network(self.n_latent + self.n_condition, self.n_input, self.hidden[::-1], gain=0)
        mixed = MixedDecoder(Flux.Parallel(operator.add, linear, network), list(self.likelihoods))
        mixed.logspread = np.where(self.continuous, np.log(sigma - LEAST_SIGMA), 1.0)
        return MeanDecoder(mixed) if self.deterministic else mixed

    def _fill(self, factors: Factors, marks: bool) -> Fill:
        arrays = _floats(self.logged, self.centre, self.spread, *factors)
        return Fill(*jax.device_put(arrays), marks)  # type: ignore[call-arg]


def _means(x: np.ndarray) -> np.ndarray:
    """The mean of each feature's known cells, or zero if it has none."""
    return np.nansum(x, 1, float) / np.maximum((~np.isnan(x)).sum(1), 1)


def _floats(*arrays: np.ndarray) -> Any:
    return [np.asarray(array, np.float32) for array in arrays]
