"""The RHVAE's forward pass and its bound."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from .. import _hamiltonian as flow
from .._core import checks, noise
from .._core.compiled import compiled
from .._core.names import Options, Record, record, record_from
from .._core.noise import Key
from .._hamiltonian import BETA0, ONES
from ..decoders import PerSample, decoder_loglikelihood
from ..encoders import spherical_logprior
from ..Flux.optimiser_state import OptimiserState
from ..training import Batch, Loss, Scalar, target, trainer
from ..VAEs import reparameterize
from .leapfrog import energy_of, system, tempered
from .metric import G_inv, riemannian_logprior
from .storage import MetricVAE, update_metric, update_metric_


class RHVAE(MetricVAE, init=False):
    """A `VAE` with a learnt metric, in which a Hamiltonian flow refines each latent draw.

    `RHVAE(vae, metric_chain, centroids_data, T, lambda_)` starts with a flat metric. Julia's form with all
    eight fields works too. `exact_dynamics=True` gives the paper's integrator in place of Julia's, which
    holds the decoder's output and the metric fixed in each step.
    """

    @compiled
    def __call__(
        self, x: Float[Array, "*features batch"], metric_param: Options = None, *, latent: bool = False,
        grad_H_kwargs: Options = None, G_inv: Loss = G_inv, key: Key = None, **options: Any,
    ) -> Record:  # fmt: skip
        """The decoder's output after the flow, or with `latent=True` `(encoder, decoder, phase_space)`.

        The metric is `metric_param`, or else what the networks give now. The keywords are those of
        `general_leapfrog_tempering_step`.
        """
        with noise.using(key):
            metric = update_metric(self) if metric_param is None else record_from(metric_param, "metric_param")
            posterior = self.vae.encode(x)
            z = reparameterize(self.vae.encoder, posterior)
            dynamics = system(x, self.vae.decoder, metric, self.exact_dynamics, G_inv, **energy_of(grad_H_kwargs))
            phase_space, output = tempered(dynamics, z, dynamics.geometry(z), None, **options)
        return record(encoder=posterior, decoder=output, phase_space=phase_space) if latent else output

    def loss(self, *batch: Any, **options: Any) -> Scalar:
        return loss(self, *batch, **options)

    def step(self, opt: OptimiserState, batch: Batch, *loss: Any) -> tuple[Scalar, ...]:
        losses = super().step(opt, batch, *loss)
        update_metric_(self)
        return losses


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
) -> PerSample:
    """log q̄ at the start of the flow."""
    outputs = record_from(rhvae_outputs)
    start = outputs.phase_space
    momentum = momentum_logprior(start.rho_init, start.Ginv_init, start.logdetG_init)
    return flow.log_proposal(rhvae.vae, outputs, beta0, momentum, prefactor)


@compiled
def riemannian_hamiltonian_elbo(
    rhvae: RHVAE,
    *x: Any,
    beta0: float = BETA0,
    grad_H_kwargs: Options = None,
    return_outputs: bool = False,
    logp_prefactor: Any = ONES,
    logq_prefactor: Any = ONES,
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
    outputs = rhvae(batch[0], metric_param, latent=True, beta0=beta0, grad_H_kwargs=grad_H_kwargs, **options)
    log_p = _log_p_bar(x_out, rhvae, outputs, prefactor=logp_prefactor, **energy)
    momentum_logprior = energy.get("momentum_logprior", riemannian_logprior)
    log_q = _log_q_bar(rhvae, outputs, beta0, momentum_logprior=momentum_logprior, prefactor=logq_prefactor)
    elbo = jnp.mean(log_p - log_q)
    return (elbo, outputs) if return_outputs else elbo


loss = flow.negative_bound(riemannian_hamiltonian_elbo)
train_ = trainer(RHVAE)
