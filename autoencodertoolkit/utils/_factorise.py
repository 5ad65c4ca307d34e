"""Factorisations of positive definite matrices, computed for a whole batch on the last axis at once.

Up to `UNROLLED` dimensions they are written out entry by entry, and XLA fuses them into a few loops over the
batch. Larger ones take a loop over the pivots. LAPACK would be called for each matrix, which takes up to
thirty times as long.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Float

from ..typing import Array, PerSample
from ._blocks import in_blocks

Matrices = Float[Array, "n n *batch"]
Entries = dict[tuple[int, int], Array]

UNROLLED = 3
_ENTRIES_AT_ONCE = 2**17
_FEWEST_AT_ONCE = 64  # XLA does not vectorise a shorter loop over the batch


def cholesky(A: Matrices) -> Matrices:
    """The lower triangular L with LLᵀ = A."""
    if len(A) > UNROLLED:
        return _sweep(A)[0]
    L = _cholesky_entries(A)
    return stacked(len(A), lambda i, j: L[i, j] if j <= i else jnp.zeros_like(L[0, 0]))


def inverse(A: Matrices) -> Matrices:
    """A⁻¹."""
    if (n := len(A)) > UNROLLED:
        return _sweep(A)[1]
    L, W = _cholesky_entries(A), {}  # W = L⁻¹, so that A⁻¹ = WᵀW
    for i in range(n):
        W[i, i] = 1 / L[i, i]
        for j in range(i):
            W[i, j] = -W[i, i] * total(L[i, k] * W[k, j] for k in range(j, i))
    return stacked(n, lambda i, j: total(W[k, i] * W[k, j] for k in range(max(i, j), n)))


def logdet(A: Matrices) -> PerSample:
    """log det A."""
    if len(A) > UNROLLED:
        return _sweep(A)[2]
    return 2 * total(jnp.log(entry) for (i, j), entry in _cholesky_entries(A).items() if i == j)


def total(terms: Iterable[Array]) -> Array:
    """A sum that is written out."""
    return functools.reduce(operator.add, terms)


def stacked(n: int, entry: Callable[[int, int], Array]) -> Matrices:
    """The matrices with the given entries."""
    flat = jnp.stack([entry(i, j) for i in range(n) for j in range(n)])
    return flat.reshape(n, n, *flat.shape[1:])


def _cholesky_entries(A: Matrices) -> Entries:
    L: Entries = {}
    for i in range(len(A)):
        for j in range(i + 1):
            rest = functools.reduce(operator.sub, (L[i, k] * L[j, k] for k in range(j)), A[i, j])
            L[i, j] = jnp.sqrt(rest) if i == j else rest / L[j, j]
    return L


@jax.custom_jvp
def _sweep(A: Matrices) -> tuple[Matrices, Matrices, PerSample]:
    """The Cholesky factor, the inverse and the log determinant, by Gauss-Jordan elimination in symmetric form."""
    n, index = len(A), jnp.arange(len(A))[:, None]

    def eliminate(carry: Any, k: Array) -> Any:
        # The pivot's row is carried, and not sliced here, which would keep the update from being vectorised.
        S, row, pivot, others = carry
        u = jnp.where(others, row, -1)
        S = S * (others[:, None] & others) - u[:, None] * (u / pivot)
        k_next = jnp.minimum(k + 1, n - 1)
        column = jnp.where(index >= k, row / jnp.sqrt(pivot), 0)
        return (S, S[k_next], S[k_next, k_next], index != k_next), (column, jnp.log(pivot))

    def factorise(S: Array) -> tuple[Array, ...]:
        start: Any = S, S[0], S[0, 0], index != 0
        swept: Any = jax.lax.scan(eliminate, start, index[:, 0])
        (S, *_), (columns, log_pivots) = swept
        return columns.swapaxes(0, 1), -S, log_pivots.sum(0)

    size = max(_ENTRIES_AT_ONCE // n**2, _FEWEST_AT_ONCE)
    L, W, value = in_blocks(factorise, A.reshape(n, n, math.prod(A.shape[2:])), size)
    return L.reshape(A.shape), W.reshape(A.shape), value.reshape(A.shape[2:])


@_sweep.defjvp
def _sweep_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    """Closed forms, so that no step of the loop is stored: dL = L Φ(L⁻¹ dA L⁻ᵀ), where Φ halves the diagonal."""
    (A,), (dA,) = primals, tangents
    L, W, value = _sweep(A)
    product = functools.partial(jnp.einsum, "ik...,kj...->ij...")
    dW = -product(product(W, dA), W)
    halving = jnp.tri(len(A), dtype=A.dtype) - jnp.eye(len(A), dtype=A.dtype) / 2
    dL = product(L, (halving.T * product(product(L.swapaxes(0, 1), -dW), L).T).T)  # L⁻¹ = LᵀA⁻¹
    return (L, W, value), (dL, dW, (W * dA).sum((0, 1)))
