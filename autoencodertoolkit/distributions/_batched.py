"""A batch of distreqx distributions, in Julia's shapes. distreqx itself has no batch axis."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from distreqx.distributions import (
    AbstractDistribution,
    AbstractProbDistribution,
    AbstractSampleLogProbDistribution,
    AbstractSTDDistribution,
)
from jaxtyping import Array, PRNGKeyArray

from .._core.inputs import checks
from .._core.inputs.arrays import as_float, is_traced, to_numpy
from ..typing import Data


class Batched(AbstractSampleLogProbDistribution, AbstractProbDistribution, AbstractSTDDistribution):
    """Independent factors that make up a batch of samples.

    `log_prob`, `entropy` and `kl_divergence` give one value a sample. Everything else has the data's shape.

    Attributes:
        factors: A distreqx distribution of one number, or of one one-hot vector, stacked along a leading axis
            in column-major order.
        shape: That of a draw.
        batch: `shape[-1:]`, or `()` for a single sample.
        numpy: Whether it was made from NumPy arrays, and so returns those outside a transformation.
    """

    factors: AbstractDistribution
    shape: tuple[int, ...] = eqx.field(static=True)
    batch: tuple[int, ...] = eqx.field(static=True)
    numpy: bool = eqx.field(static=True)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.shape[: len(self.shape) - len(self.batch)]

    def sample(self, key: PRNGKeyArray) -> Array:
        return self._shaped("sample", jax.random.split(key, len(self._parameter)))

    def log_prob(self, value: Data) -> Array:
        return self._totals("log_prob", self._rows(value))

    def entropy(self) -> Array:
        return self._totals("entropy")

    def kl_divergence(self, other_dist: "Batched", **kwargs: Any) -> Array:
        if not isinstance(other_dist, Batched) or other_dist.shape != self.shape:
            raise ValueError(f"other_dist must come from AET.distribution and have shape {self.shape}")
        return self._totals("kl_divergence", other_dist.factors)

    def mean(self) -> Array:
        return self._shaped("probs" if hasattr(type(self.factors), "probs") else "mean")

    def variance(self) -> Array:
        return self.mean() * (1 - self.mean()) if hasattr(type(self.factors), "probs") else self._shaped("variance")

    def median(self) -> Array:
        return self._shaped("median")

    def mode(self) -> Array:
        return self._shaped("mode")

    def cdf(self, value: Data) -> Array:
        return self._shaped("cdf", self._rows(value))

    def log_cdf(self, value: Data) -> Array:
        return self._shaped("log_cdf", self._rows(value))

    def icdf(self, value: Data) -> Array:
        return self._shaped("icdf", self._rows(value))

    def survival_function(self, value: Data) -> Array:
        return self._shaped("survival_function", self._rows(value))

    def log_survival_function(self, value: Data) -> Array:
        return self._shaped("log_survival_function", self._rows(value))

    @property
    def _parameter(self) -> Array:
        return jax.tree.leaves(self.factors)[0]

    def _rows(self, value: Data) -> Array:
        value = jnp.asarray(as_float(value, self._parameter.dtype, "value"))
        checks.same_shape(**{"a draw": jax.ShapeDtypeStruct(self.shape, value.dtype), "value": value})
        return value.T.reshape(self._parameter.shape)

    def _each(self, name: str, *args: Any) -> Array:
        def call(factor: AbstractDistribution, *args: Any) -> Array:
            member = getattr(factor, name)
            return member(*args) if callable(member) else member

        return jax.vmap(call)(self.factors, *args)

    def _shaped(self, name: str, *args: Any) -> Array:
        return self._returned(self._each(name, *args).reshape(self.shape[::-1]).T.astype(self._parameter.dtype))

    def _totals(self, name: str, *args: Any) -> Array:
        terms = self._each(name, *args)
        return self._returned(terms.reshape(*self.batch, terms.size // max(math.prod(self.batch), 1)).sum(-1))

    def _returned(self, result: Array) -> Any:
        return to_numpy(result) if self.numpy and not is_traced(result) else result
