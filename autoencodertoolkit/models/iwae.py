"""The importance-weighted autoencoder (Burda et al. 2016), and the forms of Rainforth et al. (2018)."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from .. import Flux
from ..training import compiled, report
from ..typing import Array, Condition, Key, Samples, Scalar
from ..VAEs import AbstractVAEVariant, D, E, draws


class IWAE(AbstractVAEVariant[E, D]):
    """A `VAE` that is trained on ⟨log (1/k) Σᵢ wᵢ⟩, where wᵢ = p(x|zᵢ) p(zᵢ) / q(zᵢ|x). That tightens with k.

    Attributes:
        k: The number of draws in a bound.
        m: The number of such bounds that are averaged (MIWAE), which steadies the encoder's gradient.
        elbo_weight: The share of the ordinary ELBO in the loss (CIWAE).
        partial: Whether only the encoder follows that loss, and the rest the one bound of all m·k draws (PIWAE).
    """

    k: int = eqx.field(default=10, static=True)
    m: int = eqx.field(default=1, static=True, kw_only=True)
    elbo_weight: float = eqx.field(default=0.0, static=True, kw_only=True)
    partial: bool = eqx.field(default=False, static=True, kw_only=True)

    def __check_init__(self) -> None:
        if not (self.k >= 1 and self.m >= 1 and 0 <= self.elbo_weight <= 1):
            got = f"{self.k}, {self.m} and {self.elbo_weight}"
            raise ValueError(f"k and m must be at least 1, and elbo_weight between 0 and 1, got {got}")

    @compiled
    def loss(
        self, x_in: Samples, x_out: Samples | None = None, *, condition: Condition = None, k: int | None = None,
        key: Key = None,
    ) -> Scalar:  # fmt: skip
        """The negative bound, with the model's `k` unless another is given."""
        k = self.k if k is None else k
        drawn = draws(self.vae, x_in, x_out, self.m * k, condition)
        weights = drawn.log_weights(Flux.fmap(stop_gradient, self.vae) if self.partial else self.vae)
        bound, elbo = _bound(weights.reshape(k, -1)), weights.mean()
        report(bound=bound, elbo=elbo)
        loss = -(self.elbo_weight * elbo + (1 - self.elbo_weight) * bound)
        if not self.partial:
            return loss
        tight = _bound(stop_gradient(drawn).log_weights(self.vae).reshape(self.m * k, -1))
        return loss - (tight - stop_gradient(tight))


def _bound(weights: Array) -> Scalar:
    return (jax.nn.logsumexp(weights, 0) - jnp.log(len(weights))).mean()
