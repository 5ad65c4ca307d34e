"""The adversarial autoencoder (Makhzani, Shlens, Jaitly, Goodfellow & Frey 2015)."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

from ..AEs import AbstractAEVariant
from ..priors import AbstractPrior, check_prior, draw_from
from ..training import Objective, compiled, report
from ..typing import Condition, Key, Samples, Scalar
from .critics import contrast, logits


class AAE(AbstractAEVariant):
    """⟨‖x - x̂‖²⟩ - λ⟨log σ(critic(z))⟩: the encoder tries to pass its codes off as draws of the prior.

    Attributes:
        critic: A network from a code to one number, such as `models.critic(n_latent)`.
        prior: What the codes are to look like. None stands for N(0, I).
    """

    critic: Callable[..., Any]
    lambda_: float = eqx.field(default=1.0, static=True, kw_only=True)
    prior: AbstractPrior | None = eqx.field(default=None, kw_only=True)

    objectives = Objective("loss"), Objective("critic_loss", trains=("critic",))

    def __check_init__(self) -> None:
        check_prior(self.prior)

    @compiled
    def loss(
        self, x_in: Samples, x_out: Samples | None = None, *, condition: Condition = None, lambda_: float | None = None,
        key: Key = None,
    ) -> Scalar:  # fmt: skip
        """The autoencoder's loss, with the model's `lambda_` unless another is given."""
        z = self.encode(x_in, condition)
        error = self.error(z, x_in, x_out, condition)
        report(adversarial=(adversarial := jax.nn.softplus(-logits(self.critic, z)).mean()))
        return error + (self.lambda_ if lambda_ is None else lambda_) * adversarial

    @compiled
    def critic_loss(
        self, x_in: Samples, x_out: Samples | None = None, *, condition: Condition = None, key: Key = None
    ) -> Scalar:
        """The cross-entropy of telling draws of the prior from codes."""
        z = self.encode(x_in, condition)
        return contrast(self.critic, draw_from(self.prior, len(z), z[0].size, z.dtype), z)
