"""The Riemannian Hamiltonian VAE (Chadebec, Mantoux & Allassonnière 2020), which learns a latent metric."""

from ..decoders import networks_in
from ..HVAEs.flow import null_tempering, quadratic_tempering
from .leapfrog import (
    _leapfrog_first_step,
    _leapfrog_second_step,
    _leapfrog_third_step,
    general_leapfrog_step,
    general_leapfrog_tempering_step,
    grad_hamiltonian,
    grad_hamiltonian_finite,
    grad_hamiltonian_ForwardDiff,
    grad_hamiltonian_TaylorDiff,
    hamiltonian,
)
from .metric import G_inv, MetricChain, metric_tensor, riemannian_logprior
from .model import RHVAE, _log_p_bar, _log_q_bar, loss, riemannian_hamiltonian_elbo, train_
from .storage import update_metric, update_metric_

_log_p̄, _log_q̄ = _log_p_bar, _log_q_bar

__getattr__ = networks_in(__name__)
__all__ = [
    "RHVAE", "G_inv", "MetricChain", "_leapfrog_first_step", "_leapfrog_second_step", "_leapfrog_third_step",
    "_log_p_bar", "_log_q_bar", "general_leapfrog_step", "general_leapfrog_tempering_step",
    "grad_hamiltonian", "grad_hamiltonian_ForwardDiff", "grad_hamiltonian_TaylorDiff",
    "grad_hamiltonian_finite", "hamiltonian", "loss", "metric_tensor", "null_tempering",
    "quadratic_tempering", "riemannian_hamiltonian_elbo", "riemannian_logprior", "train_", "update_metric",
    "update_metric_",
]  # fmt: skip
