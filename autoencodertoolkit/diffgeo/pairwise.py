"""Geodesic distances between all pairs of many points.

Solving half a million pairs one by one takes hours. But their geodesics share the same routes, so the shortest paths
through one graph, whose edges are short straight segments, come close to them all.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .._core.compilation.compiled import compiled
from .._core.inputs import checks
from .._core.inputs.arrays import as_float, like_data
from ..typing import Array, Condition, Latent, Options
from .bulk import descend, geodesics, resampled
from .pullback import Manifold, condition_of
from .spaces import MetricFunction, located, metric_of, space_of

MOST_POINTS = 5000
_ROUTES = 48  # pairs whose geodesics give the graph its nodes, and as many others to check it
_NODES, _NEIGHBOURS = 2500, 64
_COARSE = 8192  # pairs that get a quick search of their own in any case
_AT_ONCE = 512

Matrix = Float[np.ndarray, "points points"]


@like_data
def distances(
    manifold: Manifold | Options | Array = None, z: Latent | None = None, *, metric: MetricFunction | None = None,
    condition: Condition = None, tolerance: float = 0.03,
) -> Float[Array, "points points"]:  # fmt: skip
    """The matrix of geodesic distances between the columns of `z`, of which there may be 5,000.

    They are shortest paths in a graph, checked against `geodesics` on 48 other pairs. If one of those is too long by
    two thirds of the relative `tolerance`, as happens beyond two dimensions, each pair gets a quick search of its own.
    If more than a tenth of them then miss the tolerance, each gets a full one, which is slow and says so.

    The other arguments are those of `geodesics`, with one condition for all points.
    """
    from scipy.sparse import csgraph

    manifold, z = located(manifold, metric, z)
    points = np.asarray(as_float(z, argument="z"))
    if points.ndim != 2 or not 1 <= (n := points.shape[1]) <= MOST_POINTS:
        raise ValueError(f"z must have shape (latent, points), with 1 to {MOST_POINTS:,} points, got {points.shape}")
    checks.numbers(tolerance=tolerance)
    if condition is not None:
        condition = np.asarray(condition_of(points[:, 0], np.asarray(condition)))
    space: dict[str, Any] = {"metric": metric, "condition": condition}
    solve, pairs = functools.partial(geodesics, manifold, **space), np.array(np.triu_indices(n, 1))
    if pairs.shape[1] <= 4 * _ROUTES:
        return _symmetric(n, pairs, solve(*points[:, pairs].swapaxes(0, 1)).length if n > 1 else points[0, :0])

    rng = np.random.default_rng(0)
    sample = rng.choice(pairs, 2 * _ROUTES, replace=False, axis=1)
    solved = solve(*points[:, sample].swapaxes(0, 1))

    def missed(matrix: Matrix, allowed: float) -> float:
        too_long = matrix[*sample] > (1 + allowed) * solved.length
        return too_long[_ROUTES:].mean() if np.isfinite(matrix).all() else 1.0

    nodes = _nodes(points, np.asarray(solved.curves)[:, 2::4, :_ROUTES], rng)
    edges = _edges(nodes, np.asarray(metric_of(manifold, nodes, **space)))
    lengths = functools.partial(_lengths, manifold, **space)
    measured = _for_pairs(functools.partial(lengths, n_points=4), nodes, edges)
    shortcuts = _shortcuts(_shortest(edges, measured, n)[1])
    measured = np.concatenate([measured, _for_pairs(lengths, nodes, shortcuts)])
    matrix = _shortest(np.hstack([edges, shortcuts]), measured, n)[0]
    # The graph is coarsest around points that lie far from all others.
    loneliness = np.sort(matrix)[:, 4]
    coarse = pairs[:, np.argsort(-loneliness[pairs].sum(0) / (matrix[*pairs] + loneliness.mean() + 1e-30))[:_COARSE]]
    search = functools.partial(_for_pairs, functools.partial(lengths, steps=8), points)
    shortest = np.fmin(matrix[*coarse], search(coarse))
    matrix[*coarse] = matrix[*coarse[::-1]] = shortest
    if missed(matrix, 2 * tolerance / 3):
        searched = _symmetric(n, pairs, search(pairs))
        matrix = csgraph.floyd_warshall(csgraph.csgraph_from_dense(np.minimum(matrix, searched), np.inf))
    if missed(matrix, tolerance) > 0.1:
        print(f"Solving each of {pairs.shape[1]:,} pairs. A higher tolerance would be quicker.", file=sys.stderr)
        matrix = np.minimum(matrix, _symmetric(n, pairs, _for_pairs(lambda *ends: solve(*ends).length, points, pairs)))
    return matrix.astype(points.dtype)


@compiled
def _lengths(
    manifold: Any, start: Latent, end: Latent, *, metric: MetricFunction | None, condition: Condition,
    n_points: int = 7, steps: int = 0,
) -> Array:  # fmt: skip
    """Those of straight segments, or of coarse curves after so many steps of the search."""
    space, t = space_of(manifold, metric, condition), np.linspace(0, 1, n_points, dtype=start.dtype)
    curves = start[:, None] + t[:, None] * (end - start)[:, None]
    curves = resampled(descend(space, curves, steps, 1e-3).curves, 19) if steps else curves
    return jnp.sqrt(space.measure(curves)[0]).sum(0)


def _nodes(points: np.ndarray, routes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The points, then those on and beside known geodesics, and others on lines between the points."""
    on_routes, count = routes.reshape(len(routes), -1), (_NODES - routes[0].size) // 2
    known = np.hstack([points, on_routes])
    start, end, near = (rng.choice(source, count, axis=1) for source in (points, points, known))
    beside = near + 0.1 * (near - rng.choice(known, count, axis=1))
    return np.hstack([known, start + rng.random(count) * (end - start), beside]).astype(points.dtype)


