"""The default flows give true bounds, on a linear Gaussian model whose log p(x) is known."""

import numpy as np
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, HVAEs, Random, RHVAEs
from tests.support import batch, make_rhvae, make_vae
from tests.test_evaluation import draws, linear_model

pytestmark = pytest.mark.slow


def flow(family, vae):
    if family == "HVAE":
        return HVAEs.HVAE(vae), HVAEs.hamiltonian_elbo
    chain = RHVAEs.MetricChain(4, 3, [4], [Flux.tanh], Flux.tanh)
    return RHVAEs.RHVAE(vae, chain, Random.randn(4, 5), 2.0, 0.5), RHVAEs.riemannian_hamiltonian_elbo


SCHEDULES = {
    "quadratic": HVAEs.quadratic_tempering,
    "none": HVAEs.null_tempering,
    "too cold": AET.pure(lambda beta0, k, K: beta0 + 1.2 * k / K),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("family", ["HVAE", "RHVAE"])
def test_the_bound_is_log_p_less_the_divergence_of_the_final_momentum(family, schedule):
    """With the true posterior and tiny steps, only the momentum's temperature β is off: KL = d/2 (1/β - 1 + log β)."""
    (x, log_p), (model, bound) = draws(40_000), flow(family, linear_model())
    beta = SCHEDULES[schedule](0.4, 3, 3)
    want = log_p.mean() - 3 / 2 * (1 / beta - 1 + np.log(beta))
    assert bound(model, x, beta0=0.4, tempering_schedule=SCHEDULES[schedule]) == pytest.approx(want, abs=0.03)


def test_the_momentum_is_normal_whatever_the_prior_of_z():
    model, x, noise = HVAEs.HVAE(make_vae()), batch(), list(Random.randn(2, 2, 8))
    raised = {"latent_logprior": lambda z: AET.spherical_logprior(z) + 1}
    with Random.replay(noise * 2):
        assert HVAEs.loss(model, x) - HVAEs.loss(model, x, grad_U_kwargs=raised) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("family", ["HVAE", "RHVAE"])
def test_the_target_pulls_on_the_flow(family):
    vae = linear_model().encoder * AET.SimpleGaussianDecoder(Flux.Dense(3, 2))
    assert np.isfinite(flow(family, vae)[0].loss(Random.randn(4, 8), Random.randn(2, 8)))


@pytest.mark.parametrize(("exact", "weight", "counted"), [(True, None, 0.01), (True, 0.0, 0), (False, None, 0)])
def test_the_volume_term(exact, weight, counted):
    model, x, noise = make_rhvae(exact_dynamics=exact), batch(), list(Random.randn(2, 2, 8))
    with Random.replay(noise * 2):
        elbo, outputs = RHVAEs.riemannian_hamiltonian_elbo(model, x, return_outputs=True)
        loss = RHVAEs.loss(model, x, volume_weight=weight)
    volume = outputs.phase_space.logdetG_init.mean() / 2 + np.trace(model.M).mean() / 2000
    assert loss == pytest.approx(counted * volume - elbo, abs=1e-5)
