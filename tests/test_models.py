"""The families that Julia lacks: each loss against its mathematics, and parts in combination."""

import ast
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2, Flux, HVAEs, MMDVAEs, Random, VAEs, flows, models, priors
from autoencodertoolkit.Flux import Dense
from tests.support import FEATURES, LATENT, SIZES, assert_same, batch, differs, make_ae, make_vae

pytestmark = pytest.mark.slow

KEY, seeds = jax.random.key(0), st.integers(0, 1000)


def linear_vae(seed):
    """A VAE whose log p(x) has a closed form, with that value for its data."""
    Random.seed_(seed)
    W, x = np.array(Flux.glorot_uniform(3, 2), float), Random.randn(3, 1)
    mean = Dense(np.linalg.solve(W.T @ W + np.eye(2), W.T), np.full(2, 0.5))  # beside the true one, and too wide
    encoder = AET.JointGaussianLogEncoder(Flux.Chain(), mean, Dense(np.zeros((2, 3)), np.full(2, 0.2)))
    log_p = stats.multivariate_normal(cov=W @ W.T + np.eye(3)).logpdf(x[:, 0])
    return encoder * AET.SimpleGaussianDecoder(Dense(W)), np.repeat(x, 4000, 1), log_p


@given(seeds)
def test_importance_weighted_bounds_lie_below_log_p_and_tighten(seed):
    vae, x, log_p = linear_vae(seed)
    bounds = [-models.IWAE(vae, k).loss(x, key=KEY) for k in (1, 4, 64)]
    assert bounds[0] < bounds[1] < bounds[2] < log_p + 0.01 and bounds[2] > log_p - 0.2
    assert -models.IWAE(vae, 4, m=16).loss(x, key=KEY) == pytest.approx(bounds[1], abs=0.1)
    assert -models.IWAE(vae, 64, elbo_weight=0.5).loss(x, key=KEY) == pytest.approx(
        (bounds[0] + bounds[2]) / 2, abs=0.15
    )


def test_piwae_trains_the_encoder_as_miwae_and_the_decoder_as_iwae():
    vae, x = make_vae(), batch()
    family = models.IWAE(vae, 2, m=3, partial=True), models.IWAE(vae, 2, m=3), models.IWAE(vae, 6)
    partial, many, one = (Flux.gradient(lambda model: model.loss(x, key=KEY), model)[0].vae for model in family)
    assert_same((partial.encoder, partial.decoder), (many.encoder, one.decoder), tol=1e-5)
    assert differs(many.decoder, one.decoder)


def test_free_bits_and_capacity_change_only_the_kl():
    vae, x = make_vae(), 3 * batch()
    loglikelihood, kl, _ = VAEs.elbo_terms(vae, x, key=KEY)
    floor, error = float(kl.mean()), -loglikelihood.mean()
    assert VAEs.loss(vae, x, free_bits=floor, key=KEY) == pytest.approx(error + floor + kl.mean(1).max())
    assert VAEs.loss(vae, x, capacity=50.0, beta=2.0, key=KEY) == pytest.approx(error + 2 * (50 - kl.mean(1).sum()))


def terms_of(model, x):
    history = AET.fit(model, x, Flux.Descent(0.0), epochs=1, batchsize=x.shape[1], progress=False)
    return {name: values[0] for name, values in history.metrics.items()}


def test_the_total_correlation_is_that_of_a_gaussian_aggregate_posterior():
    x, sigma = Random.randn(1, 1000), 0.5
    encoder = AET.JointGaussianLogEncoder(
        Flux.Chain(), Dense(np.ones((2, 1))), Dense(np.zeros((2, 1)), np.log([sigma] * 2))
    )
    found = terms_of(models.BetaTCVAE(encoder * AET.SimpleGaussianDecoder(Dense(2, 1)), 1000, beta=3.0), x)
    assert found["total_correlation"] == pytest.approx(-np.log(1 - 1 / (1 + sigma**2) ** 2) / 2, abs=0.06)
    assert found["information"] == pytest.approx(np.log(1 + 2 / sigma**2) / 2, abs=0.08)
    parts = found["information"] + 3 * found["total_correlation"] + found["marginal_kl"] - found["loglikelihood"]
    assert found["loss"] == pytest.approx(parts, rel=1e-5)


def test_stratified_weights_give_each_code_an_unbiased_mixture():
    weights = np.exp(models.BetaTCVAE(make_vae(), 50)._log_weights(8))
    np.testing.assert_allclose([weights.sum(0), 50 * np.diag(weights)], 1)


