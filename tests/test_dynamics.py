"""`exact_dynamics=True` is the integrator of the papers, and the flows stay sound far from the data.

The properties hold without tempering, on smooth networks, in float64, and with enough fixed-point iterations.
"""

import jax
import numpy as np
import pytest
from hypothesis import given
from scipy.stats import multivariate_normal

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, HVAEs, Random, RHVAEs
from tests.strategies import close, float64, jittered, seeds, slopes, values
from tests.support import FEATURES, LATENT, SIZES, arrays, assert_same, batch, make_rhvae, make_vae

pytestmark = pytest.mark.slow

SAMPLES, CONVERGED = 3, 40
systems = pytest.mark.parametrize("family", ["HVAE", "RHVAE"])
data, points = values(FEATURES, SAMPLES, bound=1.0), values(LATENT, SAMPLES, bound=1.0)


def make_model(family, seed, exact=True):
    Random.seed_(seed)
    vae = jittered(AET.JointGaussianLogEncoder(*SIZES) * AET.JointGaussianLogDecoder(*SIZES[:4], Flux.tanh), seed)
    if family == "HVAE":
        return HVAEs.HVAE(vae, exact_dynamics=exact)
    chain = jittered(RHVAEs.MetricChain(*SIZES[:4], Flux.tanh), seed)
    model = RHVAEs.RHVAE(vae, chain, batch(4), 1.5, 0.1, exact_dynamics=exact)
    RHVAEs.update_metric_(model)
    return model


def step(model, x, z, rho, epsilon):
    if isinstance(model, HVAEs.HVAE):
        return np.array(HVAEs.leapfrog_step(x, z, rho, model, ϵ=epsilon)[:2])
    return np.array(RHVAEs.general_leapfrog_step(x, z, rho, model, ϵ=epsilon, steps=CONVERGED)[:2])


def energy(model, x, z, rho):
    if isinstance(model, HVAEs.HVAE):
        return np.asarray(HVAEs.potential_energy(x, z, model)) + (rho**2).sum(0) / 2
    return np.asarray(RHVAEs.hamiltonian(x, z, rho, model))


def differences(function, point, h=1e-5):
    """The derivatives of `function` along each coordinate of a point of phase space, for all samples at once."""
    units = np.eye(2 * LATENT).reshape(-1, 2, LATENT, 1)
    return np.array([(function(*(point + h * unit)) - function(*(point - h * unit))) / (2 * h) for unit in units])


@systems
@float64()
@given(seeds, data, points, points)
def test_a_step_is_reversible(family, seed, x, z, rho):
    model = make_model(family, seed)
    there, momentum = step(model, x, z, rho, 0.05)
    assert np.abs(momentum - rho).max() > 1e-4
    close(step(model, x, there, -momentum, 0.05), np.array([z, -rho]))


@systems
@float64()
@given(seeds, data, points, points)
def test_a_step_preserves_volume(family, seed, x, z, rho):
    """The tolerance is the error of the finite differences that make up the Jacobian."""
    model = make_model(family, seed)
    columns = differences(lambda z, rho: step(model, x, z, rho, 0.05), np.array([z, rho]))
    jacobians = np.moveaxis(columns.reshape(2 * LATENT, 2 * LATENT, SAMPLES), -1, 0)
    close(np.linalg.det(jacobians), np.ones(SAMPLES), tol=1e-8)


@systems
@float64()
@given(seeds, data, points, points)
def test_the_energy_error_is_of_second_order(family, seed, x, z, rho):
    def error(n):
        """The largest at ten fixed times, as at a single one the leading term may vanish."""
        point, errors = np.array([z, rho]), []
        for _ in range(10):
            for _ in range(n):
                point = step(model, x, *point, 0.02 / n)
            errors.append(energy(model, x, *point) - energy(model, x, z, rho))
        return np.abs(errors).max()

    model = make_model(family, seed)
    assert np.log2(error(2) / error(4)) == pytest.approx(2, abs=0.02)


@systems
@float64()
@given(seeds, data, points, points)
def test_a_models_gradients_are_those_of_its_energy(family, seed, x, z, rho):
    """With Julia's dynamics too. The tolerance is the error of the finite differences."""
    model = make_model(family, seed, exact=False)
    if family == "HVAE":
        got = [HVAEs.grad_potential_energy(x, z, model), rho]
    else:
        got = [RHVAEs.grad_hamiltonian(x, z, rho, model, var) for var in ("z", "ρ")]
    close(np.vstack(got), differences(lambda z, rho: energy(model, x, z, rho), np.array([z, rho])), tol=1e-7)


