"""The RHVAE's forward pass and its bound."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core import noise
from .._core.compilation.compiled import compiled
from .._core.inputs import checks
from .._core.inputs.names import Options, Record, record, record_from
from .._core.noise import Key
from ..decoders import PerSample, decoder_loglikelihood
from ..encoders import spherical_logprior
from ..HVAEs import flow
from ..HVAEs.flow import BETA0, ONES, STEPS_K, quadratic_tempering
from ..training import Loss, Scalar, penalty, target, trainer
from ..VAEs import reparameterize
from .leapfrog import energy_of, system, tempered
from .metric import G_inv, riemannian_logprior
from .storage import MetricVAE, update_metric

VOLUME_WEIGHT = 0.01
_TYPICAL_M = 1000.0
"""The mean eigenvalue of M to which the volume term leads. That is far above λ, and stable up to ϵ = 0.01."""


class RHVAE(MetricVAE, init=False):
    """A `VAE` with a learnt metric, in which a Hamiltonian flow refines each latent draw.

    `RHVAE(vae, metric_chain, centroids_data, T, lambda_)` follows the paper. Julia's form with all
    eight fields works too. `exact_dynamics=False` gives Julia's integrator, which holds the decoder's output and
    the metric fixed in each step, and Julia's loss.
    """

    @compiled
    def __call__(
        self, x: Float[Array, "*features batch"], metric_param: Options = None, *, latent: bool = False,
        key: Key = None, **options: Any,
    ) -> Record:  # fmt: skip
        """The decoder's output after the flow, or with `latent=True` `(encoder, decoder, phase_space)`.

        The metric is `metric_param`, or else what the networks give now. The keywords are those of
        `general_leapfrog_tempering_step`.
        """
        with noise.using(key):
            outputs = _forward(self, x, x, metric_param, **options)
        return outputs if latent else outputs.decoder

    def loss(self, *batch: Any, **options: Any) -> Scalar:
        return loss(self, *batch, **options)


def _forward(
    rhvae: RHVAE, x_in: Array, x_out: Array, metric_param: Options, *, grad_H_kwargs: Options = None,
    G_inv: Loss = G_inv, **options: Any,
) -> Record:  # fmt: skip
    """Encodes `x_in`, and lets `x_out` pull on the code. In Julia's flow that too is the input."""
    metric = update_metric(rhvae) if metric_param is None else record_from(metric_param, "metric_param")
    posterior, exact = rhvae.vae.encode(x_in), rhvae.exact_dynamics
    z = reparameterize(rhvae.vae.encoder, posterior)
    dynamics = system(x_out if exact else x_in, rhvae.vae.decoder, metric, exact, G_inv, **energy_of(grad_H_kwargs))
    phase_space, output = tempered(dynamics, z, dynamics.geometry(z), None, **options)
    return record(encoder=posterior, decoder=output, phase_space=phase_space)


def _log_p_bar(
    x: Array, rhvae: RHVAE, rhvae_outputs: Options, *, reconstruction_loglikelihood: Loss = decoder_loglikelihood,
    position_logprior: Loss = spherical_logprior, momentum_logprior: Loss = riemannian_logprior, prefactor: Any = ONES,
) -> PerSample:  # fmt: skip
    """log p̄ at the end of the flow."""
    outputs = record_from(rhvae_outputs)
    end = outputs.phase_space
    momentum = momentum_logprior(end.rho_final, end.Ginv_final, end.logdetG_final)
    return flow.log_target(x, rhvae.vae, outputs, reconstruction_loglikelihood, position_logprior, momentum, prefactor)


def _log_q_bar(
    rhvae: RHVAE,
    rhvae_outputs: Options,
    beta0: float,
    *,
    momentum_logprior: Loss = riemannian_logprior,
    prefactor: Any = ONES,
    K: int = STEPS_K,
    tempering_schedule: Loss = quadratic_tempering,
) -> PerSample:
    """log q̄ at the start of the flow."""
    outputs = record_from(rhvae_outputs)
    start = outputs.phase_space

    def momentum(rho: Array) -> PerSample:
        return momentum_logprior(rho, start.Ginv_init, start.logdetG_init)

    return flow.log_proposal(rhvae, outputs, momentum, beta0, K, tempering_schedule, prefactor)


