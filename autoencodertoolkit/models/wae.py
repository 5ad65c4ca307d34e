"""The Wasserstein autoencoder with a maximum mean discrepancy (Tolstikhin, Bousquet, Gelly & Schölkopf 2018)."""

import equinox as eqx
import jax.numpy as jnp

from ..AEs import AbstractAEVariant
from ..priors import AbstractPrior, check_prior, draw_from
from ..training import compiled, report
from ..typing import Array, Condition, Key, Latent, Samples, Scalar
from ..utils import squared_distances


class WAE(AbstractAEVariant):
    """⟨‖x - x̂‖²⟩ + λ MMD²(codes, prior), with the unbiased estimate of the discrepancy.

    Attributes:
        prior: What the codes are to look like. None stands for N(0, I).
        scales: The kernel is Σ C / (C + ‖a - b‖²), over C = 2 · n_latent · scale. Its heavy tails pull outliers in.
    """

    lambda_: float = eqx.field(default=10.0, static=True, kw_only=True)
    prior: AbstractPrior | None = eqx.field(default=None, kw_only=True)
    scales: tuple[float, ...] = eqx.field(
        default=(0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0), static=True, kw_only=True, converter=tuple
    )

    def __check_init__(self) -> None:
        check_prior(self.prior)

    @compiled
    def loss(
        self, x_in: Samples, x_out: Samples | None = None, *, condition: Condition = None, lambda_: float | None = None,
        key: Key = None,
    ) -> Scalar:  # fmt: skip
        """The loss, with the model's `lambda_` unless another is given."""
        z = self.encode(x_in, condition)
        error, z = self.error(z, x_in, x_out, condition), z.reshape(len(z), -1)
        report(mmd=(mmd := self.mmd(z, draw_from(self.prior, len(z), z.shape[1], z.dtype))))
        return error + (self.lambda_ if lambda_ is None else lambda_) * mmd

    def mmd(self, a: Latent, b: Latent) -> Scalar:
        """The estimate from two batches of one size. It needs two samples, and is zero for one."""

        def total(p: Array, q: Array) -> Scalar:
            distances = squared_distances(p, q) / (2 * len(p))
            return jnp.sum(sum(scale / (scale + distances) for scale in self.scales))

        if (n := a.shape[1]) == 1:
            return jnp.zeros((), a.dtype)
        return (total(a, a) + total(b, b) - 2 * n * len(self.scales)) / (n * (n - 1)) - 2 * total(a, b) / n**2
