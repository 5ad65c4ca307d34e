"""One test for each way in which this package differs from AutoEncoderToolkit.jl 0.1.2 on purpose."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2, AEs, Flux, HVAEs, InfoMaxVAEs, MMDVAEs, Random, RHVAEs, VAEs, utils
from tests.support import (
    FAMILIES,
    FEATURES,
    LATENT,
    SIZES,
    assert_same,
    batch,
    differs,
    make_ae,
    make_rhvae,
    make_vae,
    unchanged,
)

KEY = jax.random.key(0)


@pytest.mark.slow
def test_a_penalty_gets_the_outputs_of_the_same_forward_pass():
    def penalty(outputs, scale=1.0):
        return scale * jnp.sum(outputs.z if hasattr(outputs, "z") else outputs.encoder)

    ae, model, x = make_ae(), FAMILIES["InfoMaxVAEs"](), batch()
    added = AEs.mse_loss(ae, x, regularization=penalty, reg_kwargs={"scale": 3.0}) - AEs.mse_loss(ae, x)
    assert added == pytest.approx(3 * float(ae.encoder(x).sum()), abs=1e-4)
    expected = pytest.approx(float(penalty(model.vae(x, latent=True, key=KEY))), abs=1e-4)
    assert VAEs.loss(model.vae, x, reg_function=penalty, key=KEY) - VAEs.loss(model.vae, x, key=KEY) == expected
    plain = InfoMaxVAEs.miloss(model.vae, model.mi, x, key=KEY)
    assert InfoMaxVAEs.miloss(model.vae, model.mi, x, regularization=penalty, key=KEY) - plain == expected


@pytest.mark.slow
@pytest.mark.parametrize(("n_latent", "n"), [(2, 1), (1, 3), (1, 1)])
def test_axes_of_size_one_are_kept(n_latent, n):
    output = AET.JointGaussianLogEncoder(FEATURES, n_latent, *SIZES[2:])(batch(n))
    assert output.mu.shape == output.logsigma.shape == (n_latent, n)


def test_init_reaches_a_decoders_last_layer():
    assert all((np.asarray(layer.weight) == 1).all() for layer in AET.Decoder(*SIZES, init=Flux.ones32).decoder)


@pytest.mark.slow
def test_forms_that_raise_in_julia_work():
    decoder = AET.CategoricalDecoder([3, 2], *SIZES[1:4], Flux.softmax)
    for n in (1, 4):
        np.testing.assert_allclose(np.sum(decoder(Random.randn(LATENT, n)).p, 0), np.ones((2, n)), rtol=1e-6)
        assert decoder(Random.randn(LATENT, n)).p.shape == (3, 2, n)

    z = Random.randn(np.float32, LATENT, 8)
    assert InfoMaxVAEs.MutualInfoChain([3, 2], *SIZES[1:])(Random.randn(3, 2, 8), z).shape == (8,)
    first, second = (np.asarray(InfoMaxVAEs.shuffle_latent(z, seed=1)) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert sorted(map(tuple, first.T)) == sorted(map(tuple, z.T))
    assert not np.array_equal(first, z)

    model, x = FAMILIES["MMDVAEs"](), batch()
    for function, options in ((MMDVAEs.loss, {"λ": 10.0}), (MMDVAEs.logP_mmd_ratio, {})):
        narrow, wide = (function(model, x, kernel_kwargs={"ρ": rho}, key=KEY, **options) for rho in (0.5, 2.0))
        assert abs(narrow - wide) > 1e-3


def test_an_encoder_that_returns_sigma_can_be_sampled():
    vae, noise = AET.JointGaussianEncoder(*SIZES[:4], Flux.softplus) * make_vae().decoder, Random.randn(LATENT, 8)
    x = batch()
    with Random.replay([noise]):
        (mu, sigma), z, _ = vae(x, latent=True)
    np.testing.assert_allclose(z, mu + sigma * noise, atol=1e-6)


@pytest.mark.slow
def test_weights_and_states_are_snapshots():
    ae = make_ae()
    opt, held = Flux.setup(Flux.Adam(), ae), (ae.encoder.encoder[0].weight, Flux.state(ae))
    with unchanged(held):
        for _ in range(3):
            AEs.train_(ae, batch(), opt)
    assert differs(held[1], Flux.state(ae))


def test_a_nan_loss_raises():
    ae = make_ae()
    opt = Flux.setup(Flux.Adam(), ae)
    with unchanged(ae, opt), pytest.raises(FloatingPointError, match="NaN"):
        AEs.train_(ae, np.nan * batch(), opt)


def test_verbose_is_honoured_and_no_list_is_modified(capsys):
    ae = make_ae()
    loss = AEs.train_(ae, batch(), Flux.setup(Flux.Adam(), ae), verbose=True, loss_return=True)
    assert float(capsys.readouterr().out.removeprefix("Loss: ")) == pytest.approx(loss)

    neurons, epochs, rates = [5, 4], [3, 1], [0.1, 0.5]
    for kind in (AET.SplitGaussianDecoder, AET.SplitGaussianLogDecoder):
        kind(FEATURES, LATENT, *[neurons, [Flux.tanh] * 2] * 2)
    utils.step_scheduler(2, epochs, rates)
    assert (neurons, epochs, rates) == ([5, 4], [3, 1], [0.1, 0.5])


def test_the_sampler_factorises_a_precision_that_rounding_left_asymmetric():
    precision, noise = np.float32([[0.3, 0.1, 0.05], [0.1, 0.2, 0.07], [0.05, 0.07, 0.1]]), Random.randn(3)
    precision[0, 1] = np.nextafter(precision[0, 1], np.float32(1))
    with Random.replay([noise]):
        draw = utils.sample_MvNormalCanon(precision)
    np.testing.assert_allclose(draw, np.linalg.cholesky(np.linalg.inv(precision)) @ noise, rtol=1e-5)


def test_gradient_options_are_a_dict_that_is_merged_over_the_defaults():
    def logprior(z):
        return 3 * AET.spherical_logprior(z)

    x, z, rho, rhvae = batch(), Random.randn(LATENT, 8), Random.randn(LATENT, 8), make_rhvae(exact_dynamics=False)
    hvae = HVAEs.HVAE(rhvae.vae, exact_dynamics=False)
    end = HVAEs.leapfrog_step(x, z, rho, hvae, ϵ=0.2, grad_U_kwargs={"latent_logprior": logprior})[0]
    np.testing.assert_allclose(end, z + 0.2 * (rho - 0.3 * z), atol=1e-6)
    options = {"position_logprior": logprior, "adtype": "finite"}
    kicked = RHVAEs._leapfrog_third_step(x, z, rho, rhvae, ϵ=0.2, grad_H_kwargs=options)
    np.testing.assert_allclose(kicked, rho - 0.3 * z, atol=1e-6)


def test_an_rhvaes_state_has_julias_keys_and_the_saved_model_has_everything(tmp_path):
    rhvae = make_rhvae()
    RHVAEs.update_metric_(rhvae)
    assert list(Flux.state(rhvae).keys()) == ["vae", "metric_chain"]
    JLD2.jldsave(tmp_path / "model.jld2", model=rhvae)
    loaded = JLD2.load(tmp_path / "model.jld2")["model"]
    assert_same(loaded, rhvae)
    assert pytest.approx((rhvae.T, rhvae.λ)) == (loaded.T, loaded.λ)


@pytest.mark.slow
def test_kmedoids_holds_no_matrix_of_all_distances():
    x = Random.randn(2, 8000)
    utils.centroids_kmedoids(x[:, :10], 2)  # so that its imports are not measured
    tracemalloc.start()
    try:
        assert utils.centroids_kmedoids(x, 16).shape == (2, 16)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8000**2 * x.itemsize / 10


@pytest.mark.slow
def test_a_models_gradient_passes_through_its_decoder():
    """A linear decoder has ∇U = z + Wᵀ(Wz - x), and a flat metric adds nothing to it."""
    W, x, z, rhvae = Random.randn(FEATURES, LATENT), batch(), Random.randn(LATENT, 8), make_rhvae()
    rhvae.vae.decoder, rhvae.M = AET.SimpleGaussianDecoder(Flux.Dense(W)), 0 * rhvae.M
    expected = z + W.T @ (W @ z - x)
    np.testing.assert_allclose(HVAEs.grad_potential_energy(x, z, HVAEs.HVAE(rhvae.vae)), expected, atol=1e-5)
    np.testing.assert_allclose(RHVAEs.grad_hamiltonian(x, z, z, rhvae, "z"), expected, atol=1e-5)
