"""Both kinds of geodesic, in metrics whose geodesics are known."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import quad

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random, RHVAEs, diffgeo
from autoencodertoolkit.diffgeo import NeuralGeodesics as NG
from tests.strategies import close, float64, jittered
from tests.support import SIZES, make_rhvae

pytestmark = pytest.mark.slow

TIMES = np.linspace(0, 1, 101)
MIDPOINTS = (TIMES[1:] + TIMES[:-1]) / 2
"""A mean over these is the midpoint rule. One over `TIMES` overweighs the ends, where a trained curve then slows."""


@AET.pure
def sphere(z):
    """The unit sphere, by longitude and latitude."""
    return jnp.array([jnp.cos(z[1]) * jnp.cos(z[0]), jnp.cos(z[1]) * jnp.sin(z[0]), jnp.sin(z[1])])


def great_circle(a, b):
    return np.arccos(np.sin(a[1]) * np.sin(b[1]) + np.cos(a[1]) * np.cos(b[1]) * np.cos(a[0] - b[0]))


def bump(M, T, lambda_):
    """The metric of one centroid at the origin."""
    return {"centroids_latent": np.zeros((len(M), 1)), "M": np.float32(M)[..., None], "T": T, "λ": lambda_}


def neural_curve(start, end):
    return NG.NeuralGeodesic(Flux.Chain(Flux.Dense(1, 16, Flux.tanh), Flux.Dense(16, 2)), start, end)


def test_a_neural_geodesic_in_a_flat_metric_is_a_straight_line():
    model, curve = make_rhvae(), neural_curve([-1, 0], [2, 1])
    model.M = 0 * model.M
    line, opt = np.array([3 * TIMES - 1, TIMES]), Flux.setup(Flux.Adam(1e-2), curve)
    assert np.abs(curve(TIMES) - line).max() > 0.05
    for _ in range(2000):
        energy = NG.train_(curve, model, MIDPOINTS, opt, loss_return=True)
    close(curve(TIMES), line, tol=0.01)
    assert energy == pytest.approx((3**2 + 1) / model.λ / 2, rel=1e-3)


def test_a_neural_geodesic_on_a_sphere_has_the_length_of_the_great_circle():
    @AET.pure
    def integral(curve, t, kind=NG.curve_energy):
        return kind(diffgeo.pullback_metric(sphere, curve(t)), NG.curve_velocity_TaylorDiff(curve, t), t)

    a, b = [-1.0, 0.2], [1.0, 0.9]
    curve = neural_curve(a, b)
    opt = Flux.setup(Flux.Adam(1e-2), curve)
    for _ in range(2000):
        NG.train_(curve, MIDPOINTS, opt, loss_function=integral)
    assert integral(curve, MIDPOINTS, NG.curve_length) == pytest.approx(great_circle(a, b), rel=1e-3)


@float64()
def test_a_neural_curve_joins_its_ends_and_its_velocities_agree():
    curve = Flux.f64(neural_curve([-1, 0], [2, 1]))
    close(curve([0, 1]), [[-1, 2], [0, 1]])
    assert curve(0.5).shape == NG.curve_velocity_TaylorDiff(curve, 0.5).shape == (2,)
    exact = NG.curve_velocity_TaylorDiff(curve, TIMES)
    close(NG.curve_velocity_finitediff(curve, TIMES), exact, tol=1e-8)
    close(NG.curve_velocity_finitediff(curve, TIMES, fdtype="forward"), exact, tol=1e-6)


@pytest.mark.parametrize("n_latent", [1, 5])
def test_geodesics_in_a_flat_metric_are_straight_lines(n_latent):
    """There are more pairs than are searched at once, and the ends of the first coincide."""
    root, a, b = Random.randn(n_latent, n_latent), Random.randn(n_latent, 30), Random.randn(n_latent, 30)
    b[:, 0], M = a[:, 0], root @ root.T
    curves, length, energy = diffgeo.geodesics(bump(M, 1e6, 0.5), a, b)
    squared = ((b - a) * np.linalg.solve(M + 0.5 * np.eye(n_latent), b - a)).sum(0)
    close(curves, np.linspace(a, b, curves.shape[1], axis=1), tol=1e-4)
    close(length, np.sqrt(squared), tol=1e-4)
    close(energy, squared / 2, tol=1e-4)


def test_geodesics_on_a_sphere_are_great_circles_also_along_one_latitude():
    a, b = np.array([[-1.0, 0.3, -1], [0.2, -0.5, 0.8]]), np.array([[1.0, 1.5, 1], [0.9, 0.4, 0.8]])
    curves, length, energy = diffgeo.geodesics(sphere, a, b)
    close(curves[:, [0, -1]], np.stack([a, b], 1), tol=1e-6)
    close(length, great_circle(a, b), tol=1e-4)
    close(energy, length**2 / 2, tol=1e-4)
    assert curves[1, :, 2].max() == pytest.approx(np.arctan(np.tan(0.8) / np.cos(1)), abs=2e-3)


def test_a_radial_geodesic_of_a_learnt_metric_has_its_known_length():
    found = diffgeo.geodesics(bump(np.eye(2), 1.0, 0.1), [0, 0], [1.2, 1.6])
    assert found.curves.shape == (2, 64)
    assert found.length == pytest.approx(quad(lambda r: (np.exp(-(r**2)) + 0.1) ** -0.5, 0, 2)[0], rel=1e-3)


def test_a_geodesic_goes_round_an_obstacle_that_the_straight_line_meets_head_on():
    """By symmetry the straight line is a geodesic too."""
    curves, length, _ = diffgeo.geodesics(bump(-0.95 * np.eye(2), 0.5, 1.0), [-2, 0], [2, 0])
    assert np.abs(curves[1]).max() > 0.3
    assert 4 < length < 0.9 * quad(lambda r: (1 - 0.95 * np.exp(-4 * r**2)) ** -0.5, -2, 2)[0]


def test_a_model_stands_for_its_stored_metric_or_for_its_decoder():
    model, a, b = make_rhvae(), Random.randn(2), Random.randn(2)
    RHVAEs.update_metric_(model)
    for manifold, metric in (
        (model, RHVAEs.metric_tensor),
        (model.vae, lambda z, vae: diffgeo.pullback_metric(vae.decoder, z)),
    ):
        curve, length, _ = map(np.asarray, diffgeo.geodesics(manifold, a, b))
        steps, G = np.diff(curve), metric((curve[:, 1:] + curve[:, :-1]) / 2, manifold)
        assert length == pytest.approx(np.sqrt(np.einsum("in,ijn,jn->n", steps, G, steps)).sum(), rel=1e-3)


@pytest.mark.parametrize(
    ("kind", "embedding"),
    [
        (AET.Decoder, lambda output: output),
        (AET.BernoulliDecoder, lambda output: output.p),
        (AET.JointGaussianDecoder, np.vstack),
        (AET.JointGaussianLogDecoder, lambda output: np.vstack([output.mu, np.exp(output.logsigma)])),
    ],
)
@float64()
def test_the_pullback_is_the_gram_matrix_of_the_jacobian(kind, embedding):
    decoder, z, h = jittered(kind(*SIZES[:4], Flux.sigmoid)), Random.randn(np.float64, 2, 3), 1e-5
    J = np.array([embedding(decoder(z + step)) - embedding(decoder(z - step)) for step in h * np.eye(2)[..., None]])
    close(diffgeo.pullback_metric(decoder, z), np.einsum("ifn,jfn->ijn", J, J) / (2 * h) ** 2, tol=1e-8)