def _edges(nodes: np.ndarray, G: np.ndarray) -> np.ndarray:
    """The pairs that join each node to its nearest ones, as its own metric measures them."""
    nearest, count = [], nodes.shape[1]
    for start in range(0, count, 128):
        offsets = nodes - nodes.T[start : start + 128, :, None]
        squares = (offsets * (np.moveaxis(G[..., start : start + 128], -1, 0) @ offsets)).sum(1)
        nearest.append(np.argpartition(squares, _NEIGHBOURS)[:, : _NEIGHBOURS + 1])
    pairs = np.sort([np.repeat(np.arange(count), _NEIGHBOURS + 1), np.concatenate(nearest).ravel()], 0)
    return np.array(np.divmod(np.unique(pairs[0] * count + pairs[1]), count))


def _for_pairs(function: Callable[..., Any], points: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """`function(start, end)` for all pairs, in batches of one size."""
    if not pairs.size:
        return np.zeros(0, points.dtype)
    padded = np.pad(pairs, ((0, 0), (0, -pairs.shape[1] % _AT_ONCE)), "edge").reshape(2, -1, _AT_ONCE)
    return np.concatenate([function(points[:, i], points[:, j]) for i, j in padded.swapaxes(0, 1)])[: pairs.shape[1]]


def _shortest(edges: np.ndarray, lengths: np.ndarray, n: int) -> tuple[Matrix, np.ndarray]:
    """The distances between the first `n` nodes, and the node before each other one on the way from those."""
    from scipy.sparse import csgraph, csr_array

    count, (_, once) = edges.max() + 1, np.unique(edges[0] * (edges.max() + 1) + edges[1], return_index=True)
    kept = once[np.isfinite(lengths[once])]  # the metric may not be defined everywhere
    graph = csr_array((lengths[kept], edges[:, kept].astype(np.int32)), (count, count))
    matrix, before = csgraph.dijkstra(graph, directed=False, indices=np.arange(n), return_predecessors=True)
    return np.minimum(matrix[:, :n], matrix[:, :n].T), before


def _shortcuts(before: np.ndarray) -> np.ndarray:
    """The pairs of nodes that lie two edges apart on a shortest path, whose corner a straight segment may cut."""
    n, count = before.shape
    joined = np.zeros((count, count), bool)
    source, node = np.triu_indices(n, 1)
    while len(source):
        corner = before[source, node]
        goes_on = (corner >= 0) & (corner != source)
        source, node, corner = source[goes_on], node[goes_on], corner[goes_on]
        joined[node, before[source, corner]], node = True, corner
    return np.array(np.triu(joined | joined.T, 1).nonzero())


def _symmetric(n: int, pairs: np.ndarray, lengths: Any) -> Matrix:
    matrix = np.zeros((n, n), lengths.dtype)
    matrix[*pairs] = matrix[*pairs[::-1]] = np.where(np.isnan(lengths), np.inf, lengths)
    return matrix
