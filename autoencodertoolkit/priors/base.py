"""What a prior is. Wherever a prior is optional, None stands for N(0, I)."""

import abc
from typing import Any

import numpy as np
from jaxtyping import Float

from .._core import noise
from .._core.compilation.compiled import compiled
from .._core.inputs import checks
from .._core.inputs.arrays import numbers
from .._core.mutation.module import Module
from ..encoders import AbstractVariationalEncoder, spherical_logprior
from ..typing import Array, Data, Key, Latent, PerSample, Record


class AbstractPrior(Module):
    """A distribution of latent points. Its floating-point arrays are trained with the model."""

    samplewise = True

    @property
    def n_latent(self) -> int | None:
        """The size of z, or None if any size will do."""
        return None

    @property
    def support(self) -> str:
        """The space on which it has a density: "real", or the name of another, such as "sphere"."""
        return "real"

    @abc.abstractmethod
    def log_prob(self, z: Latent) -> PerSample:
        """log p(z) for each column."""

    @abc.abstractmethod
    def draw(self, n_latent: int, n: int) -> Float[Array, "n_latent n"]:
        """`n` points, with noise from `Random`."""

    def kl(self, encoder: AbstractVariationalEncoder, output: Record) -> Float[Array, "terms *batch"] | None:
        """KL(q(z|x) ‖ p(z)) in closed form, as terms to add up along the first axis, or None if there is none."""
        return None

    @compiled
    def sample(self, n: int, n_latent: int | None = None, *, key: Key = None) -> Float[Array, "latent n"]:
        """`n` points. `n_latent` is needed only for a prior that fits any size."""
        if self.n_latent is not None and n_latent not in (None, self.n_latent):
            raise ValueError(f"prior must have the model's {n_latent} latent dimensions, got {self.n_latent}")
        return self.draw(checks.integer(self.n_latent or n_latent, "n_latent"), checks.integer(n, "n"))


def logprior(prior: AbstractPrior | None, z: Latent) -> PerSample:
    """log p(z) for each column."""
    return spherical_logprior(z) if prior is None else prior.log_prob(z)


def draw_from(prior: AbstractPrior | None, n_latent: int, n: int, dtype: Any) -> Float[Array, "n_latent n"]:
    """`n` points of the prior."""
    return noise.normal((n_latent, n), dtype) if prior is None else prior.sample(n, n_latent).astype(dtype)


def finite(value: Data, argument: str) -> np.ndarray:
    """Requires finite numbers."""
    if not np.isfinite(array := numbers(value, argument).astype(float)).all():
        raise ValueError(f"{argument} must be finite, got NaN or Inf")
    return array


def check_prior(prior: Any, encoder: AbstractVariationalEncoder | None = None) -> None:
    """Requires a prior or None, on the same space as the posterior of `encoder`."""
    checks.instance(prior, AbstractPrior | None, "prior", "a prior, such as AET.priors.Normal(mu, sigma), or None")
    if encoder is not None and (support := "real" if prior is None else prior.support) != encoder.support:
        raise TypeError(
            f"the KL divergence needs prior and posterior on one space, got {checks.describe(prior)} on the space "
            f"{support!r} and {checks.describe(encoder)} on {encoder.support!r}"
        )