@compiled
def riemannian_hamiltonian_elbo(
    rhvae: RHVAE,
    *x: Any,
    beta0: float = BETA0,
    grad_H_kwargs: Options = None,
    return_outputs: bool = False,
    logp_prefactor: Any = ONES,
    logq_prefactor: Any = ONES,
    K: int = STEPS_K,
    tempering_schedule: Loss = quadratic_tempering,
    key: Key = None,
    **options: Any,
) -> Any:
    """The bound ⟨log p̄ - log q̄⟩, for `(rhvae, x)` or `(rhvae, x_in, x_out)`.

    `metric_param` may come before the data. The keywords are those of `HVAEs.hamiltonian_elbo` and
    `general_leapfrog_tempering_step`.
    """
    checks.instance(rhvae, RHVAE, "rhvae")
    metric_param, batch = (x[0], x[1:]) if x and isinstance(x[0], tuple | dict) else (None, x)
    if len(batch) not in (1, 2):
        raise TypeError(f"expected x, or x_in and x_out, after the model and any metric_param, got {len(batch)} arrays")
    x_out, energy = target(*batch), energy_of(grad_H_kwargs)
    tempering: dict[str, Any] = {"beta0": beta0, "K": K, "tempering_schedule": tempering_schedule}
    with noise.using(key):
        outputs = _forward(rhvae, batch[0], x_out, metric_param, grad_H_kwargs=grad_H_kwargs, **tempering, **options)
    log_p = _log_p_bar(x_out, rhvae, outputs, prefactor=logp_prefactor, **energy)
    momentum_logprior = energy.get("momentum_logprior", riemannian_logprior)
    log_q = _log_q_bar(rhvae, outputs, momentum_logprior=momentum_logprior, prefactor=logq_prefactor, **tempering)
    elbo = jnp.mean(log_p - log_q)
    return (elbo, outputs) if return_outputs else elbo


@compiled
def loss(
    rhvae: RHVAE,
    x_in: Float[Array, "*features batch"],
    x_out: Float[Array, "*targets batch"] | None = None,
    *,
    volume_weight: float | None = None,
    reg_function: Loss | None = None,
    reg_kwargs: Options = None,
    reg_strength: float = 1.0,
    key: Key = None,
    **options: Any,
) -> Scalar:
    """-ELBO + volume_weight · V + reg_strength · reg_function(outputs, **reg_kwargs), with the keywords of the ELBO.

    The exact bound hardly depends on the metric, which it would leave flat. The volume term
    V = ½⟨log det G(zₒ)⟩ + ½⟨tr Mᵢ⟩ / 1000 fits it to the codes, as a likelihood fits a mixture: the first part
    shortens distances where the codes lie, and the second, a mean over the centroids, keeps G⁻¹ from growing
    until the flow is unstable. `volume_weight` is 0.01 by default, and zero with `exact_dynamics=False`.
    """
    checks.instance(rhvae, RHVAE, "rhvae")
    if volume_weight is None and rhvae.exact_dynamics:
        volume_weight = VOLUME_WEIGHT
    with noise.using(key):
        metric, batch = update_metric(rhvae), (x_in, target(x_in, x_out))
        elbo, outputs = riemannian_hamiltonian_elbo(rhvae, metric, *batch, return_outputs=True, **options)
        value = -elbo + penalty(outputs, reg_function, reg_kwargs, reg_strength)
    if volume_weight is None:
        return value
    checks.numbers(volume_weight=volume_weight)
    volume = jnp.mean(outputs.phase_space.logdetG_init) + jnp.mean(jnp.trace(metric.M)) / _TYPICAL_M
    return value + volume_weight * volume / 2


train_ = trainer(RHVAE)
