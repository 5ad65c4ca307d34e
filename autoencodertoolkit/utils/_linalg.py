"""Linear algebra on batches of small matrices, with the batch on the last axis."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .._core import noise, scope
from .._core.compilation.compiled import compiled
from .._core.compilation.padding import by_sample
from .._core.inputs import checks
from ..typing import Array, Key, PerSample
from ._factorise import UNROLLED, Matrices, cholesky, inverse, logdet, stacked, total

Vectors = Float[Array, "n *batch"]

_UNROLLED_SUM = 64


@compiled
@by_sample(diag=2, lower=2)
def vec_to_ltri(diag: Vectors, lower: Float[Array, "below *batch"]) -> Matrices:
    """Lower triangular matrices from their diagonals and, row by row, the entries below."""
    n = len(diag)
    if lower.shape != (expected := (n * (n - 1) // 2, *diag.shape[1:])):
        raise ValueError(f"lower must have shape {expected} for diag of shape {diag.shape}, got {lower.shape}")
    source = np.diag(np.arange(1, n + 1))
    source[np.tril_indices(n, -1)] = np.arange(len(lower)) + n + 1
    values = jnp.concatenate([jnp.zeros_like(diag[:1]), diag, lower])
    return stacked(n, lambda i, j: values[source[i, j]]) if n <= UNROLLED else values[source]


@compiled
@by_sample(v=2, M=3, w=2)
def vec_mat_vec_batched(v: Vectors, M: Matrices, w: Vectors) -> PerSample:
    """vᵀMw for each sample."""
    if M.shape != (len(v), *w.shape) or v.shape[1:] != w.shape[1:]:
        raise ValueError(
            f"expected v (n, batch), M (n, m, batch) and w (m, batch), got {v.shape}, {M.shape} and {w.shape}"
        )
    return (v * times(M, w)).sum(0)


@compiled
@by_sample(A=3)
def slogdet(A: Matrices, *, check: bool = False) -> PerSample:
    """log det A for positive definite matrices. Any other gives NaN, or with `check` a `ValueError`."""
    _check_square(A, "A")
    value = logdet(A)
    if check:
        scope.require(jnp.isfinite(value).all(), ValueError, "A must be positive definite, got a matrix that is not")
    return value


@compiled
def sample_MvNormalCanon(precision: Matrices, *, key: Key = None) -> Vectors:
    """A draw from N(0, Σ) for each precision matrix Σ⁻¹, or NaN where that is not positive definite."""
    _check_square(precision, "precision")
    return times(cholesky(inverse(precision)), noise.normal(precision.shape[1:], precision.dtype))


def times(M: Matrices, v: Vectors) -> Vectors:
    """Mv."""
    return jnp.swapaxes(M * v, 0, 1).sum(0)


def gram(L: Matrices) -> Matrices:
    """LLᵀ."""
    if len(L) > UNROLLED:
        return jnp.einsum("ik...,jk...->ij...", L, L)
    return total(L[:, None, k] * L[None, :, k] for k in range(len(L)))


@jax.custom_jvp
def squared_distances(a: Float[Array, "d n"], b: Float[Array, "d m"]) -> Float[Array, "n m"]:
    """‖aᵢ - bⱼ‖² between all columns, from their differences, which stay accurate far from the origin."""
    # A sum that is written out fuses into one loop, many times faster than reducing an array of shape (d, n, m).
    if len(a) <= _UNROLLED_SUM:
        return total(jnp.square(p[:, None] - q) for p, q in zip(a, b, strict=True))

    def add(total: jax.Array, rows: tuple[Array, Array]) -> tuple[jax.Array, None]:
        return total + jnp.square(rows[0][:, None] - rows[1]), None

    return jax.lax.scan(add, jnp.zeros((a.shape[1], b.shape[1]), jnp.result_type(a, b)), (a, b), unroll=16)[0]


@squared_distances.defjvp
def _squared_distances_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """The derivative is expanded into matrix products, so that no array of shape (d, n, m) is reduced."""
    (a, b), (da, db) = primals, tangents
    centre = jax.lax.stop_gradient(a.mean(1, keepdims=True))
    p, q = a - centre, b - centre
    from_a = jnp.vstack([-da, (p * da).sum(0)]).T @ jnp.vstack([q, jnp.ones_like(q[0])])
    from_b = jnp.vstack([p, jnp.ones_like(p[0])]).T @ jnp.vstack([-db, (q * db).sum(0)])
    return squared_distances(a, b), 2 * (from_a + from_b)


def _check_square(A: Array, argument: str) -> None:
    checks.instance(A, jax.Array, argument, "an array")
    if A.ndim < 2 or A.shape[0] != A.shape[1]:
        raise ValueError(f"{argument} must have shape (n, n) or (n, n, batch), got {A.shape}")
