"""A user's own metric, the exponential and logarithmic maps, distances and interpolation, against closed forms."""

import jax.numpy as jnp
import numpy as np
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random, RHVAEs, diffgeo
from tests.support import batch, make_vae

pytestmark = pytest.mark.slow


@AET.pure
def half_plane(z):
    return jnp.eye(2) / z[1] ** 2


@AET.pure
def sphere(z):
    return jnp.array([jnp.sin(z[0]) * jnp.cos(z[1]), jnp.sin(z[0]) * jnp.sin(z[1]), jnp.cos(z[0])])


def hyperbolic_distance(a, b):
    return np.arccosh(1 + np.square(a - b).sum(0) / (2 * a[1] * b[1]))


def test_the_maps_on_the_hyperbolic_plane():
    angle, speed = np.array([0.0, 1.0, 2.5]), np.array([1.0, 0.5, 1.5])
    z, v = np.array([[0.0] * 3, [1.0] * 3]), speed * np.array([np.sin(angle), np.cos(angle)])
    expected = np.array([np.sin(angle) * np.sinh(speed), np.ones(3)]) / (
        np.cosh(speed) - np.cos(angle) * np.sinh(speed)
    )
    np.testing.assert_allclose(diffgeo.exp_map(z, v, metric=half_plane), expected, atol=2e-3)
    np.testing.assert_allclose(diffgeo.log_map(z, expected, metric=half_plane), v, atol=3e-3)


def test_the_maps_on_the_sphere():
    z, v = np.array([1.0, 0.3]), np.array([0.4, 1.1])
    tangent = (sphere(z + 1e-2 * v) - sphere(z - 1e-2 * v)) / 2e-2
    speed, end = np.linalg.norm(tangent), diffgeo.exp_map(sphere, z, v)
    np.testing.assert_allclose(sphere(end), np.cos(speed) * sphere(z) + np.sin(speed) * tangent / speed, atol=2e-3)
    np.testing.assert_allclose(diffgeo.log_map(sphere, z, end), v, atol=3e-3)


def test_all_distances_are_near_the_closed_form():
    z = np.array([Random.randn(150), np.exp(Random.randn(150) / 2)])
    z[:, 1] = z[:, 0]
    np.testing.assert_allclose(
        diffgeo.distances(z, metric=half_plane), hyperbolic_distance(z[:, None], z[..., None]), rtol=0.03
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda z: diffgeo.geodesics(half_plane, z, 2 * z), "looks like a metric: pass it as metric="),
        (lambda z: diffgeo.geodesics(z, 2 * z, metric=sphere), "2×2 matrix for a latent vector, got shape"),
        (lambda z: diffgeo.exp_map(z, z, metric=lambda z: -jnp.eye(2), n_points=2), "positive definite"),
        (lambda z: diffgeo.geodesics(sphere, z, 2 * z, metric=half_plane), "got both"),
        (lambda z: diffgeo.distances(sphere, np.ones((2, 5001))), "1 to 5,000 points"),
    ],
)
def test_a_metric_is_right_or_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(np.ones(2))


def test_frames_run_between_the_reconstructions_in_equal_steps():
    vae, x = make_vae(), 3 * batch(2)
    frames = diffgeo.interpolate(vae, x[:, 0], x[:, 1], n=9)
    np.testing.assert_allclose(frames[:, ::8], AET.evaluation.reconstruct(vae, x), atol=1e-5)
    steps = np.linalg.norm(np.diff(frames), axis=0)
    line = np.linalg.norm(np.diff(diffgeo.interpolate(vae, x[:, :1], x[:, 1:], n=9, path="line")), axis=0)
    assert np.ptp(steps) < 0.02 * steps.mean() < np.ptp(line) and steps.sum() <= line.sum()


def test_a_slice_shows_the_volume_in_its_plane():
    sizes = 6, 3, [5], [Flux.tanh], Flux.identity
    vae = AET.JointGaussianLogEncoder(*sizes) * AET.SimpleGaussianDecoder(*sizes)
    rhvae = RHVAEs.RHVAE(vae, RHVAEs.MetricChain(*sizes), batch(4), 1.0, 0.1)
    picture = (
        AET.plots.metric_volume(rhvae, dims=(3, 1), through=[9, 0.5, 9], limits=(-1, 1), n=2).images[0].get_array()
    )
    expected = -AET.utils.slogdet(RHVAEs.G_inv(np.array([1, 0.5, -1]), rhvae)) / 2
    assert picture[0, 0] == pytest.approx(expected, abs=1e-5)
    assert AET.plots.metric_volume(vae.decoder, n=2).images
