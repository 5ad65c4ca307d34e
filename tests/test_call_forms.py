"""The call forms that Julia's own tests exercise and its recordings do not: a vector stands for a batch of one."""

import jax
import numpy as np
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import HVAEs, InfoMaxVAEs, Random, RHVAEs, utils
from tests.support import FAMILIES, LATENT, assert_same, batch, make_rhvae, make_vae

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


def column(tree):
    return jax.tree.map(lambda array: np.asarray(array)[..., 0], tree)


def assert_one_sample(got, of_batch):
    assert jax.tree.map(np.shape, got) == jax.tree.map(np.shape, column(of_batch))
    assert_same(jax.tree.map(np.asarray, got), column(of_batch), tol=1e-5)


def point():
    return batch(1), Random.randn(LATENT, 1), Random.randn(LATENT, 1)


@pytest.mark.parametrize(
    ("name", "takes_rho", "options"),
    [
        ("potential_energy", False, {}),
        ("leapfrog_step", True, {"ϵ": 0.1}),
        ("leapfrog_tempering_step", False, {"ϵ": 0.1, "key": KEY}),
    ],
)
def test_an_hvae_stands_for_its_decoder_and_that_decoders_output(name, takes_rho, options):
    hvae = HVAEs.HVAE(make_vae(), exact_dynamics=False)
    function, args = getattr(HVAEs, name), point()[: 2 + takes_rho]
    expected, decoder, args = function(*args, hvae, **options), hvae.vae.decoder, column(args)
    assert_one_sample(function(*args, decoder, decoder(args[1]), **options), expected)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("hamiltonian", {}),
        ("_leapfrog_first_step", {"ϵ": 0.1}),
        ("_leapfrog_second_step", {"ϵ": 0.1}),
        ("_leapfrog_third_step", {"ϵ": 0.1}),
        ("general_leapfrog_step", {"ϵ": 0.1}),
        ("general_leapfrog_tempering_step", {"ϵ": 0.1, "key": KEY}),
    ],
)
def test_an_rhvae_stands_for_its_metric_and_its_decoder(name, options):
    rhvae = make_rhvae(exact_dynamics=False)
    function, args = getattr(RHVAEs, name), point()[: 2 if "tempering" in name else 3]
    RHVAEs.update_metric_(rhvae)
    expected, decoder, args = function(*args, rhvae, **options), rhvae.vae.decoder, column(args)
    Ginv, metric = RHVAEs.G_inv(args[1], rhvae), [RHVAEs.update_metric(rhvae)] * name.startswith("general")
    assert_one_sample(
        function(*args, Ginv, -utils.slogdet(Ginv), decoder, decoder(args[1]), *metric, **options), expected
    )


def test_with_a_given_output_only_the_prior_exerts_a_force():
    (x, z, rho), decoder, Ginv = column(point()), make_vae().decoder, np.float32([[2, 1], [1, 3]])
    given = Ginv, -utils.slogdet(Ginv), decoder, decoder(z)
    np.testing.assert_allclose(HVAEs.grad_potential_energy_finite(x, z, *given[2:]), z, rtol=1e-6)
    np.testing.assert_allclose(RHVAEs.grad_hamiltonian_finite(x, z, rho, *given, "z"), z, rtol=1e-6)
    np.testing.assert_allclose(RHVAEs.grad_hamiltonian_ForwardDiff(x, z, rho, *given, "ρ"), Ginv @ rho, rtol=1e-5)


@pytest.mark.parametrize(
    ("family", "bound"), [("HVAEs", HVAEs.hamiltonian_elbo), ("RHVAEs", RHVAEs.riemannian_hamiltonian_elbo)]
)
def test_the_bound_of_a_vector_is_the_difference_of_its_two_densities(family, bound):
    module, model, x = getattr(AET, family), FAMILIES[family](), batch(1)[:, 0]
    metric = [RHVAEs.update_metric(model)] if family == "RHVAEs" else []
    outputs = model(x, *metric, latent=True, key=KEY)
    expected = module._log_p̄(x, model, outputs) - module._log_q̄(model, outputs, 0.3)
    assert bound(model, *metric, x, x, key=KEY) == pytest.approx(float(expected), rel=1e-5)


def test_the_three_forms_of_the_mutual_information():
    model, x, noise, order = FAMILIES["InfoMaxVAEs"](), batch(), Random.randn(LATENT, 8), Random.randperm(8)
    with Random.replay([noise, order, noise]):
        expected, z = InfoMaxVAEs.variational_mutual_info(model, x), np.asarray(model.vae(x, latent=True).z)
    for critic in (model, model.mi):
        assert InfoMaxVAEs.variational_mutual_info(critic, x, z, z[:, order]) == pytest.approx(
            float(expected), abs=1e-6
        )
