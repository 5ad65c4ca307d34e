"""Priors: their densities and draws, and that everything uses the model's own."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2, Flux, HVAEs, MMDVAEs, Random, RHVAEs, VAEs
from autoencodertoolkit.priors import Mixture, Normal
from tests.support import LATENT, SIZES, assert_same, batch, differs, make_vae, unchanged

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
SHIFT, SCALE = np.array([3.0, -2.0]), np.array([0.5, 2.0])


def mixture(seed):
    rng = np.random.default_rng(seed)
    factors = np.tril(rng.normal(size=(3, 2, 2)), -1) + np.eye(2) * rng.uniform(0.5, 2, (3, 2, 1))
    mu, weights = 3 * rng.normal(size=(3, 2)), rng.dirichlet(np.full(3, 4))
    return Mixture(mu.T, np.moveaxis(factors, 0, -1), weights), mu, factors @ factors.mT, weights


@given(st.integers(0, 100))
def test_a_mixture_has_scipys_density_and_the_right_moments(seed):
    prior, mu, covariances, weights = mixture(seed)
    z = prior.sample(40_000, key=KEY)
    parts = [stats.multivariate_normal(m, c).logpdf(z[:, :50].T) for m, c in zip(mu, covariances, strict=True)]
    np.testing.assert_allclose(prior.log_prob(z[:, :50]), special.logsumexp(parts, 0, weights[:, None]), atol=1e-4)
    second = np.einsum("k,kij->ij", weights, covariances + mu[:, :, None] * mu[:, None])
    np.testing.assert_allclose(z @ z.T / 40_000, second, atol=0.03 * np.abs(second).max())


def rescaled_pair():
    """Two VAEs that are the same model, one of them with z' = SHIFT + SCALE·z."""
    vae = make_vae()
    copy = jax.tree.map(lambda array: array + 0, vae)
    encoder, first = copy.encoder, copy.decoder.decoder[0]
    encoder.mu.weight, encoder.mu.bias = SCALE[:, None] * encoder.mu.weight, SCALE * encoder.mu.bias + SHIFT
    encoder.logsigma.bias += np.log(SCALE)
    first.weight /= SCALE
    first.bias -= first.weight @ SHIFT
    return vae, AET.VAE(encoder, copy.decoder, prior=Normal(SHIFT, SCALE))


@pytest.mark.parametrize(
    "measure",
    [
        lambda vae, x: VAEs.loss(vae, x, key=KEY),
        lambda vae, x: AET.evaluation.elbo(vae, x, key=KEY),
        lambda vae, x: AET.evaluation.log_marginal_likelihood(vae, x, n_samples=8, key=KEY),
        lambda vae, x: AET.models.IWAE(vae, 3).loss(x, key=KEY),
        lambda vae, x: AET.sample(vae, 4, key=KEY),
        lambda vae, x: HVAEs.loss(HVAEs.HVAE(vae), x, epsilon=0.1 * (SCALE if vae.prior else np.ones(2)), K=0, key=KEY),
    ],
)
def test_a_change_of_latent_units_changes_nothing(measure):
    (standard, shifted), x = rescaled_pair(), batch()
    np.testing.assert_allclose(measure(shifted, x), measure(standard, x), rtol=1e-4, atol=1e-4)


def test_the_flows_feel_the_force_of_the_prior():
    vae, x, z = rescaled_pair()[1], batch(), Random.randn(LATENT, 8)
    extra = ((z.T - SHIFT) / SCALE**2).T - z
    plain = vae.encoder * vae.decoder
    slopes = [HVAEs.grad_potential_energy(x, z, HVAEs.HVAE(model)) for model in (vae, plain)]
    np.testing.assert_allclose(slopes[0] - slopes[1], extra, rtol=1e-4, atol=1e-4)
    parts = RHVAEs.MetricChain(*SIZES), x, 1.0, 0.1
    slopes = [RHVAEs.grad_hamiltonian(x, z, z, RHVAEs.RHVAE(model, *parts), "z") for model in (vae, plain)]
    np.testing.assert_allclose(slopes[0] - slopes[1], extra, rtol=1e-4, atol=1e-4)


def test_the_mmd_compares_with_draws_of_the_prior():
    vae, x = rescaled_pair()[1], batch(64)
    ratios = [MMDVAEs.logP_mmd_ratio(MMDVAEs.MMDVAE(model), x) for model in (vae, vae.encoder * vae.decoder)]
    assert ratios[0] > 3 * ratios[1]


def test_the_estimated_kl_agrees_with_the_closed_form():
    vae, x = rescaled_pair()[1], np.repeat(batch(1), 20_000, 1)
    single = AET.VAE(vae.encoder, vae.decoder, prior=Mixture(SHIFT[:, None], SCALE[:, None]))
    closed, estimated = (VAEs.elbo_terms(model, x).kl.sum(0) for model in (vae, single))
    assert np.ptp(closed) < 1e-5 < np.ptp(estimated)
    assert abs(estimated.mean() - closed[0]) < 4 * estimated.std() / 20_000**0.5


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize("make", [lambda t: Normal(SHIFT, 2, trainable=t), lambda t: Mixture(np.eye(2), trainable=t)])
def test_only_a_trainable_prior_is_trained_and_either_is_saved(make, trainable, tmp_path):
    plain, prior = make_vae(), make(trainable)
    vae, before = AET.VAE(plain.encoder, plain.decoder, prior=prior), Flux.state(prior)
    AET.train_(vae, batch(), Flux.setup(Flux.AdamW(0.1, (0.9, 0.99), 0.1), vae))
    assert differs(prior, before) == trainable
    JLD2.jldsave(tmp_path / "vae.jld2", model=vae)
    assert_same(JLD2.load(tmp_path / "vae.jld2", "model"), vae)
    assert (Flux.state(plain).keys(), Flux.state(vae).keys()[-1]) == (("encoder", "decoder"), "prior")


def test_a_prior_of_another_size_is_refused():
    plain = make_vae()
    vae = AET.VAE(plain.encoder, plain.decoder, prior=Normal(np.zeros(3)))
    with unchanged(vae), pytest.raises(ValueError, match=r"\(3, points\)"):
        AET.train_(vae, batch(), Flux.setup(Flux.Adam(), vae))
    with pytest.raises(ValueError, match="2 latent dimensions, got 3"):
        AET.sample(vae, 2)
    with pytest.raises(ValueError, match="sigma must be positive"):
        Normal(0, [1, 0])
