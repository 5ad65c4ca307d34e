"""A normalising flow as the prior (Chen et al. 2017)."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
from jaxtyping import Float

from .. import flows
from .._core import noise
from .._core.compilation.compiled import compiled
from .._core.compilation.padding import by_sample
from .._core.inputs import checks
from .._core.mutation.graph import dtype_of
from ..encoders import spherical_logprior
from ..typing import Array, Latent, PerSample
from .base import AbstractPrior


class Flow(AbstractPrior):
    """p(z) = N(f(z); 0, I) |det ∂f/∂z|, where f is the `layers` in turn.

    By default they are two `flows.Autoregressive` layers. Any flows, or distreqx bijectors, will do.
    """

    size: int = eqx.field(static=True)
    layers: tuple[Any, ...]

    def __init__(self, n_latent: int, layers: Sequence[Any] | None = None) -> None:
        self.size = checks.integer(n_latent, "n_latent")
        self.layers = flows.checked([flows.Autoregressive(n_latent) for _ in range(2)] if layers is None else layers)

    @property
    def n_latent(self) -> int:
        return self.size

    @compiled
    @by_sample(z=2)
    def log_prob(self, z: Latent) -> PerSample:
        checks.points(z, "z", self.size)
        source, logdet = flows.transform(self.layers, z)
        return spherical_logprior(source) + logdet

    def draw(self, n_latent: int, n: int) -> Float[Array, "n_latent n"]:
        return flows.transform(self.layers, noise.normal((n_latent, n), dtype_of(self)), inverse=True)[0]
