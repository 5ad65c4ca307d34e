"""The likelihoods of counts and of mixed columns, and the posterior of a row with missing cells."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random, tabular
from autoencodertoolkit.sklearn.linear import factor_analysis
from autoencodertoolkit.sklearn.parts import TableParts
from tests.strategies import seeds

pytestmark = pytest.mark.slow

KINDS = ["continuous", 3, "poisson", "binary", "negative_binomial", "constant", "continuous"]


def mixed(rng):
    decoder = AET.MixedDecoder(Flux.Dense(rng.normal(size=(9, 2))), KINDS)
    decoder.logspread = rng.normal(size=9)
    return decoder


def cells(rng, n=8):
    counts, one_hot = rng.poisson(3, (2, n)), np.eye(3)[rng.integers(3, size=n)].T
    rows = rng.normal(size=n), one_hot, counts[0], rng.integers(2, size=n), counts[1], np.zeros(n), rng.normal(size=n)
    return np.vstack(rows)


@given(seeds, st.floats(0, 4))
def test_count_likelihoods_are_scipys(seed, size):
    rng = np.random.default_rng(seed)
    network = Flux.Dense(rng.normal(size=(3, 2)) / 2, np.full(3, size), jnp.exp)
    z, x, theta = rng.normal(size=(2, 8)), rng.poisson(np.exp(size), (3, 8)), np.exp(rng.normal(size=(3, 1)))
    rate = network(z).astype(float)
    for decoder, expected in (
        (AET.PoissonDecoder(network), stats.poisson(rate)),
        (AET.NegativeBinomialDecoder(network, np.log(theta[:, 0])), stats.nbinom(theta, theta / (theta + rate))),
    ):
        np.testing.assert_allclose(AET.decoder_loglikelihood(x, z, decoder), expected.logpmf(x).sum(0), rtol=1e-4)


@given(seeds)
def test_a_mixed_likelihood_adds_up_the_known_cells(seed):
    rng = np.random.default_rng(seed)
    decoder, z, x = mixed(rng), rng.normal(size=(2, 8)), cells(rng)
    a, spread = decoder.decoder(z).astype(float), np.exp(np.array(decoder.logspread, float))
    terms = np.array([
        stats.norm.logpdf(x[0], a[0], spread[0] + 0.01),
        (x[1:4] * special.log_softmax(a[1:4], 0)).sum(0),
        stats.poisson.logpmf(x[4], np.exp(a[4])),
        stats.bernoulli.logpmf(x[5], special.expit(a[5])),
        stats.nbinom.logpmf(x[6], spread[6], spread[6] / (spread[6] + np.exp(a[6]))),
        np.zeros(8),
        stats.norm.logpdf(x[8], a[8], spread[8] + 0.01),
    ])  # fmt: skip
    gone = rng.random(terms.shape) < 0.3
    x[np.repeat(gone, [1, 3, 1, 1, 1, 1, 1], 0)] = np.nan
    np.testing.assert_allclose(AET.decoder_loglikelihood(x, z, decoder), (terms * ~gone).sum(0), rtol=1e-4, atol=1e-5)


def test_a_column_that_is_always_missing_gets_no_gradient():
    decoder, x = mixed(rng := np.random.default_rng(0)), cells(rng)
    x[[0, 6]] = np.nan
    (gradient,) = Flux.gradient(lambda d: AET.decoder_loglikelihood(x, np.ones((2, 8)), d).sum(), decoder)
    assert (np.asarray(gradient.decoder.weight)[:, 0] != 0).tolist() == [0, 1, 1, 1, 1, 1, 0, 0, 1]


def test_draws_have_the_moments_of_their_distributions():
    decoder, n = mixed(np.random.default_rng(1)), 20_000
    output = decoder(np.full((2, n), 0.5))
    drawn = np.asarray(AET.compiled(lambda decoder, output: decoder.sample(output))(decoder, output))
    mean, spread = output.mean[:, 0], np.exp(np.asarray(decoder.logspread))
    variance = mean * (1 - mean)
    variance[[0, 8, 4, 6]] = *(spread[[0, 8]] + 0.01) ** 2, mean[4], mean[6] + mean[6] ** 2 / spread[6]
    assert (np.abs(drawn.mean(1) - mean) <= 5 * np.sqrt(variance / n)).all()
    np.testing.assert_allclose(drawn.var(1), variance, rtol=0.1)
    assert (drawn[1:4].sum(0) == 1).all() and (drawn[1:8] % 1 == 0).all() and (drawn[1:8] >= 0).all()


def test_the_error_of_an_ae_leaves_missing_cells_out():
    decoder, x = tabular.MeanDecoder(mixed(rng := np.random.default_rng(0))), cells(rng)
    x[0, :4], mean = np.nan, decoder(rng.normal(size=(2, 8)))
    expected = np.nan_to_num(x - mean)
    expected[[4, 6]] = np.log1p(x[[4, 6]]) - np.log1p(mean[[4, 6]])
    np.testing.assert_allclose(AET.compiled(type(decoder).error)(decoder, x, mean), expected**2, rtol=1e-4, atol=1e-6)


@given(seeds)
def test_a_new_model_has_the_exact_posterior_of_its_factor_analysis(seed):
    rng = np.random.default_rng(seed)
    condition = rng.normal(size=(1, 200))
    x = rng.normal(size=(7, 4)) @ rng.normal(size=(4, 200)) / 2 + rng.normal(size=(7, 200)) / 5 + condition / 2
    x[rng.random(x.shape) < 0.3] = np.nan
    parts = TableParts(x, condition, 4, [3], False, x.shape[1], ["continuous"] * 7, True)
    vae, (loadings, offsets, sigma) = parts.vae(parts.posterior()), parts.factors
    x, condition, evidence = x[:, :8], condition[:, :8], []
    for row, mean in zip(x.T, (offsets @ [condition[0], np.ones(8)]).T, strict=True):
        known = np.ix_(*[~np.isnan(row)] * 2)
        covariance = (loadings @ loadings.T + np.diag(sigma**2))[known]
        evidence.append(stats.multivariate_normal(mean[known[1][0]], covariance).logpdf(row[known[1][0]]))
    # Under the exact posterior, one draw gives the evidence.
    estimate = AET.evaluation.log_marginal_likelihood(vae, x, condition=condition, n_samples=1)
    np.testing.assert_allclose(estimate, evidence, atol=5e-3)


@given(seeds)
def test_the_posterior_has_the_density_and_divergence_of_its_gaussian(seed):
    rng = np.random.default_rng(seed)
    mu, logsigma, z = rng.normal(size=(3, 3, 1))
    widening = np.triu(rng.normal(size=(3, 3)), 1) + np.diag(rng.uniform(1, 2, 3))
    output, root = AET.results.Widened(mu, logsigma, widening[..., None]), np.exp(logsigma) * widening
    encoder, exact = tabular.TableEncoder(None, None, None, None), stats.multivariate_normal(mu[:, 0], root @ root.T)
    np.testing.assert_allclose(AET.encoder_logposterior(z, encoder, output), exact.logpdf(z[:, 0]), rtol=1e-4)
    cross_entropy = (np.trace(exact.cov) + (mu**2).sum() + 3 * np.log(2 * np.pi)) / 2
    np.testing.assert_allclose(AET.encoder_kl(encoder, output), cross_entropy - exact.entropy(), rtol=1e-4)


@pytest.mark.parametrize("share", [0, 0.3])
def test_factor_analysis_finds_the_covariance(share):
    rng = np.random.default_rng(0)
    loadings, sigma = rng.normal(size=(8, 2)) / 2, rng.uniform(0.2, 0.6, 8)
    x = loadings @ rng.normal(size=(2, 4000)) + sigma[:, None] * rng.normal(size=(8, 4000))
    found = factor_analysis(np.where(rng.random(x.shape) < share, np.nan, x), x[:0], 2, np.full(8, 0.02))
    np.testing.assert_allclose(found.loadings @ found.loadings.T, loadings @ loadings.T, atol=0.1)
    np.testing.assert_allclose(found.sigma, sigma, atol=0.05)


def test_evaluation_refuses_nan_that_the_encoder_cannot_take():
    x, encoder = cells(np.random.default_rng(0)), AET.JointGaussianLogEncoder(9, 2, [3], [Flux.tanh], Flux.identity)
    x[0, 5] = np.nan
    with pytest.raises(ValueError, match="NaN or Inf in sample 5"):
        AET.evaluation.elbo(encoder * mixed(np.random.default_rng(0)), x)


def test_a_count_decoder_trains_and_is_saved(tmp_path):
    sizes, x = (3, 2, [4], [Flux.tanh]), np.random.default_rng(0).negative_binomial(2, 0.1, (3, 64))
    vae = AET.JointGaussianLogEncoder(*sizes, Flux.tanh) * AET.NegativeBinomialDecoder(*sizes, jnp.exp)
    AET.fit(vae, x, Flux.Adam(0.02), epochs=400, progress=False)
    AET.JLD2.jldsave(tmp_path / "vae.jld2", vae=vae)
    decoder = AET.JLD2.load(tmp_path / "vae.jld2", "vae").decoder
    np.testing.assert_allclose(decoder(Random.randn(2, 64)).rate.mean(1), x.mean(1), rtol=0.2)
    assert jax.tree.all(jax.tree.map(np.array_equal, decoder, vae.decoder))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: AET.MixedDecoder(Flux.Dense(2, 1), ["normal"]), "got 'normal'"),
        (lambda: AET.MixedDecoder(Flux.Dense(2, 1), [3])(np.ones(2)), "the 3 features of likelihoods, got 1"),
        (lambda: AET.decoder_loglikelihood([-1], [0], AET.PoissonDecoder(jnp.exp)), "must hold counts"),
        (lambda: AET.decoder_loglikelihood([1], [-1], AET.PoissonDecoder(Flux.identity)), "rate must not be negative"),
        (lambda: AET.decoder_loglikelihood([2], [0], AET.MixedDecoder(Flux.identity, ["binary"])), "must lie in"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
