"""The gradient helpers, on a function whose gradient is known."""

import numpy as np
import pytest

from autoencodertoolkit import utils
from tests.strategies import close, float64


@pytest.mark.parametrize("shape", [(3,), (3, 4)])
@float64()
def test_each_method_gives_the_gradient_to_its_own_order(shape):
    def f(x):
        return (x**3).sum(0)

    x = np.random.default_rng(0).random(shape)
    close(utils.taylordiff_gradient(f, x), 3 * x**2)
    close(utils.finite_difference_gradient(f, x), 3 * x**2, tol=1e-9)
    close(utils.finite_difference_gradient(f, x, fdtype="forward"), 3 * x**2, tol=1e-6)


def test_unit_vectors_take_the_shape_of_their_argument():
    x = np.ones((3, 2))
    assert list(utils.unit_vector(x, 1)) == [0, 1, 0]
    np.testing.assert_array_equal(utils.unit_vectors(x[:, 0]), np.eye(3))
    np.testing.assert_array_equal(utils.unit_vectors(x), np.stack([np.eye(3)] * 2, -1))
