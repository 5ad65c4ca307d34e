"""Batched linear algebra against NumPy, on both sides of the size up to which it is written out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoencodertoolkit import Random, utils
from autoencodertoolkit.utils import _linalg
from autoencodertoolkit.utils._factorise import cholesky, inverse
from tests.strategies import close, float64, values

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("n", [1, 2, 3, 5])
@float64()
@given(data=st.data())
def test_positive_definite_matrices(n, data):
    root, v, w = data.draw(st.tuples(values(2, n, n), values(n, 2), values(n, 2)))
    matrices = root @ root.mT + np.eye(n)
    A = np.moveaxis(matrices, 0, -1)
    close(utils.slogdet(A), np.linalg.slogdet(matrices)[1])
    close(utils.vec_mat_vec_batched(v, root.T, w), np.einsum("in,nji,jn->n", v, root, w))
    close(np.moveaxis(_linalg.inverse(A), -1, 0), np.linalg.inv(matrices))


@pytest.mark.parametrize("n", [1, 3, 5])
def test_the_lower_triangle_is_filled_row_by_row(n):
    diag, lower = np.arange(n) + 100, np.arange(n * (n - 1) // 2) + 1
    L = np.asarray(utils.vec_to_ltri(diag, lower))
    assert list(np.diag(L)) == list(diag)
    assert [L[i, j] for i in range(n) for j in range(i)] == list(lower)
    assert not np.triu(L, 1).any()


@pytest.mark.parametrize("n", [2, 3, 10])
def test_the_sampler_has_the_inverse_of_the_precision_as_its_covariance(n):
    """Whitened draws have second moments of I, to five standard errors."""
    root, count = np.random.default_rng(n).standard_normal((n, n)), 20_000
    precision = root @ root.T + 0.1 * np.eye(n)
    draws = utils.sample_MvNormalCanon(np.repeat(precision[..., None], count, -1))
    white = np.linalg.cholesky(precision).T @ np.asarray(draws)
    assert np.abs(white @ white.T / count - np.eye(n)).max() < 5 * np.sqrt(2 / count)


@pytest.mark.parametrize("n", [2, 3, 4, 9])
@pytest.mark.parametrize(
    ("ours", "reference"),
    [(cholesky, jnp.linalg.cholesky), (inverse, jnp.linalg.inv), (utils.slogdet, lambda A: jnp.linalg.slogdet(A)[1])],
)
def test_factorisations_and_two_of_their_derivatives_are_lapacks(n, ours, reference):
    with jax.enable_x64():
        root, direction = Random.randn(np.float64, 2, n, n)

        def along(function):
            def value(t):
                B = root + t * direction
                return function(1e3 * (B @ B.T + jnp.eye(n)))

            return jax.jit(lambda t: (value(t), jax.jacrev(value)(t), jax.jacfwd(jax.jacrev(value))(t)))(0.0)

        for got, want in zip(along(ours), along(reference), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-8, atol=1e-12)
