"""Geodesics between many pairs of points at once.

A curve is a polyline, and its energy is minimised over the segments. Each gradient step is preconditioned by
the metric of its segment and projected so that the segments still join the end points. That solves a constant
metric in one step, and a smooth one in tens. Coarse curves from several starts find the best route, and only
that one is refined.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .._core import scope
from .._core.compilation.compiled import compiled
from .._core.inputs import checks
from ..results import Geodesics
from ..RHVAEs import RHVAE, metric_tensor
from ..RHVAEs.metric import parameters_of
from ..RHVAEs.storage import UNCONDITIONAL
from ..typing import Array, Condition, Latent, Options
from ..utils._blocks import in_blocks
from ..utils._factorise import inverse
from ..utils._linalg import times, vec_mat_vec_batched
from .pullback import Manifold, check_manifold, condition_of, embedding, pullback_metric

Polylines = Float[Array, "latent nodes curves"]
Segments = Float[Array, "latent segments curves"]
Metrics = Float[Array, "latent latent segments curves"]
SquaredLengths = Float[Array, "segments curves"]
PerCurve = Float[Array, " curves"]

_BOWS = (0.0, 0.25, -0.25, 0.6, -0.6)  # of the starting curves, relative to the distance of their ends
_SCOUT_POINTS, _SCOUT_STEPS = 24, 40  # enough to tell which of them leads furthest down
_NODES_AT_ONCE = 1024  # a block takes as many steps as its slowest curve
_TOLERANCE = 1e-5  # on the relative fall in energy
_INERTIA = 0.9


@dataclasses.dataclass(frozen=True)
class _LearntMetric:
    parameters: Any

    def metric(self, z: Segments) -> Metrics:
        return metric_tensor(z.reshape(len(z), -1), self.parameters).reshape(len(z), *z.shape)

    def measure(self, curves: Polylines) -> tuple[SquaredLengths, Metrics]:
        """By Simpson's rule, so that a long segment gains little by leaping over a ridge."""
        points = jnp.concatenate([curves, _midpoints(curves)], axis=1)
        ends, middles = jnp.split(self.metric(points), [curves.shape[1]], axis=2)
        steps, G = jnp.diff(curves, axis=1), (ends[:, :, :-1] + 4 * middles + ends[:, :, 1:]) / 6
        return vec_mat_vec_batched(steps, G, steps), G


