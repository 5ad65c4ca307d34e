"""The FactorVAE (Kim & Mnih 2018), in which a critic estimates the dependence between latent dimensions."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from .. import Random
from ..training import Objective, compiled, report
from ..typing import Condition, Key, Samples, Scalar
from ..VAEs import AbstractVAEVariant, D, E, elbo_terms
from .critics import contrast, logits


class FactorVAE(AbstractVAEVariant[E, D]):
    """-ELBO + γ⟨critic(z)⟩. The critic's logit estimates log q(z) - log Πⱼ q(zⱼ), whose mean is the total correlation.

    Attributes:
        critic: A network from a code to one number, such as `models.critic(n_latent)`.
    """

    critic: Callable[..., Any]
    gamma: float = eqx.field(default=6.4, static=True, kw_only=True)

    objectives = Objective("loss"), Objective("critic_loss", trains=("critic",))

    @compiled
    def loss(
        self, x_in: Samples, x_out: Samples | None = None, *, condition: Condition = None, beta: float = 1.0,
        gamma: float | None = None, key: Key = None,
    ) -> Scalar:  # fmt: skip
        """The VAE's loss, with the weight `beta` on the KL, and the model's `gamma` unless another is given."""
        terms = elbo_terms(self.vae, x_in, x_out, condition=condition)
        loglikelihood, kl = terms.means()
        report(total_correlation=(correlation := logits(self.critic, terms.outputs.z).mean()))
        return beta * kl - loglikelihood + (self.gamma if gamma is None else gamma) * correlation

    @compiled
    def critic_loss(
        self, x_in: Samples, x_out: Samples | None = None, *, condition: Condition = None, key: Key = None
    ) -> Scalar:
        """The cross-entropy of telling codes from others in which each dimension is shuffled over the batch."""
        posterior = self.vae.encode(x_in, condition)
        z, other = (self.vae.encoder.sample(posterior).reshape(len(posterior[0]), -1) for _ in range(2))
        order = jnp.argsort(Random.rand(np.float32, *other.shape), 1)
        return contrast(self.critic, z, jnp.take_along_axis(other, order, 1))
