"""`AET.distribution` and `AET.sample`."""

import distreqx
import jax
import numpy as np
import pytest
from scipy.stats import bernoulli, norm

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random
from tests.strategies import close
from tests.support import FEATURES, LATENT, SIZES, batch, make_rhvae
from tests.test_families import decoder_of

pytestmark = pytest.mark.slow

FLOAT32 = 1e-5


@pytest.mark.parametrize("kind", [AET.JointGaussianLogEncoder, AET.JointGaussianEncoder])
def test_the_posterior_agrees_with_the_encoders_densities(kind):
    encoder, z = kind(*SIZES[:4], Flux.softplus), Random.randn(LATENT, 8)
    output = encoder(batch())
    q = AET.distribution(encoder, output)
    prior = AET.distribution(AET.JointGaussianLogEncoder(*SIZES), {"µ": 0 * z, "logσ": 0 * z})
    assert isinstance(q, distreqx.distributions.AbstractDistribution)
    assert q.event_shape == (LATENT,)
    close(q.log_prob(z), AET.encoder_logposterior(z, encoder, output), FLOAT32)
    close(q.kl_divergence(prior), AET.encoder_kl(encoder, output), FLOAT32)
    close(q.mean(), output.mu)
    close(q.entropy(), norm.entropy(scale=q.stddev()).sum(0), FLOAT32)
    close(q.cdf(z), norm.cdf(z, q.mean(), q.stddev()), FLOAT32)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("SimpleGaussian", (FEATURES,)),
        ("JointGaussianLog", (3, 2, 1, 4)),
        ("SplitGaussian", (FEATURES, 1)),
        ("Bernoulli", (3, 2, 1, 4)),
        ("Categorical", (3, 2, 4)),
        ("Categorical", (FEATURES,)),
    ],
)
def test_a_draw_has_the_datas_shape_and_the_decoders_likelihood(kind, shape):
    decoder, z = decoder_of(kind, shape, LATENT), Random.randn(LATENT, *shape[1:][-1:])
    output = decoder(z)
    x, log_prob = jax.jit(lambda p, key: p.sample_and_log_prob(key))(
        AET.distribution(decoder, output), jax.random.key(0)
    )
    assert (x.shape, x.dtype) == (shape, np.float32)
    close(log_prob, AET.decoder_loglikelihood(x, z, decoder, output), FLOAT32)


def test_saturated_probabilities_and_integer_targets():
    decoder, p, x = decoder_of("Bernoulli", (2,), 1), np.float32([[1, 0.25], [0, 0.5]]), np.array([[0, 1], [0, 1]])
    distribution = AET.distribution(decoder, {"p": p})
    close(distribution.log_prob(x), [np.log(np.finfo(np.float32).eps), np.log(0.125)], FLOAT32)
    close(distribution.variance(), bernoulli.var(p), FLOAT32)
    gradient = jax.jit(jax.grad(lambda p: AET.distribution(decoder, {"p": p}).log_prob(x).sum()))(p)
    assert np.isfinite(gradient).all()


def test_a_fixed_spread_and_a_single_image():
    decoder, mu = decoder_of("SimpleGaussian", (2,), 1), Random.randn(3, 2)
    p = AET.distribution(decoder, {"mu": mu}, σ=0.5, batched=False)
    close(p.log_prob(np.zeros((3, 2))), norm.logpdf(0, mu, 0.5).sum(), FLOAT32)


@pytest.mark.parametrize("mean", [False, True])
def test_a_linear_model_generates_its_marginal(mean):
    """Second moments are within five standard errors."""
    W, n = np.float32([[1, 0], [1, 1], [0, -2]]), 20_000
    vae = AET.JointGaussianLogEncoder(3, *SIZES[1:]) * AET.SimpleGaussianDecoder(Flux.Chain(Flux.Dense(W)))
    x, expected = np.asarray(AET.sample(vae, n, mean=mean)), W @ W.T + (0 if mean else np.eye(3))
    assert np.abs(x @ x.T / n - expected).max() < 5 * expected.max() * np.sqrt(2 / n)


@pytest.mark.parametrize(("kind", "activation"), [("Bernoulli", Flux.sigmoid), ("Categorical", Flux.softmax)])
def test_discrete_draws_have_the_decoders_frequencies(kind, activation):
    logits, n = np.float32([-1, 0, 2]), 10_000
    decoder = getattr(AET, f"{kind}Decoder")(Flux.Chain(Flux.Dense(np.zeros((3, 2)), logits), activation))
    x = np.asarray(AET.sample(AET.JointGaussianLogEncoder(3, *SIZES[1:]) * decoder, n))
    assert set(x.flat) == {0, 1}
    assert np.abs(x.mean(1) - activation(logits)).max() < 5 * 0.5 / np.sqrt(n)


def test_samples_are_fresh_unless_a_key_is_given():
    model, key = make_rhvae(), jax.random.key(0)
    assert not np.array_equal(AET.sample(model, 3), AET.sample(model, 3))
    np.testing.assert_array_equal(AET.sample(model, 3, key=key), AET.sample(model, 3, key=key))


@pytest.mark.parametrize("kind", ["SimpleGaussian", "JointGaussianLog", "JointGaussian", "Bernoulli", "Categorical"])
def test_the_likelihood_of_an_output_reads_from_z_only_whether_there_is_a_batch(kind):
    decoder = getattr(AET, f"{kind}Decoder")(*SIZES[:4], Flux.softmax if kind == "Categorical" else Flux.sigmoid)
    x, z = Random.rand(SIZES[0], 8), Random.randn(LATENT, 8)
    expected = AET.decoder_loglikelihood(x, z, decoder)
    for other in (np.zeros((1, 1)), np.full((5, 3), np.nan), x):
        np.testing.assert_allclose(AET.decoder_loglikelihood(x, other, decoder, decoder(z)), expected, rtol=1e-5)
    assert AET.decoder_loglikelihood(x, np.zeros(1), decoder, decoder(z)) == pytest.approx(expected.sum(), rel=1e-5)
