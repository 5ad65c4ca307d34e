"""The exponential and logarithmic maps, between the end of a geodesic and the velocity with which it starts.

Both use the energy of a polyline that `geodesics` minimises, so each undoes the other. It needs no derivative of the
metric, which a ReLU decoder lacks.
"""

from typing import Any

import jax
import jax.numpy as jnp

from .._core import scope
from .._core.compilation.compiled import compiled
from .._core.compilation.padding import by_sample
from .._core.inputs import checks
from ..typing import Array, Condition, Latent, Options
from ..utils._linalg import times
from .bulk import geodesics
from .pullback import Manifold, condition_of
from .spaces import MetricFunction, Space, check_points, located, regular_inverse, space_of

_ITERATIONS = 6


@compiled
@by_sample(z=2, v=2)
def exp_map(
    manifold: Manifold | Options | Array = None, z: Latent | None = None, v: Latent | None = None, *,
    metric: MetricFunction | None = None, condition: Condition = None, n_points: int = 64,
) -> Latent:  # fmt: skip
    """Where the geodesic that leaves each column of `z` with the velocity `v` is after unit time.

    It takes `n_points - 1` steps of a variational integrator (Marsden & West 2001), with an error that falls as their
    square. The other arguments are those of `geodesics`.
    """
    manifold, start, velocity = located(manifold, metric, z, v)
    check_points(space_of(manifold, metric, condition), z=start, v=velocity)
    space, steps = (
        space_of(manifold, metric, condition_of(start, condition)),
        checks.integer(n_points, "n_points", 2) - 1,
    )
    here, velocity = start.reshape(len(start), -1), velocity.reshape(len(start), -1)

    def step(_: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        here, momentum = state

        def settle(_: Any, guess: tuple[Array, Array]) -> tuple[Array, Array]:
            """Towards the next node, at which the segment leaves with this momentum."""
            leaving, arriving, G = _momenta(space, here, guess[0])
            return guess[0] + _velocity(G, momentum - leaving), arriving

        return jax.lax.fori_loop(0, _ITERATIONS, scope.repeated(settle), (here, momentum))

    momentum = times(space.metric(here), velocity / steps)
    return jax.lax.fori_loop(0, steps, scope.repeated(step), (here, momentum))[0].reshape(start.shape)


@compiled
def log_map(
    manifold: Manifold | Options | Array = None, z: Latent | None = None, z_end: Latent | None = None, *,
    metric: MetricFunction | None = None, condition: Condition = None, n_points: int = 64,
) -> Latent:  # fmt: skip
    """The velocity with which the geodesic from `z` to `z_end` starts. Its length in the metric is their distance.

    The arguments are those of `geodesics`.
    """
    manifold, start, end = located(manifold, metric, z, z_end)
    found = geodesics(manifold, start, end, metric=metric, condition=condition, n_points=n_points, tolerance=1e-8)
    space, curves = (
        space_of(manifold, metric, condition_of(start, condition)),
        found.curves.reshape(len(start), n_points, -1),
    )
    momentum = _momenta(space, curves[:, 0], curves[:, 1])[0] * (n_points - 1)
    return _velocity(space.metric(curves[:, 0]), momentum).reshape(start.shape)


def _momenta(space: Space, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The momenta with which the segments from `a` to `b` leave and arrive, and their metrics."""

    def action(segment: Array) -> tuple[Array, Array]:
        squares, G = space.measure(segment)
        return squares.sum() / 2, G[:, :, 0]

    gradient, G = jax.grad(scope.repeated(action), has_aux=True)(jnp.stack([a, b], 1))
    return -gradient[:, 0], gradient[:, 1], G


def _velocity(G: Array, momentum: Array) -> Array:
    return times(regular_inverse(G, 1e-7 * jnp.trace(G)), momentum)
