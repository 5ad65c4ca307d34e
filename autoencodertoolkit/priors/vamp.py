"""The VampPrior (Tomczak & Welling 2018)."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Float

from .. import Random
from .._core.compilation.compiled import compiled
from .._core.compilation.padding import by_sample
from .._core.inputs import checks
from .._core.inputs.arrays import parameter
from .._core.inputs.names import record_from
from .._core.mutation.graph import dtype_of
from .._core.scope import repeated
from ..encoders import AbstractVariationalEncoder
from ..typing import Array, Data, Latent, PerSample, Samples
from .base import AbstractPrior, finite


class Vamp(AbstractPrior):
    """p(z) = (1/K) Σₖ q(z|uₖ): the model's own posterior at K pseudo-inputs, which are trained.

    Args:
        encoder: The model's encoder, which the prior shares.
        pseudo_inputs: Where they start, as a batch for the encoder, such as some samples of the data.
        limits: The range to which they are clipped, such as (0, 1) for images.
    """

    encoder: AbstractVariationalEncoder
    pseudo_inputs: Samples
    limits: tuple[float, float] | None = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(
        self, encoder: AbstractVariationalEncoder, pseudo_inputs: Data, *, limits: tuple[float, float] | None = None
    ) -> None:
        checks.instance(encoder, AbstractVariationalEncoder, "encoder", "the model's variational encoder")
        start = finite(pseudo_inputs, "pseudo_inputs")
        if start.ndim < 2 or not start.size:
            raise ValueError(f"pseudo_inputs must have shape (*features, components), got {start.shape}")
        self.encoder, self.pseudo_inputs = encoder, parameter(start, "pseudo_inputs", dtype_of(encoder))
        self.limits = None if limits is None else (float(limits[0]), float(limits[1]))
        self.size = len(jax.eval_shape(lambda: self._components())[0])

    @property
    def n_latent(self) -> int:
        return self.size

    @property
    def support(self) -> str:
        return self.encoder.support

    @compiled
    @by_sample(z=2)
    def log_prob(self, z: Latent) -> PerSample:
        checks.points(z, "z", self.size)
        points, count = z.reshape(len(z), -1), self.pseudo_inputs.shape[-1]
        components = jax.tree.map(lambda array: jnp.repeat(array, points.shape[1], -1), self._components())
        log_q = self.encoder.logposterior(jnp.tile(points, count), components).reshape(count, *z.shape[1:])
        return jax.nn.logsumexp(log_q, 0) - jnp.log(count)

    def draw(self, n_latent: int, n: int) -> Float[Array, "n_latent n"]:
        chosen = Random.rand(range(self.pseudo_inputs.shape[-1]), n)
        return self.encoder.sample(jax.tree.map(lambda array: array[..., chosen], self._components()))

    def _components(self) -> Any:
        """The posteriors. Pseudo-inputs are no data, so they leave running statistics alone."""
        inputs = self.pseudo_inputs
        if self.limits is not None:
            clipped = jnp.clip(inputs, *self.limits)
            inputs = jnp.where(inputs == clipped, inputs, clipped)  # with the whole gradient on the boundary
        return record_from(repeated(self.encoder)(inputs), "the encoder's output")
