"""Flows and the priors that are fitted or learnt: determinants, inverses and total probability."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from distreqx import bijectors
from hypothesis import given
from hypothesis import strategies as st

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2, Flux, Random, RHVAEs, flows, models, priors, samplers
from tests.support import SIZES, assert_same, batch, make_rhvae, make_vae

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
GRID = np.reshape(np.meshgrid(*[np.linspace(-12, 12, 301)] * 2), (2, -1))


def shaken(model, scale=0.3):
    return Flux.fmap(lambda array: array + scale * Random.randn(*array.shape), model)


@jax.jit
def both_ways(layers, z, context):
    moved, logdet = flows.transform(layers, z, context)
    back = flows.transform(layers, moved, context, inverse=True)
    slopes = jax.jacobian(lambda z: flows.transform(layers, z, context)[0])(z)
    slopes_back = jax.jacobian(lambda z: flows.transform(layers, z, context, inverse=True)[0])(moved)
    return logdet, back, slopes, slopes_back


@pytest.mark.parametrize("d", [1, 3])
@given(st.integers(0, 1000))
def test_log_determinants_equal_autodiffs_and_inverses_undo(d, seed):
    Random.seed_(seed)
    layers = shaken([flows.Planar(d, 2), flows.Autoregressive(d, [6, 6], 2), flows.Affine(np.zeros(d), np.ones(d))])
    z = Random.randn(np.float32, d)
    logdet, back, slopes, slopes_back = both_ways(layers, z, Random.randn(np.float32, 2))
    assert logdet == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-4)
    assert_same((back, slopes @ slopes_back), ((z, -logdet), np.eye(d)), tol=2e-3)


PRIORS = {
    "flow": lambda: priors.Flow(2, shaken([flows.Autoregressive(2, [8]), flows.Planar(2)], 0.15)),
    "distreqx": lambda: priors.Flow(2, [bijectors.DiagLinear(jnp.array([0.5, 2.0])), flows.Planar(2)]),
    "vamp": lambda: priors.Vamp(make_vae().encoder, batch(3)),
    "vamp of a flow": lambda: priors.Vamp(
        models.FlowEncoder(make_vae().encoder, shaken([flows.Planar(2, 4)])), batch(3)
    ),
    "volume": lambda: samplers.metric(make_rhvae()),
}


@pytest.mark.parametrize("name", PRIORS)
def test_a_density_integrates_to_one_and_is_that_of_the_draws(name):
    prior = PRIORS[name]()
    mass, z = np.exp(prior.log_prob(GRID)) * (24 / 300) ** 2, prior.sample(4000, key=KEY)
    assert mass.sum() == pytest.approx(1, abs=0.03)
    for statistic in (np.tanh, lambda z: np.exp(-z * z)):
        np.testing.assert_allclose(statistic(z).mean(1), statistic(GRID) @ mass / mass.sum(), atol=0.04)


@pytest.mark.parametrize(
    "fitted", [samplers.mixture, lambda *args, key: samplers.flow(*args, n_layers=2, hidden=(32,), key=key)]
)
def test_a_sampler_follows_the_codes_of_a_plain_ae(fitted, tmp_path):
    ae, t = AET.Encoder(Flux.Scale(2)) * AET.Decoder(Flux.Dense(np.eye(2))), Random.randn(1500)
    x = 100 * np.array([t, t * t + 0.2 * Random.randn(1500)])
    JLD2.jldsave(tmp_path / "prior.jld2", prior=fitted(ae, x, key=KEY))
    drawn = AET.sample(ae, 2000, prior=JLD2.load(tmp_path / "prior.jld2", "prior")) / 100
    assert np.median(np.abs(drawn[1] - drawn[0] ** 2)) < 0.25 and drawn[0].std() == pytest.approx(1, abs=0.15)


def test_the_volume_is_that_of_the_inverse_metric():
    rhvae = RHVAEs.RHVAE(make_vae(), RHVAEs.MetricChain(*SIZES), batch(4), 1.0, 0.1)
    z = np.asarray(rhvae.centroids_latent)
    assert np.ptp(samplers.metric(rhvae).log_prob(z) - AET.utils.slogdet(RHVAEs.G_inv(z, rhvae)) / 2) < 1e-5
