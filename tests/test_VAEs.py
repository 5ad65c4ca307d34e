"""The losses of the VAE, the MMD-VAE and the InfoMax VAE against NumPy, with fixed noise, in float64."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import norm

from autoencodertoolkit import Flux, InfoMaxVAEs, MMDVAEs, Random, VAEs
from tests.strategies import (
    SMOOTH,
    close,
    float64,
    jittered,
    numpy_forward,
    seeds,
    slopes,
    values,
    variational_autoencoders,
    weights,
)

pytestmark = pytest.mark.slow


def numpy_terms(vae, x, y, rng):
    """A draw of noise, the latent points that it gives, and the mean log-likelihood and KL divergence."""
    hidden = numpy_forward(vae.encoder.encoder, x)
    mu, sigma = numpy_forward(vae.encoder.mu, hidden), np.exp(numpy_forward(vae.encoder.logsigma, hidden))
    noise = rng.standard_normal(mu.shape)
    z = mu + sigma * noise
    loglikelihood = norm.logpdf(y, numpy_forward(vae.decoder.decoder, z)).sum(0).mean()
    return noise, z, loglikelihood, ((sigma**2 + mu**2 - 1) / 2 - np.log(sigma)).sum(0).mean()


def numpy_mmd(a, b, rho=1.0):
    aa, bb, ab = (np.exp(-(cdist(p.T, q.T) ** 2) / (rho**2 * len(a))).mean() for p, q in ((a, a), (b, b), (a, b)))
    return aa + bb - 2 * ab


@float64()
@given(variational_autoencoders(), weights, seeds)
def test_the_loss_is_affine_in_beta(problem, beta, seed):
    vae, x, y = problem
    noise, _, loglikelihood, kl = numpy_terms(vae, x, y, np.random.default_rng(seed))
    for value in (0.0, 1.0, beta):
        with Random.replay([noise]):
            close(VAEs.loss(vae, x, y, beta=value), -loglikelihood + value * kl)


@float64()
@given(variational_autoencoders(SMOOTH), seeds)
def test_the_gradient_passes_through_the_draw(problem, seed):
    """The activations are smooth. The tolerance is the rounding error of a difference over 1e-6."""
    vae, x, y = problem
    noise = numpy_terms(vae, x, y, np.random.default_rng(seed))[0]
    with Random.replay([noise] * 3):
        close(*slopes(lambda vae: VAEs.loss(vae, x, y), vae, seed), tol=1e-7)


@float64()
@given(values(3, 2), values(3, 2), values(3, 2))
def test_reparameterize_takes_a_spread_or_its_logarithm(mu, logsigma, noise):
    with Random.replay([noise, noise]):
        close(VAEs.reparameterize(mu, logsigma), mu + np.exp(logsigma) * noise)
        close(VAEs.reparameterize(mu, np.exp(logsigma), log=False), mu + np.exp(logsigma) * noise)


@pytest.mark.parametrize("n_features", [3, 70])
@float64()
@given(st.floats(0.3, 3), seeds)
def test_the_mmd_is_a_squared_distance(n_features, rho, seed):
    a, b = np.split(np.random.default_rng(seed).standard_normal((n_features, 10)), [4], axis=1)

    def mmd(a, b):
        return MMDVAEs.mmd_div(a, b, kernel_kwargs={"ρ": rho})

    close(mmd(a, b), numpy_mmd(a, b, rho))
    close(mmd(b, a), mmd(a, b))
    close(mmd(a, a[:, ::-1]), 0.0)


@float64()
@given(values(3, 4), values(3, 6))
def test_the_kernels_gradient_matches_finite_differences(a, b):
    def total(a, b):
        return (MMDVAEs.gaussian_kernel(a, b) * np.arange(24.0).reshape(4, 6)).sum()

    da, db, h = np.cos(b[:, :4]), np.sin(b + 1), 1e-6
    ga, gb = jax.jit(jax.grad(total, (0, 1)))(a, b)
    difference = (total(a + h * da, b + h * db) - total(a - h * da, b - h * db)) / (2 * h)
    close(np.vdot(ga, da) + np.vdot(gb, db), difference, tol=1e-7)


@float64()
@given(variational_autoencoders(), weights, weights, seeds)
def test_the_mmd_loss_weighs_its_three_terms(problem, alpha, lambda_, seed):
    (vae, x, y), rng = problem, np.random.default_rng(seed)
    noise, z, loglikelihood, kl = numpy_terms(vae, x, y, rng)
    prior = rng.standard_normal((len(z), 7))
    with Random.replay([noise, prior]):
        loss = MMDVAEs.loss(MMDVAEs.MMDVAE(vae), x, y, α=alpha, λ=lambda_, n_latent_samples=7)
    close(loss, -loglikelihood + (1 - alpha) * kl + (lambda_ + alpha - 1) * numpy_mmd(z, prior))


@float64()
@given(variational_autoencoders(), weights, weights, seeds)
def test_the_infomax_loss_rewards_the_critics_bound(problem, alpha, beta, seed):
    (vae, x, y), rng = problem, np.random.default_rng(seed)
    noise, z, loglikelihood, kl = numpy_terms(vae, x, y, rng)
    mi = jittered(InfoMaxVAEs.MutualInfoChain(len(x), len(z), [3], [Flux.tanh], Flux.identity), seed)

    def critic(z):
        return numpy_forward(mi.mlp, np.vstack([numpy_forward(mi.data, x), numpy_forward(mi.latent, z)]))

    order = rng.permutation(x.shape[1])
    information = critic(z).mean() - np.exp(critic(z[:, order]) - 1).mean()
    with Random.replay([noise, order]):
        loss = InfoMaxVAEs.infomaxloss(vae, mi, x, y, α=alpha, β=beta)
    close(loss, -loglikelihood + beta * kl - alpha * information)
