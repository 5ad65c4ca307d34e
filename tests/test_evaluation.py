"""Evaluation, against the closed forms of a linear Gaussian model: z ~ N(0, I) and x ~ N(Wz, I)."""

import jax
import numpy as np
import pytest
from scipy.stats import multivariate_normal

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, HVAEs, Random, evaluation
from tests.strategies import close
from tests.support import batch, make_ae, make_vae

W = np.float32([[1, 1, 0], [1, -1, 0], [2, 0, 0], [0, 0, 0]])
"""Its columns are orthogonal, so that the posterior is diagonal. The last latent dimension is unused."""
VARIANCE = 1 / (1 + (W**2).sum(0))


def linear_model(widening=1.0):
    """Its encoder gives the true posterior, with σ multiplied by `widening`."""
    logsigma = Flux.Dense(0 * W.T, np.log(widening * np.sqrt(VARIANCE)))
    encoder = AET.JointGaussianLogEncoder(Flux.identity, Flux.Dense(VARIANCE[:, None] * W.T), logsigma)
    return encoder * AET.SimpleGaussianDecoder(Flux.Dense(W))


def draws(n):
    x = W @ Random.randn(3, n) + Random.randn(4, n)
    return x, multivariate_normal.logpdf(x.T, cov=W @ W.T + np.eye(4))


@pytest.mark.slow
@pytest.mark.parametrize("n_samples", [1, 70])
def test_with_the_true_posterior_every_weight_is_the_marginal_likelihood(n_samples):
    x, exact = draws(6)
    close(evaluation.log_marginal_likelihood(linear_model(), x, n_samples=n_samples, batchsize=4), exact, 1e-5)


@pytest.mark.slow
def test_with_a_wide_posterior_the_estimate_converges():
    """A weight's relative variance is (w² / √(2w² - 1))³ - 1. The error is within five standard errors."""
    (x, exact), w, n = draws(4), 2.0, 64 * 200
    estimate = evaluation.log_marginal_likelihood(HVAEs.HVAE(linear_model(w)), x, n_samples=n)
    assert np.abs(estimate - exact).max() < 5 * np.sqrt(((w**2 / np.sqrt(2 * w**2 - 1)) ** 3 - 1) / n)


def test_one_sample_and_a_key():
    model, x, key = linear_model(2.0), draws(2)[0][:, 0], jax.random.key(1)
    first, second = (evaluation.log_marginal_likelihood(model, x, n_samples=3, key=key) for _ in range(2))
    assert first.shape == ()
    assert first == second


def test_the_bound_of_the_true_posterior_is_tight():
    """One draw's log-likelihood has a variance below the number of features."""
    x, exact = draws(5000)
    bound, mu = evaluation.elbo(linear_model(), x), VARIANCE[:, None] * W.T @ x
    assert bound.kl == pytest.approx(((mu**2).mean(1) + VARIANCE - 1 - np.log(VARIANCE)).sum() / 2, rel=1e-5)
    assert bound.elbo == pytest.approx(exact.mean(), abs=5 * np.sqrt(4 / 5000))
    assert bound.elbo == bound.loglikelihood - bound.kl


def test_an_unused_dimension_is_inactive():
    assert list(evaluation.active_units(linear_model(), draws(100)[0])) == [True, True, False]


@pytest.mark.slow
@pytest.mark.parametrize("make", [make_ae, make_vae])
def test_a_memory_mapped_file_is_encoded_in_batches(make, tmp_path):
    model, x = make(), batch()
    np.save(tmp_path / "x.npy", x)
    encoded = evaluation.encode(model, np.load(tmp_path / "x.npy", mmap_mode="r"), batchsize=3)
    close(encoded, model.encoder(x), 1e-6)


@pytest.mark.parametrize("distance", [1e3, 1e8, 1e30])
def test_a_far_outlier_gets_the_lowest_score(distance):
    model = AET.JointGaussianLogEncoder(6, 2, [5], [Flux.leakyrelu], Flux.identity) * make_vae().decoder
    x = batch()
    x[:, 2], x[:, 3] = distance, -distance
    scores = evaluation.log_marginal_likelihood(model, x, n_samples=8)
    assert (scores < -1e4).tolist() == [False, False, True, True, False, False, False, False]
    assert evaluation.elbo(model, x).elbo < -1e4


@pytest.mark.parametrize("name", ["encode", "elbo", "log_marginal_likelihood", "active_units"])
def test_a_gap_in_the_data_is_named(name):
    x = batch()
    x[1, 5] = np.nan
    with pytest.raises(ValueError, match="x must be finite, got NaN or Inf in sample 5"):
        getattr(evaluation, name)(make_vae(), x)


@pytest.mark.slow
def test_bernoulli_targets_outside_their_range_are_refused():
    model = make_vae().encoder * AET.BernoulliDecoder(6, 2, [5], [Flux.tanh], Flux.sigmoid)
    for call in (
        lambda x: evaluation.elbo(model, x),
        lambda x: evaluation.log_marginal_likelihood(model, x, n_samples=2),
        lambda x: AET.fit(model, x, Flux.Adam(), epochs=1),
        lambda x: HVAEs.loss(HVAEs.HVAE(model), x),
    ):
        for value in (255, -0.1):
            with pytest.raises(ValueError, match=r"must lie in \[0, 1\]"):
                call(np.full((6, 8), value))
