"""A likelihood for each column of a table, which leaves missing cells out (Nazábal et al. 2020)."""

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .. import Random
from .._core.inputs import checks
from ..decoders import AbstractDeterministicDecoder, AbstractVariationalDecoder, _target
from ..Flux.layers.containers import Layer
from ..results import Mixed
from ..training import compiled, require
from ..typing import Array, Latent, PerSample, Record
from ..utils._gaussian import log_density, per_sample
from .counts import along_features, counted, draw_counts, log_negative_binomial, log_poisson

LIKELIHOODS = "continuous", "binary", "poisson", "negative_binomial", "constant"
COUNTS = "poisson", "negative_binomial"
LEAST_SIGMA = 0.01
_MOST_LOGRATE = 40.0
_MOST_LOGTHETA = 10.0  # a Poisson distribution, as nearly as float32 can tell


@functools.lru_cache(maxsize=64)
def blocks(columns: str) -> dict[str | int, np.ndarray]:
    """The features that have each likelihood, in a `MixedDecoder` with these `columns`."""
    found, start = collections.defaultdict[str | int, list[int]](list), 0
    for word in columns.split():
        size = int(word) if word.isdecimal() else 1
        found[size if word.isdecimal() else word] += range(start, start + size)
        start += size
    return {kind: np.array(features) for kind, features in found.items()}