@dataclasses.dataclass(frozen=True)
class _Pullback:
    manifold: Any
    condition: Condition = None
    """That of each pair of end points."""

    def _conditions(self, z: Array) -> Condition:
        return None if self.condition is None else jnp.tile(self.condition, z[0].size // self.condition.shape[-1])

    def metric(self, z: Segments) -> Metrics:
        return pullback_metric(self.manifold, z.reshape(len(z), -1), condition=self._conditions(z)).reshape(
            len(z), *z.shape
        )

    def measure(self, curves: Polylines) -> tuple[SquaredLengths, Metrics]:
        """By the chords between decoded nodes, which unlike the metric are continuous for a ReLU network."""
        points = embedding(self.manifold, curves.reshape(len(curves), -1), self._conditions(curves))
        points = points.reshape(-1, *curves.shape[1:])
        return jnp.square(jnp.diff(points, axis=1)).sum(0), self.metric(_midpoints(jax.lax.stop_gradient(curves)))


class _Search(NamedTuple):
    """The best curves so far, and the step to try next: `rate` times `direction`, plus `momentum`."""

    curves: Polylines
    length: PerCurve
    energy: PerCurve
    direction: Polylines
    momentum: Polylines
    rate: PerCurve
    promise: PerCurve
    """The fall in energy that a whole step would give, to first order."""


@compiled
def geodesics(
    manifold: Manifold | Options,
    z_init: Latent,
    z_end: Latent,
    *,
    condition: Condition = None,
    n_points: int = 64,
    max_steps: int = 200,
) -> Geodesics:
    """The shortest curve that can be found between each column of `z_init` and that of `z_end`.

    The search starts from the straight line and from four arcs, so a curve can bend in any coordinate and
    can find its way round an obstacle. Each result is a local minimum of the energy.

    Args:
        manifold: An `RHVAE` or the result of `update_metric`, for a learnt metric. A decoder, a model that has
            one, or a function of one latent vector, for its pullback.
        z_init: The starting points, of shape `(latent, pairs)`, or one point.
        z_end: The end points, of the same shape.
        condition: That of each pair, for a conditional model.
        n_points: The number of points on each curve.
        max_steps: The most steps that the search takes.

    Returns:
        `(curves, length, energy)`. `curves[:, :, i]` runs from the i-th start to its end at constant speed, in
        unit time. `length` is the geodesic distance, and `energy` is that of `NeuralGeodesics.curve_energy`.
    """
    space, n = _space_of(manifold, condition), checks.integer(n_points, "n_points", least=3)
    n_latent = len(parameters_of(manifold)[0]) if isinstance(space, _LearntMetric) else None
    checks.points(z_init, "z_init", n_latent)
    checks.points(z_end, "z_end", n_latent)
    checks.same_shape(z_init=z_init, z_end=z_end)
    checks.not_empty(z_init, "z_init")
    scope.require(jnp.isfinite(z_init - z_end).all(), ValueError, "z_init and z_end must be finite, got NaN or Inf")
    checks.integer(max_steps, "max_steps", least=0)

    def scout(block: tuple[Array, Array, Condition]) -> Polylines:
        start, end, condition = block
        arcs = _arcs(start, end, _SCOUT_POINTS)
        return _best(_descend(_space_of(manifold, condition), arcs, min(max_steps, _SCOUT_STEPS)))

    def refine(block: tuple[Polylines, Condition]) -> Geodesics:
        search = _descend(_space_of(manifold, block[1]), _resampled(block[0], n), max_steps)
        return Geodesics(search.curves, search.length, search.energy)

    pairs = z_init.reshape(len(z_init), -1), z_end.reshape(len(z_end), -1), condition_of(z_init, condition)
    rough = in_blocks(scout, pairs, _NODES_AT_ONCE // (_SCOUT_POINTS * len(_BOWS)))
    found = in_blocks(refine, (rough, pairs[2]), _NODES_AT_ONCE // n)
    return found if z_init.ndim > 1 else jax.tree.map(lambda array: array[..., 0], found)


@compiled
def metric_of(manifold: Any, z: Latent, *, condition: Condition = None) -> Array:
    """The metric that `geodesics` uses for `manifold`, at a batch of points."""
    return _space_of(manifold, condition_of(z, condition)).metric(z)


def _space_of(manifold: Any, condition: Condition) -> _LearntMetric | _Pullback:
    if not isinstance(manifold, RHVAE | tuple | dict):
        check_manifold(manifold)
        return _Pullback(manifold, condition)
    if condition is not None:
        raise TypeError(UNCONDITIONAL)
    return _LearntMetric(manifold)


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


def _best(search: _Search) -> Polylines:
    """For each pair, the lowest of the curves that started as its `_arcs`."""
    energies = search.energy.reshape(len(_BOWS), -1)
    # Of searches that tie, the one from the straight line has usually converged furthest.
    ties = energies <= jnp.nanmin(energies, 0) * (1 + _TOLERANCE)
    return search.curves[..., ties.argmax(0) * ties.shape[1] + jnp.arange(ties.shape[1])]


def _resampled(curves: Polylines, n: int) -> Polylines:
    """The same curves with `n` nodes, by linear interpolation."""
    old = curves.shape[1]
    weights = np.maximum(0, 1 - np.abs(np.linspace(0, old - 1, n)[:, None] - np.arange(old)))
    return jnp.einsum("no,loc->lnc", weights.astype(curves.dtype), curves)


def _direction(gradient: Polylines, G: Metrics) -> Polylines:
    """Newton's step for the nodes if each segment's metric were constant: a chain of springs between fixed ends."""
    by_segment = jax.lax.cumsum(jnp.asarray(gradient)[:, 1:].at[:, -1].set(0), axis=1, reverse=True)
    floor = 1e-4 * jnp.trace(G).mean(0) + 1e-20  # a pullback may be singular
    compliance = inverse(G + floor * jnp.eye(len(G), dtype=G.dtype)[..., None, None]) / G.shape[2]
    tension = times(inverse(compliance.sum(2)), times(compliance, by_segment).sum(1))
    change = times(compliance, tension[:, None] - by_segment)
    return jnp.pad(jnp.cumsum(change[:, :-1], 1), ((0, 0), (1, 1), (0, 0)))


def _descend(space: _LearntMetric | _Pullback, curves: Polylines, max_steps: int) -> _Search:
    """Lowers the energy of each curve at its own rate, which grows after a good step and halves after a bad one."""

    def total_energy(curves: Polylines) -> tuple[Array, tuple[PerCurve, PerCurve, Metrics]]:
        squares, G = space.measure(curves)
        energy = len(squares) / 2 * squares.sum(0)
        return energy.sum(), (jnp.sqrt(squares).sum(0), energy, G)

    def step(carry: tuple[int, _Search]) -> tuple[int, _Search]:
        count, old = carry
        curves = old.curves + old.rate * old.direction + old.momentum
        gradient, (length, energy, G) = jax.grad(scope.repeated(total_energy), has_aux=True)(curves)
        direction, momentum = _direction(gradient, G), _INERTIA * (curves - old.curves)
        momentum *= (momentum * gradient).sum((0, 1)) < 0  # only while it still leads downhill
        promise = -(direction * gradient).sum((0, 1))
        new = _Search(curves, length, energy, direction, momentum, jnp.minimum(1.5 * old.rate, 1), promise)
        retry = old._replace(rate=old.rate / 2, momentum=0 * momentum)
        better = (count == 0) | (energy < old.energy - 0.1 * old.rate * old.promise)
        return count + 1, jax.tree.map(lambda a, b: jnp.where(better, a, b), new, retry)

    def unfinished(carry: tuple[int, _Search]) -> Array:
        count, search = carry
        return (count <= max_steps) & jnp.any(search.rate * search.promise > _TOLERANCE * search.energy)

    # The first step goes nowhere and only measures the curves, so that the metric is compiled once.
    ones = jnp.ones_like(curves[0, 0])
    start = _Search(
        curves, length=ones, energy=ones, direction=0 * curves, momentum=0 * curves, rate=ones, promise=ones
    )
    return jax.lax.while_loop(unfinished, scope.repeated(step), (0, start))[1]
