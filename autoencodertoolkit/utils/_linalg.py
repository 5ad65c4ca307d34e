"""Linear algebra on batches of small matrices, with the batch on the last axis.

Up to `_UNROLLED` dimensions a factorisation is written out entry by entry, and XLA fuses it into a few loops
over the batch. LAPACK would be called once for each matrix.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core import checks, noise, scope
from .._core.compiled import compiled
from .._core.noise import Key

Vectors = Float[Array, "n *batch"]
Matrices = Float[Array, "n n *batch"]
Entries = dict[tuple[int, int], Array]

_UNROLLED = 3
_UNROLLED_SUM = 64


@compiled
def vec_to_ltri(diag: Vectors, lower: Float[Array, "below *batch"]) -> Matrices:
    """Lower triangular matrices from their diagonals and, row by row, the entries below."""
    n = len(diag)
    if lower.shape != (expected := (n * (n - 1) // 2, *diag.shape[1:])):
        raise ValueError(f"lower must have shape {expected} for diag of shape {diag.shape}, got {lower.shape}")
    source = np.diag(np.arange(1, n + 1))
    source[np.tril_indices(n, -1)] = np.arange(len(lower)) + n + 1
    values = jnp.concatenate([jnp.zeros_like(diag[:1]), diag, lower])
    return _stacked(n, lambda i, j: values[source[i, j]]) if n <= _UNROLLED else values[source]


@compiled
def vec_mat_vec_batched(v: Vectors, M: Matrices, w: Vectors) -> Float[Array, " *batch"]:
    """vᵀMw for each sample."""
    if M.shape != (len(v), *w.shape) or v.shape[1:] != w.shape[1:]:
        raise ValueError(
            f"expected v (n, batch), M (n, m, batch) and w (m, batch), got {v.shape}, {M.shape} and {w.shape}"
        )
    return (v * times(M, w)).sum(0)


@compiled
def slogdet(A: Matrices, *, check: bool = False) -> Float[Array, " *batch"]:
    """log det A for positive definite matrices. Any other gives NaN, or with `check` a `ValueError`."""
    _check_square(A, "A")
    if len(A) <= _UNROLLED:
        diagonal = jnp.stack([entry for (i, j), entry in _cholesky_entries(A).items() if i == j])
    else:
        diagonal = jnp.moveaxis(jnp.diagonal(cholesky(A)), -1, 0)
    logdet = 2 * jnp.log(diagonal).sum(0)
    if check:
        scope.require(jnp.isfinite(logdet).all(), ValueError, "A must be positive definite, got a matrix that is not")
    return logdet


@compiled
def sample_MvNormalCanon(precision: Matrices, *, key: Key = None) -> Vectors:
    """A draw from N(0, Σ) for each precision matrix Σ⁻¹, or NaN where that is not positive definite."""
    _check_square(precision, "precision")
    with noise.using(key):
        return times(cholesky(inverse(precision)), noise.normal(precision.shape[1:], precision.dtype))


def times(M: Matrices, v: Vectors) -> Vectors:
    """Mv."""
    return jnp.swapaxes(M * v, 0, 1).sum(0)


def gram(L: Matrices) -> Matrices:
    """LLᵀ."""
    if len(L) > _UNROLLED:
        return jnp.einsum("ik...,jk...->ij...", L, L)
    return _sum(L[:, None, k] * L[None, :, k] for k in range(len(L)))


def cholesky(A: Matrices) -> Matrices:
    """The lower triangular L with LLᵀ = A."""
    if len(A) > _UNROLLED:
        return _batch_first(jnp.linalg.cholesky, A)
    L = _cholesky_entries(A)
    return _stacked(len(A), lambda i, j: L[i, j] if j <= i else jnp.zeros_like(L[0, 0]))


def inverse(A: Matrices) -> Matrices:
    """A⁻¹ for positive definite matrices."""
    if (n := len(A)) > _UNROLLED:
        return _batch_first(jnp.linalg.inv, A)
    L, W = _cholesky_entries(A), {}  # W = L⁻¹, so that A⁻¹ = WᵀW
    for i in range(n):
        W[i, i] = 1 / L[i, i]
        for j in range(i):
            W[i, j] = -W[i, i] * _sum(L[i, k] * W[k, j] for k in range(j, i))
    return _stacked(n, lambda i, j: _sum(W[k, i] * W[k, j] for k in range(max(i, j), n)))


@jax.custom_jvp
def squared_distances(a: Float[Array, "d n"], b: Float[Array, "d m"]) -> Float[Array, "n m"]:
    """‖aᵢ - bⱼ‖² between all columns, from their differences, which stay accurate far from the origin."""
    # A sum that is written out fuses into one loop, many times faster than reducing an array of shape (d, n, m).
    if len(a) <= _UNROLLED_SUM:
        return _sum(jnp.square(p[:, None] - q) for p, q in zip(a, b, strict=True))

    def add(total: Array, rows: tuple[Array, Array]) -> tuple[Array, None]:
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


def _cholesky_entries(A: Matrices) -> Entries:
    L: Entries = {}
    for i in range(len(A)):
        for j in range(i + 1):
            rest = functools.reduce(operator.sub, (L[i, k] * L[j, k] for k in range(j)), A[i, j])
            L[i, j] = jnp.sqrt(rest) if i == j else rest / L[j, j]
    return L


def _sum(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def _stacked(n: int, entry: Callable[[int, int], Array]) -> Matrices:
    flat = jnp.stack([entry(i, j) for i in range(n) for j in range(n)])
    return flat.reshape(n, n, *flat.shape[1:])


def _batch_first(function: Callable[[Array], Any], A: Matrices) -> Matrices:
    return jnp.moveaxis(function(jnp.moveaxis(A, (0, 1), (-2, -1))), (-2, -1), (0, 1))


def _check_square(A: Array, argument: str) -> None:
    checks.instance(A, jax.Array, argument, "an array")
    if A.ndim < 2 or A.shape[0] != A.shape[1]:
        raise ValueError(f"{argument} must have shape (n, n) or (n, n, batch), got {A.shape}")
