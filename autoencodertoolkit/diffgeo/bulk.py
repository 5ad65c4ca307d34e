"""Geodesics between many pairs of points at once.

A curve is a polyline, and its energy is minimised over the segments. Each gradient step is preconditioned by
the metric of its segment and projected so that the segments still join the end points. That solves a constant
metric in one step, and a smooth one in tens. Coarse curves from several starts find the best route, and only
that one is refined.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .._core import scope
from .._core.compilation.compiled import compiled
from .._core.inputs import checks
from ..results import Geodesics
from ..typing import Array, Condition, Latent, Options
from ..utils._blocks import in_blocks
from ..utils._factorise import inverse
from ..utils._linalg import times
from .pullback import Manifold, condition_of
from .spaces import MetricFunction, Metrics, Polylines, Space, check_points, located, regular_inverse, space_of

PerCurve = Float[Array, " curves"]

_BOWS = (0.0, 0.25, -0.25, 0.6, -0.6)  # of the starting curves, relative to the distance of their ends
_SCOUT_POINTS, _SCOUT_STEPS = 24, 40  # enough to tell which of them leads furthest down
_NODES_AT_ONCE = 1024  # a block takes as many steps as its slowest curve
_TOLERANCE = 1e-5  # on the relative fall in energy
_INERTIA = 0.9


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
    manifold: Manifold | Options | Array = None, z_init: Latent | None = None, z_end: Latent | None = None, *,
    metric: MetricFunction | None = None, condition: Condition = None, n_points: int = 64, max_steps: int = 200,
    tolerance: float = _TOLERANCE,
) -> Geodesics:  # fmt: skip
    """The shortest curve that can be found between each column of `z_init` and that of `z_end`.

    The search starts from the straight line and from four arcs, so a curve can bend in any coordinate and
    can find its way round an obstacle. Each result is a local minimum of the energy.

    Args:
        manifold: An `RHVAE` or the result of `update_metric`, for a learnt metric. A decoder, a model that has
            one, or a function of one latent vector, for its pullback.
        z_init: The starting points, of shape `(latent, pairs)`, or one point.
        z_end: The end points, of the same shape.
        metric: Your own metric in place of a manifold, as in `geodesics(z_init, z_end, metric=G)`. `G(z)` is
            the matrix at one latent vector.
        condition: That of each pair, for a conditional model.
        n_points: The number of points on each curve.
        max_steps: The most steps that the search takes.
        tolerance: The relative fall in energy below which it stops.

    Returns:
        `(curves, length, energy)`. `curves[:, :, i]` runs from the i-th start to its end at constant speed, in
        unit time. `length` is the geodesic distance, and `energy` is that of `NeuralGeodesics.curve_energy`.
    """
    manifold, start, end = located(manifold, metric, z_init, z_end)
    check_points(space_of(manifold, metric, condition), z_init=start, z_end=end)
    n = checks.integer(n_points, "n_points", least=3)
    checks.integer(max_steps, "max_steps", least=0)

    def scout(block: tuple[Array, Array, Condition]) -> Polylines:
        start, end, condition = block
        arcs = _arcs(start, end, _SCOUT_POINTS)
        return _best(descend(space_of(manifold, metric, condition), arcs, min(max_steps, _SCOUT_STEPS)))

    def refine(block: tuple[Polylines, Condition]) -> Geodesics:
        search = descend(space_of(manifold, metric, block[1]), resampled(block[0], n), max_steps, tolerance)
        return Geodesics(search.curves, search.length, search.energy)

    pairs = start.reshape(len(start), -1), end.reshape(len(end), -1), condition_of(start, condition)
    rough = in_blocks(scout, pairs, _NODES_AT_ONCE // (_SCOUT_POINTS * len(_BOWS)))
    found = in_blocks(refine, (rough, pairs[2]), _NODES_AT_ONCE // n)
    return found if start.ndim > 1 else jax.tree.map(lambda array: array[..., 0], found)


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


def resampled(curves: Polylines, n: int) -> Polylines:
    """The same curves with `n` nodes, by linear interpolation."""
    old = curves.shape[1]
    weights = np.maximum(0, 1 - np.abs(np.linspace(0, old - 1, n)[:, None] - np.arange(old)))
    return jnp.einsum("no,loc->lnc", weights.astype(curves.dtype), curves)


def _direction(gradient: Polylines, G: Metrics) -> Polylines:
    """Newton's step for the nodes if each segment's metric were constant: a chain of springs between fixed ends."""
    by_segment = jax.lax.cumsum(jnp.asarray(gradient)[:, 1:].at[:, -1].set(0), axis=1, reverse=True)
    compliance = regular_inverse(G, 1e-4 * jnp.trace(G).mean(0)) / G.shape[2]
    tension = times(inverse(compliance.sum(2)), times(compliance, by_segment).sum(1))
    change = times(compliance, tension[:, None] - by_segment)
    return jnp.pad(jnp.cumsum(change[:, :-1], 1), ((0, 0), (1, 1), (0, 0)))


def descend(space: Space, curves: Polylines, max_steps: int, tolerance: float = _TOLERANCE) -> _Search:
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
        return (count <= max_steps) & jnp.any(search.rate * search.promise > tolerance * search.energy)

    # The first step goes nowhere and only measures the curves, so that the metric is compiled once.
    ones = jnp.ones_like(curves[0, 0])
    start = _Search(
        curves, length=ones, energy=ones, direction=0 * curves, momentum=0 * curves, rate=ones, promise=ones
    )
    return jax.lax.while_loop(unfinished, scope.repeated(step), (0, start))[1]
