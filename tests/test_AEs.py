"""What `mse_loss` and `train_` mean, over generated architectures, shapes and values, in float64."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import autoencodertoolkit as AET
from autoencodertoolkit import AEs, Flux
from tests.strategies import SMOOTH, autoencoders, close, float64, numpy_forward, seeds, slopes, values, weights
from tests.support import arrays

pytestmark = pytest.mark.slow


def numpy_outputs(ae, x):
    z = numpy_forward(ae.encoder.encoder, x)
    return z, numpy_forward(ae.decoder.decoder, z)


@float64()
@given(autoencoders())
def test_the_loss_is_the_mean_squared_error(problem):
    ae, x, y = problem
    z, reconstruction = numpy_outputs(ae, x)
    close(AEs.mse_loss(ae, x, y), np.mean((reconstruction - y) ** 2))
    outputs = ae(x, latent=True)
    assert outputs._fields == ("encoder", "decoder")
    close(outputs.encoder, z)
    close(outputs.decoder, reconstruction)


@float64()
@given(autoencoders())
def test_the_target_defaults_to_the_input(problem):
    ae, x, _ = problem
    close(AEs.mse_loss(ae, x), AEs.mse_loss(ae, x, x))


@float64()
@given(st.data(), st.integers(1, 5), st.floats(1e-6, 1))
def test_the_loss_is_zero_exactly_at_a_perfect_reconstruction(data, n, error):
    """The networks permute, so that nothing is rounded."""
    P, x = np.eye(n)[data.draw(st.permutations(range(n)))], data.draw(values(n, 3))
    ae = AET.Encoder(Flux.Chain(Flux.Dense(P))) * AET.Decoder(Flux.Chain(Flux.Dense(P.T)))
    assert AEs.mse_loss(ae, x, x) == 0
    y = x.copy()
    y.flat[data.draw(st.integers(0, x.size - 1))] += error
    assert float(AEs.mse_loss(ae, x, y)) == pytest.approx(error**2 / x.size, rel=1e-8, abs=0)


@float64()
@given(autoencoders(), seeds)
def test_a_batch_is_the_mean_of_its_samples_in_any_order(problem, seed):
    """No layer couples the samples."""
    ae, x, y = problem
    loss, order = AEs.mse_loss(ae, x, y), np.random.default_rng(seed).permutation(x.shape[1])
    close(AEs.mse_loss(ae, x[:, order], y[:, order]), loss)
    close(np.mean([AEs.mse_loss(ae, a, b) for a, b in zip(x.T, y.T, strict=True)]), loss)


@float64()
@given(autoencoders(), weights, weights, st.integers(1, 3))
def test_the_loss_is_affine_in_reg_strength_and_reg_kwargs_arrive(problem, strength, shift, power):
    def penalty(outputs, *, shift, power):
        return jnp.sum((outputs.encoder - shift) ** power) + jnp.sum(outputs.decoder)

    ae, x, y = problem
    z, reconstruction = numpy_outputs(ae, x)
    options = {"reg_function": penalty, "reg_kwargs": {"shift": shift, "power": power}}
    intercept, slope = np.mean((reconstruction - y) ** 2), np.sum((z - shift) ** power) + reconstruction.sum()
    for reg_strength in (0.0, 2.5, strength):
        close(AEs.mse_loss(ae, x, y, reg_strength=reg_strength, **options), intercept + reg_strength * slope)


@float64()
@given(autoencoders(SMOOTH), seeds)
def test_the_gradient_matches_finite_differences(problem, seed):
    """The activations are smooth. The tolerance is the rounding error of a difference over 1e-6."""
    ae, x, y = problem
    close(*slopes(lambda ae: AEs.mse_loss(ae, x, y), ae, seed), tol=1e-7)


@float64()
@given(autoencoders(SMOOTH))
def test_a_small_step_lowers_the_loss_and_returns_the_loss_before_it(problem):
    """Away from a stationary point of a smooth loss, a step of -η∇L lowers it by η‖∇L‖², to first order."""
    (ae, x, y), eta = problem, 1e-6
    before, start = float(AEs.mse_loss(ae, x, y)), arrays(ae)
    returned = AEs.train_(ae, x, y, Flux.setup(Flux.Descent(eta), ae), loss_return=True)
    close(returned, before)
    fall = sum(np.sum((new - old) ** 2) for new, old in zip(arrays(ae), start, strict=True)) / eta
    assume(fall > 1e-10)
    assert before - float(AEs.mse_loss(ae, x, y)) == pytest.approx(fall, rel=1e-2, abs=0)
