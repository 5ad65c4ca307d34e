"""The β-TC-VAE (Chen, Li, Grosse & Duvenaud 2018), which penalises the dependence between latent dimensions."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..encoders import AbstractGaussianEncoder
from ..priors import logprior
from ..training import compiled, report
from ..typing import Condition, Key, Samples, Scalar
from ..VAEs import AbstractVAEVariant, D, E, elbo_terms


class BetaTCVAE(AbstractVAEVariant[E, D]):
    """-⟨log p(x|z)⟩ + α I(x; z) + β KL(q(z) ‖ Πⱼ q(zⱼ)) + γ ⟨log Πⱼ q(zⱼ) - log p(z)⟩.

    The second divergence is the total correlation. With α = β = γ = 1 this is the ELBO.

    Attributes:
        dataset_size: The number of training samples, which the estimate of q(z) from one batch needs.
        stratified: Whether that estimate is the paper's stratified one, which is unbiased, or its weighted one.
    """

    dataset_size: int = eqx.field(static=True)
    beta: float = eqx.field(default=6.0, static=True, kw_only=True)
    alpha: float = eqx.field(default=1.0, static=True, kw_only=True)
    gamma: float = eqx.field(default=1.0, static=True, kw_only=True)
    stratified: bool = eqx.field(default=True, static=True, kw_only=True)

    def __check_init__(self) -> None:
        if not isinstance(self.vae.encoder, AbstractGaussianEncoder):
            got = type(self.vae.encoder).__name__
            raise TypeError(f"a BetaTCVAE needs each q(zⱼ|x), so its encoder must be Gaussian, got {got}")
        if not self.dataset_size >= 1:
            raise ValueError(f"dataset_size must be at least 1, got {self.dataset_size}")

    @compiled
    def loss(
        self, x_in: Samples, x_out: Samples | None = None, *, condition: Condition = None, beta: float | None = None,
        key: Key = None,
    ) -> Scalar:  # fmt: skip
        """The loss, with the model's `beta` unless another is given."""
        terms, encoder = elbo_terms(self.vae, x_in, x_out, condition=condition), self.vae.encoder
        assert isinstance(encoder, AbstractGaussianEncoder)
        (posterior, z, _), (loglikelihood, _) = terms.outputs, terms.means()
        z, mu, logsigma = (part.reshape(len(z), -1) for part in (z, posterior.mu, encoder.spread(posterior)[1]))
        # [j, m, n] holds log q(zⱼ|xₘ) for the code of sample n.
        log_q = -jnp.square((z[:, None] - mu[..., None]) * jnp.exp(-logsigma)[..., None]) / 2
        log_q -= logsigma[..., None] + np.log(2 * np.pi) / 2
        weights = self._log_weights(z.shape[1]).astype(z.dtype)
        joint = jax.nn.logsumexp(weights + sum(log_q), 0).mean()
        product = jax.nn.logsumexp(weights + log_q, 1).sum(0).mean()
        information = encoder.logposterior(terms.outputs.z, posterior).mean() - joint
        correlation, marginals = joint - product, product - logprior(self.vae.prior, z).mean()
        report(information=information, total_correlation=correlation, marginal_kl=marginals)
        beta = self.beta if beta is None else beta
        return self.alpha * information + beta * correlation + self.gamma * marginals - loglikelihood

    def _log_weights(self, n: int) -> np.ndarray:
        """The share of sample m in q(z) at the code of sample n. That sample itself is 1 of the whole data set."""
        total = max(self.dataset_size, n)
        if not self.stratified or n == 1:
            return np.full((n, n), -np.log(n * total) if n > 1 else 0.0)
        own = np.eye(n, dtype=bool)
        weights = np.where(np.roll(own, 1, 0), (total - n + 1) / (total * (n - 1)), 1 / (n - 1))
        return np.log(np.where(own, 1 / total, weights))
