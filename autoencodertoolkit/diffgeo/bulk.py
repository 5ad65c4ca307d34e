"""Geodesics between many pairs of points at once.

A curve is a polyline, and its energy is minimised over the segments. Each gradient step is preconditioned by
the metric of its segment and projected so that the segments still join the end points. That solves a constant
metric in one step, and a smooth one in tens.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core import checks, scope
from .._core.blocks import in_blocks
from .._core.compiled import compiled
from .._core.names import Record, record
from ..decoders import AbstractDecoder, Latent
from ..RHVAEs import RHVAE, metric_tensor
from ..utils._linalg import inverse, times, vec_mat_vec_batched
from .pullback import embedding, pullback_metric

Polylines = Float[Array, "latent nodes curves"]
Segments = Float[Array, "latent segments curves"]

_BOWS = (0.0, 0.25, -0.25, 0.6, -0.6)  # of the starting curves, relative to the distance of their ends
_NODES_AT_ONCE = 2048
_TOLERANCE = 1e-5


@dataclasses.dataclass(frozen=True)
class _LearntMetric:
    parameters: Any

    def metric(self, z: Segments) -> Array:
        return metric_tensor(z.reshape(len(z), -1), self.parameters).reshape(len(z), *z.shape)

    def squared_lengths(self, curves: Polylines) -> Float[Array, "segments curves"]:
        """By Simpson's rule, so that a long segment gains little by leaping over a ridge."""
        steps, ends = jnp.diff(curves, axis=1), self.metric(curves)
        G = (ends[:, :, :-1] + 4 * self.metric(_midpoints(curves)) + ends[:, :, 1:]) / 6
        return vec_mat_vec_batched(steps, G, steps)


@dataclasses.dataclass(frozen=True)
class _Pullback:
    decoder: Any

    def metric(self, z: Segments) -> Array:
        return pullback_metric(self.decoder, z.reshape(len(z), -1)).reshape(len(z), *z.shape)

    def squared_lengths(self, curves: Polylines) -> Float[Array, "segments curves"]:
        """Of the chords between decoded nodes, which unlike the metric are continuous for a ReLU network."""
        points = embedding(self.decoder, curves.reshape(len(curves), -1)).reshape(-1, *curves.shape[1:])
        return jnp.square(jnp.diff(points, axis=1)).sum(0)


class _Search(NamedTuple):
    curves: Polylines
    energy: Float[Array, " curves"]
    direction: Polylines
    rate: Float[Array, " curves"]
    promise: Float[Array, " curves"]
    """The fall in energy that a whole step would give, to first order."""