class MixedDecoder(AbstractVariationalDecoder):
    """Returns `(mean, linear)`: the mean of each feature, and the network's output, from which it follows.

    NaN in the data marks a missing cell, which adds nothing to the likelihood.

    | Likelihood | Features | The network gives |
    |---|---|---|
    | `"continuous"` | one | µ, beside a learnt σ above 0.01: standardise the column |
    | `"binary"` | one, in [0, 1] | a logit |
    | a number of categories | so many, one-hot | logits |
    | `"poisson"`, `"negative_binomial"` | one | the logarithm of the mean; the second has a learnt θ |
    | `"constant"` | one, which is zero | nothing: it is left out |

    Args:
        decoder: The network, with an output for each feature and no activation at its end.
        likelihoods: That of each column.

    Attributes:
        columns: The likelihoods as words.
        logspread: For each feature, log(σ - 0.01) or log θ.
    """

    decoder: Layer
    logspread: Float[Array, " features"]
    columns: str = eqx.field(static=True)

    skips_missing = True

    def __init__(self, decoder: Layer, likelihoods: Sequence[str | int]) -> None:
        checks.function(decoder, "decoder")
        checks.instance(likelihoods, list | tuple, "likelihoods", "a list, with an entry for each column")
        for kind in set(likelihoods) or [None]:
            if kind not in LIKELIHOODS and not (isinstance(kind, int | np.integer) and kind >= 2):
                expected = f"among {LIKELIHOODS}, or numbers of categories above 1"
                raise ValueError(f"likelihoods must be {expected}, got {checks.describe(kind)}")
        self.decoder, self.columns = decoder, " ".join(map(str, likelihoods))
        self.logspread = jax.device_put(np.zeros(sum(map(len, blocks(self.columns).values())), np.float32))

    @compiled
    def __call__(self, z: Latent) -> Mixed:
        linear = self.decoder(z)
        if len(linear) != len(self.logspread):
            raise ValueError(f"decoder must give the {len(self.logspread)} features of likelihoods, got {len(linear)}")
        return Mixed(self.by_block(_mean, linear), linear)

    def loglikelihood(self, x: Array, z: Latent, output: Record) -> PerSample:
        x = _target(x, z, output)
        return sum(per_sample(terms, z) for terms in self._each(_log_density, output.linear, self._spread(x), x))  # type: ignore[return-value]

    def sample(self, output: Record) -> Array:
        """A draw from p(x|z)."""
        return self.by_block(_draw, output.linear, self._spread(output.linear))

    def by_block(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """`function(likelihood, *arrays)` on the features of each likelihood, with the results in their order."""
        joined, order = jnp.concatenate(self._each(function, *arrays)), np.concatenate([*blocks(self.columns).values()])
        return _taken(joined, np.argsort(order))

    def _each(self, function: Callable[..., Array], *arrays: Array) -> list[Array]:
        return [function(kind, *(_taken(a, rows) for a in arrays)) for kind, rows in blocks(self.columns).items()]

    def _spread(self, like: Array) -> Array:
        return along_features(self.logspread, like)


class MeanDecoder(AbstractDeterministicDecoder):
    """The mean of a `MixedDecoder`, for an AE. Its error leaves missing cells out, and compares log(1 + count)."""

    mixed: MixedDecoder

    skips_missing = True

    def __check_init__(self) -> None:
        checks.instance(self.mixed, MixedDecoder, "mixed")

    @compiled
    def __call__(self, z: Latent) -> Array:
        return self.mixed(z).mean

    def error(self, x: Array, reconstruction: Array) -> Array:
        def squared(kind: str | int, x: Array, mean: Array) -> Array:
            x = jnp.where(jnp.isnan(x), mean, x)
            return jnp.square(jnp.log1p(counted(x)) - jnp.log1p(mean) if kind in COUNTS else x - mean)

        return self.mixed.by_block(squared, x, reconstruction)


def _taken(array: Array, rows: np.ndarray) -> Array:
    return array[rows[0] : rows[-1] + 1] if (np.diff(rows) == 1).all() else array[rows]


def _log_probabilities(logits: Array, categories: int) -> Array:
    return jax.nn.log_softmax(logits.reshape(-1, categories, *logits.shape[1:]), 1).reshape(logits.shape)


def _logsigma(logspread: Array) -> Array:
    """The floor keeps a column that others determine from having an infinite density."""
    return jnp.logaddexp(logspread, math.log(LEAST_SIGMA))


def _mean(kind: Any, linear: Array) -> Array:
    match kind:
        case "continuous":
            return linear
        case "binary":
            return jax.nn.sigmoid(linear)
        case "poisson" | "negative_binomial":
            return jnp.exp(jnp.minimum(linear, _MOST_LOGRATE))
        case "constant":
            return jnp.zeros_like(linear)
    return jnp.exp(_log_probabilities(linear, kind))


def _log_density(kind: Any, linear: Array, logspread: Array, x: Array) -> Array:
    missing = jnp.isnan(x)
    x = jnp.where(missing, 0, x)  # a NaN would reach the gradient through the branch that is not taken
    match kind:
        case "continuous":
            terms = log_density(x, linear, _logsigma(logspread))
        case "poisson":
            terms = log_poisson(counted(x), jnp.minimum(linear, _MOST_LOGRATE))
        case "negative_binomial":
            terms = log_negative_binomial(counted(x), linear, jnp.minimum(logspread, _MOST_LOGTHETA))
        case "constant":
            terms = jnp.zeros_like(x)
        case _:
            message = "x must lie in [0, 1] in binary and one-hot features, got a value outside"
            require(~(jnp.abs(x - 0.5) > 0.5 + 1e-5).any(), ValueError, message)
            terms = x * linear - jax.nn.softplus(linear) if kind == "binary" else x * _log_probabilities(linear, kind)
    return jnp.where(missing, 0, terms)


def _draw(kind: Any, linear: Array, logspread: Array) -> Array:
    mean = _mean(kind, linear)
    match kind:
        case "continuous":
            return mean + jnp.exp(_logsigma(logspread)) * Random.randn(np.float32, mean.shape)
        case "binary":
            return (Random.rand(np.float32, mean.shape) < mean).astype(mean.dtype)
        case "poisson":
            return draw_counts(mean)
        case "negative_binomial":
            return draw_counts(mean, jnp.minimum(logspread, _MOST_LOGTHETA))
        case "constant":
            return mean
    chosen = jax.random.categorical(Random.fresh_key(), linear.reshape(-1, kind, *linear.shape[1:]), 1)
    return jax.nn.one_hot(chosen, kind, axis=1, dtype=mean.dtype).reshape(mean.shape)
