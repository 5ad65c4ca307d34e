"""A dense layer's product against `@`, at sizes that take each of its paths."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from autoencodertoolkit import Random
from autoencodertoolkit._cpu.product import product

pytestmark = pytest.mark.slow

TRANSFORMS = {
    "value": lambda loss, w, x: loss(w, x),
    "gradient": lambda loss, w, x: jax.grad(loss, (0, 1))(w, x),
    "reverse over reverse": lambda loss, w, x: jax.grad(lambda *a: jnp.sum(jax.grad(loss, 1)(*a) ** 2), (0, 1))(w, x),
    "forward over reverse": lambda loss, w, x: jax.jvp(jax.grad(loss, (0, 1)), (w, x), (w, x)),
    "reverse over vmap": lambda loss, w, x: jax.grad(lambda w: jax.vmap(loss, (None, 0))(w, x[None]).sum())(w),
}


def ours(weight, x):
    return product(weight, x, lambda y, columns=False: y)


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize(
    ("n_out", "n_in", "batch"), [(5, 3, 4), (5, 3, 200), (200, 170, 3), (20, 120, 600), (9, 12, 1100)]
)
def test_it_equals_a_matrix_product(n_out, n_in, batch, transform):
    weight, x = Random.randn(n_out, n_in) / np.float32(n_in), Random.randn(n_in, batch)

    def run(f):
        with jax.default_matmul_precision("highest"):
            return jax.tree.leaves(jax.jit(lambda w, x: transform(lambda *a: jnp.sin(f(*a)).sum(), w, x))(weight, x))

    for got, want in zip(run(ours), run(jnp.matmul), strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5 * np.abs(want).max())