def test_a_factorvaes_critic_learns_the_total_correlation():
    encoder = AET.JointGaussianLogEncoder(
        Flux.Chain(), Dense(np.ones((2, 1))), Dense(np.zeros((2, 1)), np.log([0.5] * 2))
    )
    model = models.FactorVAE(encoder * AET.SimpleGaussianDecoder(Dense(2, 1)), models.critic(2, [32, 32]))
    Flux.freeze_((opt := Flux.setup(Flux.Adam(3e-3), model)).vae)
    history = AET.fit(model, Random.randn(1, 4096), opt, epochs=40, batchsize=256, progress=False)
    assert np.mean(history.metrics["total_correlation"][-10:]) == pytest.approx(-np.log(1 - 1 / 1.25**2) / 2, abs=0.07)


@given(seeds)
def test_the_waes_discrepancy_is_unbiased(seed):
    wae, (a, b) = models.WAE(make_ae()), np.random.default_rng(seed).normal(size=(2, 500, 2, 8)).astype(np.float32)
    same, shifted = (jax.jit(jax.vmap(wae.mmd))(a, b + shift) for shift in (0, 1))
    assert abs(same.mean()) < 4 * same.std() / 500**0.5 < shifted.mean() / 4


def test_the_raes_penalties_are_the_norms_of_weights_and_jacobian():
    ae, x = AET.Encoder(Dense(FEATURES, 2)) * AET.Decoder(Dense(2, FEATURES)), batch(4000)
    found, norm = terms_of(models.RAE(ae, gradient_penalty=1.0), x), float((ae.decoder.decoder.weight**2).sum())
    assert found["weight_norm"] == pytest.approx(norm) and found["gradient_norm"] == pytest.approx(norm, rel=0.06)
    assert found["error"] == pytest.approx(FEATURES * AET.AEs.mse_loss(ae, x), rel=1e-5)


def test_an_aae_brings_its_codes_to_the_prior():
    prior = priors.Normal([3.0, -3.0], 0.5)
    aae, x = models.AAE(make_ae(), models.critic(2, [32]), prior=prior, lambda_=3.0), batch(512)
    AET.fit(aae, x, Flux.Adam(3e-3, (0.5, 0.9)), epochs=150, progress=False)
    np.testing.assert_allclose(aae.ae.encoder(x).mean(1), [3, -3], atol=0.4)


def test_a_codebook_follows_its_vectors_in_training_only():
    centres = np.array([[0.0, 5, -5], [0, 5, 5]])
    x = np.tile(centres, 100) + 0.1 * Random.randn(2, 300)
    encoder = models.QuantisedEncoder(AET.Encoder(Flux.Chain()), 3, 2)
    model = models.VQVAE(encoder * AET.Decoder(Flux.Scale(2)), decay=0.5)
    history = AET.fit(model, x, Flux.Descent(0.0), epochs=20, batchsize=100, progress=False)
    np.testing.assert_allclose(encoder(centres), centres, atol=0.05)
    assert history.metrics["perplexity"][-1] == pytest.approx(3, abs=0.1)
    before = Flux.state(model)
    model.loss(x + 1)
    assert_same(Flux.state(model), before)
    assert_same(jax.grad(lambda z: encoder.quantise(z)[0].sum())(jnp.ones((2, 3))), np.ones((2, 3)))


def test_images_are_quantised_pixel_by_pixel():
    encoder, x = models.QuantisedEncoder(AET.Encoder(Flux.Conv((1, 1), (1, 4))), 5, 2), Random.randn(3, 3, 1, 2)
    model = models.VQVAE(encoder * AET.Decoder(Flux.Conv((1, 1), (4, 1))))
    AET.train_(model, x, Flux.setup(Flux.Adam(), model))
    runs, book = np.asarray(encoder.encoder(x))[1, 2, 2:, 0], np.asarray(encoder.codebook)
    nearest = np.linalg.norm(book.T - runs, axis=1).argmin()
    assert encoder.indices(x)[1, 2, 1, 0] == nearest
    np.testing.assert_array_equal(encoder(x)[1, 2, 2:, 0], book[:, nearest])


def spherical(d, n_input=FEATURES):
    return models.SphericalEncoder(Flux.Chain(), Dense(n_input, d), Dense(n_input, 1))


@pytest.mark.parametrize("d", [2, 3, 20])
@given(st.floats(0, 4))
def test_the_spherical_posterior_is_scipys_von_mises_fisher(d, exponent):
    encoder, mu, kappa, n = spherical(d), np.full(d, d**-0.5), 10**exponent, 4000
    reference = stats.vonmises_fisher(mu, kappa)
    z, log_q, entropy, slope = draw_on_sphere(encoder, np.tile(mu[:, None], n), np.full((1, n), kappa), key=KEY)
    np.testing.assert_allclose(
        log_q, reference.logpdf(z.T / np.linalg.norm(z.astype(float), axis=0)[:, None]), atol=5e-3
    )
    assert entropy[0] == pytest.approx(reference.entropy(), abs=1e-3)
    gaps = np.square(z.T - mu).sum(1), np.square(reference.rvs(n, random_state=0) - mu).sum(1)
    assert stats.ks_2samp(*gaps).pvalue > 1e-4
    # In an exponential family the mean's derivative is the variance.
    assert slope.mean() == pytest.approx(np.var(gaps[1] / 2), rel=0.25)