@systems
@float64()
def test_the_flow_is_k_steps_each_followed_by_cooling(family):
    model, x, beta0, K = make_model(family, 0), batch(SAMPLES), 0.4, 4
    options = {"steps": CONVERGED} if family == "RHVAE" else {}
    flow = model(x, latent=True, ϵ=0.05, K=K, βₒ=beta0, **options).phase_space
    z, rho = np.array(flow.z_init), np.array(flow.rho_init)
    temperature = np.linspace(0, 1, K + 1) ** 2 * (1 - beta0**-0.5) + beta0**-0.5
    for cooling in temperature[1:] / temperature[:-1]:
        z, rho = step(model, x, z, rho, 0.05) * np.reshape([1, cooling], (2, 1, 1))
    close(flow.z_final, z)
    close(flow.rho_final, rho)


@float64()
def test_the_gradient_of_the_exact_bound_passes_through_the_flow():
    model, x, noise = make_model("HVAE", 0), batch(SAMPLES), list(Random.randn(2, LATENT, SAMPLES))
    with Random.replay(noise * 3):
        close(*slopes(lambda model: HVAEs.loss(model, x, ϵ=0.1), model, 0), tol=1e-7)


@float64()
@given(seeds, points, points)
def test_the_metric_and_the_momentums_density(seed, z, rho):
    model = make_model("RHVAE", seed)
    L, centroids = np.asarray(model.L), np.asarray(model.centroids_latent)
    closeness = np.exp(-((z[:, :, None] - centroids[:, None]) ** 2).sum(0) / model.T**2)
    Ginv = np.einsum("ikc,jkc,nc->nij", L, L, closeness) / centroids.shape[1] + model.λ * np.eye(LATENT)
    G, last = np.linalg.inv(Ginv), lambda matrices: np.moveaxis(matrices, 0, -1)
    close(RHVAEs.G_inv(z, model), last(Ginv))
    close(RHVAEs.metric_tensor(z, model), last(G))
    expected = [multivariate_normal.logpdf(momentum, cov=cov) for momentum, cov in zip(rho.T, G, strict=True)]
    close(RHVAEs.riemannian_logprior(rho, last(Ginv), np.linalg.slogdet(G)[1]), expected)


def test_many_points_get_the_metric_that_each_gets_alone():
    z, centroids, M = Random.randn(2, 1500), Random.randn(2, 512), Random.rand(2, 2, 512)
    chosen = [0, 511, 512, 1499]
    together = np.asarray(RHVAEs.G_inv(z, centroids, M, 0.5, 0.1))
    close(together[..., chosen], RHVAEs.G_inv(z[:, chosen], centroids, M, 0.5, 0.1), tol=1e-6)


def test_far_from_the_data_the_metric_is_flat():
    model, z = make_rhvae(), np.float32([1000, 1000])
    np.testing.assert_array_equal(RHVAEs.G_inv(z, model), np.float32(model.λ) * np.eye(2))
    np.testing.assert_array_equal(Flux.gradient(lambda z: RHVAEs.G_inv(z, model).sum(), z)[0], [0, 0])


@systems
def test_a_flow_that_diverges_leaves_the_model_intact(family):
    model = make_rhvae() if family == "RHVAE" else HVAEs.HVAE(make_vae())
    opt, train_ = Flux.setup(Flux.Adam(), model), getattr(AET, f"{family}s").train_
    before = arrays((model, opt))
    with pytest.raises(FloatingPointError, match="step size"):
        train_(model, batch(), opt, loss_kwargs={"ϵ": 1e6})
    assert_same((model, opt), before)
    assert np.isfinite(train_(model, batch(), opt, loss_kwargs={"ϵ": 1e-3}, loss_return=True))


def test_the_closed_form_of_the_flow_has_the_loss_and_gradient_of_the_general_one():
    model, x, options = make_rhvae(), batch(), {"K": 1, "epsilon": 0.3, "key": jax.random.key(0)}
    general = AET.pure(lambda z, metric: RHVAEs.G_inv(z, metric))  # which hides that the metric is ours
    closed, expected = (
        Flux.withgradient(lambda model, G_inv=G_inv: RHVAEs.loss(model, x, G_inv=G_inv, **options), model)
        for G_inv in (RHVAEs.G_inv, general)
    )
    assert_same(closed, expected, tol=1e-4)
