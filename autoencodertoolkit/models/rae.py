"""The regularised autoencoder (Ghosh, Sajjadi, Vergari, Black & Schölkopf 2020). Sample it with `samplers.mixture`."""

import equinox as eqx
import jax
import jax.numpy as jnp

from .. import Flux, Random
from ..AEs import AbstractAEVariant
from ..training import compiled, repeated, report
from ..typing import Condition, Key, Samples, Scalar


class RAE(AbstractAEVariant):
    """⟨‖x - x̂‖² + β‖z‖²/2 + gradient_penalty · ‖∂x̂/∂z‖²⟩ + weight_penalty · ‖θ‖², for the decoder's weights θ.

    Small codes and a smooth decoder do the work of a VAE's noise. The norm of the Jacobian is estimated without
    bias, from its product with one random direction.
    """

    beta: float = eqx.field(default=1e-2, static=True, kw_only=True)
    weight_penalty: float = eqx.field(default=1e-4, static=True, kw_only=True)
    gradient_penalty: float = eqx.field(default=0.0, static=True, kw_only=True)

    @compiled
    def loss(
        self, x_in: Samples, x_out: Samples | None = None, *, condition: Condition = None, key: Key = None
    ) -> Scalar:
        """The loss."""
        z = self.encode(x_in, condition)
        error, n = self.error(z, x_in, x_out, condition), z.shape[-1] if z.ndim > 1 else 1
        report(code_norm=(code_norm := jnp.square(z).sum() / (2 * n)))
        total = error + self.beta * code_norm
        if self.weight_penalty:
            report(weight_norm=(norm := sum(jnp.square(array).sum() for array in Flux.trainables(self.ae.decoder))))
            total += self.weight_penalty * norm
        if self.gradient_penalty:
            direction = Random.randn(z.dtype, *z.shape)
            change = jax.jvp(repeated(lambda z: self.decode(z, condition)), (z,), (direction,))[1]
            report(gradient_norm=(norm := jnp.square(change).sum() / n))
            total += self.gradient_penalty * norm
        return total