@AET.compiled
def draw_on_sphere(encoder, mu, kappa, *, key=None):
    def cosine(kappa):
        z = encoder.sample(AET.record(mu=mu, kappa=kappa))
        return -jnp.square(z - mu).sum() / 2, z

    (slope, z), output = jax.grad(AET.training.repeated(cosine), has_aux=True)(kappa), AET.record(mu=mu, kappa=kappa)
    return z, encoder.logposterior(z, output), encoder.entropy(output), slope


def gaussian(extra=0):
    return AET.JointGaussianLogEncoder(FEATURES + extra, *SIZES[1:])


def conditional(encoder, **options):
    return models.CVAE(encoder, AET.SimpleGaussianDecoder(FEATURES, LATENT + 3, *SIZES[2:]), n_classes=3, **options)


def with_vamp(encoder):
    return conditional(encoder, prior=priors.Vamp(encoder, Random.randn(FEATURES + 3, 4)))


def flow_encoder():
    return models.FlowEncoder(gaussian(3), [flows.Planar(2, 4), flows.Autoregressive(2, [4], 4)])


def conditional_ae(quantised=False):
    encoder = AET.Encoder(FEATURES + 3, *SIZES[1:])
    encoder = models.QuantisedEncoder(encoder, 4, 1) if quantised else encoder
    return models.CAE(encoder, AET.Decoder(FEATURES, LATENT + 3, *SIZES[2:]), n_classes=3)


COMBINATIONS = {
    "IWAE, VampPrior": lambda: models.IWAE(with_vamp(gaussian(3)), 3),
    "PIWAE, flow posterior, VampPrior": lambda: models.IWAE(with_vamp(flow_encoder()), 2, m=2, partial=True),
    "FactorVAE, flow prior": lambda: models.FactorVAE(
        conditional(gaussian(3), prior=priors.Flow(2)), models.critic(2, [4])
    ),
    "TC, mixture": lambda: models.BetaTCVAE(conditional(gaussian(3), prior=priors.Mixture(np.eye(2))), 8),
    "MMD, sphere": lambda: MMDVAEs.MMDVAE(conditional(spherical(2, FEATURES + 3), prior=models.Sphere())),
    "HVAE, flow posterior": lambda: HVAEs.HVAE(conditional(flow_encoder())),
    "WAE, mixture": lambda: models.WAE(conditional_ae(), prior=priors.Mixture(np.eye(2))),
    "VQ-VAE": lambda: models.VQVAE(conditional_ae(quantised=True)),
}


@pytest.mark.parametrize("name", COMBINATIONS)
def test_conditional_combinations_that_have_no_class_train_save_and_sample(name, tmp_path):
    model, x, labels = COMBINATIONS[name](), batch(), np.arange(8) % 3
    opt = Flux.setup(Flux.Adam(0.02), model)
    losses = [np.ravel(AET.train_(model, x, opt, condition=labels, loss_return=True))[0] for _ in range(100)]
    assert np.mean(losses[-20:]) < np.mean(losses[:5])
    JLD2.jldsave(tmp_path / "model.jld2", model=model)
    loaded = JLD2.load(tmp_path / "model.jld2", "model")
    assert_same(loaded, model)
    opt.match(loaded)  # what was shared still is
    prior = priors.Normal() if name == "VQ-VAE" else None
    assert np.isfinite(AET.sample(loaded, 3, prior=prior, condition=1, mean=True)).all()


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: models.BetaTCVAE(conditional(flow_encoder()), 8), "must be Gaussian, got FlowEncoder"),
        (lambda: conditional(spherical(2)), "prior and posterior on one space"),
        (lambda: conditional(gaussian(), prior=models.Sphere()), "prior and posterior on one space"),
        (lambda: HVAEs.HVAE(spherical(2) * make_vae().decoder), "would leave the sphere"),
        (lambda: models.FlowEncoder(spherical(2), []), "anywhere in space"),
        (lambda: models.IWAE(make_ae()), "vae must be of type VAE"),
        (lambda: models.VQVAE(make_ae()), "must be a QuantisedEncoder"),
    ],
)
def test_an_impossible_combination_is_refused_with_its_reason(make, reason):
    with pytest.raises(TypeError, match=reason):
        make()


def test_the_families_import_nothing_private():
    for path in Path(models.__file__).parent.glob("*.py"):
        imports = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
        names = [name for node in imports for name in (*(node.module or "").split("."), *(a.name for a in node.names))]
        assert names and not [name for name in names if name.startswith("_")], path.name