@compiled
def geodesics(manifold: Any, z_init: Latent, z_end: Latent, *, n_points: int = 64, max_steps: int = 200) -> Record:
    """The shortest curve that can be found between each column of `z_init` and that of `z_end`.

    The search starts from the straight line and from four arcs, so a curve can bend in any coordinate and
    can find its way round an obstacle. Each result is a local minimum of the energy.

    Args:
        manifold: An `RHVAE` or the result of `update_metric`, for a learnt metric. A decoder, a model that has
            one, or a function of one latent vector, for its pullback.
        z_init: The starting points, of shape `(latent, pairs)`, or one point.
        z_end: The end points, of the same shape.
        n_points: The number of points on each curve.
        max_steps: The most steps that the search takes.

    Returns:
        `(curves, length, energy)`. `curves[:, :, i]` runs from the i-th start to its end at constant speed, in
        unit time. `length` is the geodesic distance, and `energy` is that of `NeuralGeodesics.curve_energy`.
    """
    checks.same_shape(z_init=z_init, z_end=z_end)
    checks.not_empty(z_init, "z_init")
    scope.require(jnp.isfinite(z_init - z_end).all(), ValueError, "z_init and z_end must be finite, got NaN or Inf")
    space, n = _space_of(manifold), checks.integer(n_points, "n_points", least=3)

    def shortest(ends: tuple[Array, Array]) -> Record:
        search = _descend(space, _arcs(*ends, n), checks.integer(max_steps, "max_steps", least=0))
        pairs = ends[0].shape[1]
        chosen = search.energy.reshape(len(_BOWS), pairs).argmin(0) * pairs + jnp.arange(pairs)
        curves = search.curves[..., chosen]
        return record(
            curves=curves, length=jnp.sqrt(space.squared_lengths(curves)).sum(0), energy=search.energy[chosen]
        )

    ends = z_init.reshape(len(z_init), -1), z_end.reshape(len(z_end), -1)
    found = in_blocks(shortest, ends, _NODES_AT_ONCE // (n * len(_BOWS)))
    return found if z_init.ndim > 1 else jax.tree.map(lambda array: array[..., 0], found)


def metric_of(manifold: Any, z: Latent) -> Array:
    """The metric that `geodesics` uses for `manifold`, at a batch of points."""
    return _space_of(manifold).metric(z)


def _space_of(manifold: Any) -> _LearntMetric | _Pullback:
    if isinstance(manifold, RHVAE | tuple | dict):
        return _LearntMetric(manifold)
    decoder = getattr(manifold, "vae", manifold)
    decoder = decoder if isinstance(decoder, AbstractDecoder) else getattr(decoder, "decoder", decoder)
    checks.function(decoder, "manifold")
    return _Pullback(decoder)


def _midpoints(curves: Polylines) -> Segments:
    return (curves[:, 1:] + curves[:, :-1]) / 2


def _arcs(start: Array, end: Array, n: int) -> Polylines:
    """For each bow, an arc between every pair. A skew-symmetric matrix turns the chord by a right angle."""
    chord, t = end - start, jnp.linspace(0, 1, n, dtype=start.dtype)[:, None]
    upper = np.triu(np.cos(np.arange(len(chord) ** 2).reshape(len(chord), -1)), 1)
    sideways = (upper - upper.T).astype(start.dtype) @ chord
    sideways *= jnp.linalg.norm(chord, axis=0) / jnp.maximum(jnp.linalg.norm(sideways, axis=0), 1e-30)
    line = start[:, None] * (1 - t) + end[:, None] * t
    return jnp.concatenate([line + 4 * bow * t * (1 - t) * sideways[:, None] for bow in _BOWS], axis=-1)


def _descend(space: _LearntMetric | _Pullback, curves: Polylines, max_steps: int) -> _Search:
    n_latent, n_segments = len(curves), curves.shape[1] - 1

    def energies(curves: Polylines) -> Array:
        return n_segments / 2 * space.squared_lengths(curves).sum(0)

    def examine(curves: Polylines, rate: Array) -> _Search:
        energy, pullback = jax.vjp(scope.repeated(energies), curves)
        (by_node,) = pullback(jnp.ones_like(energy))
        by_segment = jax.lax.cumsum(by_node[:, 1:].at[:, -1].set(0), axis=1, reverse=True)
        G = space.metric(_midpoints(curves))
        floor = 1e-4 * jnp.trace(G).mean(0) + 1e-20  # a pullback may be singular
        compliance = inverse(G + floor * jnp.eye(n_latent, dtype=G.dtype)[..., None, None]) / n_segments
        tension = times(inverse(compliance.sum(2)), times(compliance, by_segment).sum(1))
        change = times(compliance, tension[:, None] - by_segment)
        direction = jnp.pad(jnp.cumsum(change[:, :-1], 1), ((0, 0), (1, 1), (0, 0)))
        return _Search(curves, energy, direction, rate, -(direction * by_node).sum((0, 1)))

    def step(carry: tuple[int, _Search]) -> tuple[int, _Search]:
        count, old = carry
        new = examine(old.curves + old.rate * old.direction, jnp.minimum(1.5 * old.rate, 1.5))
        better = new.energy < old.energy - 0.1 * old.rate * old.promise
        return count + 1, jax.tree.map(lambda a, b: jnp.where(better, a, b), new, old._replace(rate=old.rate / 2))

    def unfinished(carry: tuple[int, _Search]) -> Array:
        count, search = carry
        return (count < max_steps) & jnp.any(search.rate * search.promise > _TOLERANCE * search.energy)

    start = examine(curves, jnp.ones(curves.shape[-1], curves.dtype))
    return jax.lax.while_loop(unfinished, scope.repeated(step), (0, start))[1]
