"""The Hamiltonian VAE (Caterini, Doucet & Sejdinovic 2018): tempered leapfrog steps refine each latent draw.

Julia's steps hold the decoder's output fixed, so that the data exerts no force on the flow, and its loss is no
bound. `HVAE(vae)` follows the paper, and `HVAE(vae, exact_dynamics=False)` gives Julia's numbers.
"""

from ..decoders import networks_in
from .flow import null_tempering, quadratic_tempering
from .leapfrog import (
    grad_potential_energy,
    grad_potential_energy_finite,
    grad_potential_energy_TaylorDiff,
    leapfrog_step,
    leapfrog_tempering_step,
    potential_energy,
)
from .model import HVAE, _log_p_bar, _log_q_bar, hamiltonian_elbo, loss, train_

_log_p̄, _log_q̄ = _log_p_bar, _log_q_bar

__getattr__ = networks_in(__name__)
__all__ = [
    "HVAE", "_log_p_bar", "_log_q_bar",
    "grad_potential_energy", "grad_potential_energy_TaylorDiff", "grad_potential_energy_finite",
    "hamiltonian_elbo", "leapfrog_step", "leapfrog_tempering_step", "loss", "null_tempering", "potential_energy",
    "quadratic_tempering", "train_",
]  # fmt: skip
