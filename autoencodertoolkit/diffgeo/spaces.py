"""What gives the latent space its lengths: a learnt metric, a user's own, or a decoder."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Float

from .._core import scope
from .._core.compilation.compiled import compiled
from .._core.compilation.padding import by_sample
from .._core.inputs import checks
from ..RHVAEs import RHVAE, metric_tensor
from ..RHVAEs.metric import parameters_of
from ..RHVAEs.storage import UNCONDITIONAL
from ..typing import Array, Condition, Latent
from ..utils._factorise import inverse
from ..utils._linalg import slogdet, vec_mat_vec_batched
from .pullback import check_manifold, condition_of, embedding, pullback_metric

Polylines = Float[Array, "latent nodes curves"]
Segments = Float[Array, "latent segments curves"]
Metrics = Float[Array, "latent latent segments curves"]
SquaredLengths = Float[Array, "segments curves"]
MetricFunction = Callable[[Any], Any]
"""`G(z)`: the positive definite matrix at one latent vector."""


@dataclasses.dataclass(frozen=True)
class MetricField:
    """A metric that is known at every point. `at` gives it for the columns of a matrix."""

    at: Callable[[Latent], Array]
    n_latent: int | None = None

    def metric(self, z: Segments) -> Metrics:
        return self.at(z.reshape(len(z), -1)).reshape(len(z), *z.shape)

    def measure(self, curves: Polylines) -> tuple[SquaredLengths, Metrics]:
        """By Simpson's rule, so that a long segment gains little by leaping over a ridge."""
        points = jnp.concatenate([curves, _midpoints(curves)], axis=1)
        ends, middles = jnp.split(self.metric(points), [curves.shape[1]], axis=2)
        steps, G = jnp.diff(curves, axis=1), (ends[:, :, :-1] + 4 * middles + ends[:, :, 1:]) / 6
        return vec_mat_vec_batched(steps, G, steps), G


@dataclasses.dataclass(frozen=True)
class Pullback:
    """The lengths of what a decoder makes of a curve."""

    manifold: Any
    condition: Condition = None
    """That of each curve."""
    n_latent: None = None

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


Space = MetricField | Pullback


def space_of(manifold: Any, metric: MetricFunction | None, condition: Condition) -> Space:
    """The space for the arguments that all of `diffgeo` takes."""
    if metric is not None and manifold is not None:
        raise TypeError(f"expected a manifold or a metric, got both: {checks.describe(manifold)} and a metric")
    if metric is None and not isinstance(manifold, RHVAE | tuple | dict):
        check_manifold(manifold)
        return Pullback(manifold, condition)
    if condition is not None:
        raise TypeError(UNCONDITIONAL if metric is None else "condition needs a conditional model, got a metric")
    if metric is None:
        return MetricField(lambda z: metric_tensor(z, manifold), len(parameters_of(manifold)[0]))
    checks.function(metric, "metric")

    def at(z: Latent) -> Array:
        G = jax.vmap(scope.repeated(lambda point: jnp.asarray(metric(point), z.dtype)), 1, -1)(z)
        if G.shape != (len(z), *z.shape):
            raise ValueError(
                f"metric must give a {len(z)}×{len(z)} matrix for a latent vector, got shape {G.shape[:-1]}"
            )
        return G

    return MetricField(at)


def located(manifold: Any, metric: MetricFunction | None, *points: Any) -> tuple[Any, ...]:
    """The manifold and the points of a call. With a `metric` there is none, and the points may come first."""
    given = [value for value in (manifold, *points) if value is not None]
    return (None, *given) if metric is not None and len(given) == len(points) else (manifold, *points)


def check_points(space: Space, **points: Any) -> None:
    """Requires finite points of one shape, at which a user's metric is positive definite."""
    for argument, z in points.items():
        checks.points(z, argument, space.n_latent)
        checks.not_empty(z, argument)
    checks.same_shape(**points)
    z = jnp.stack(list(points.values()), 1)
    scope.require(jnp.isfinite(z).all(), ValueError, f"{' and '.join(points)} must be finite, got NaN or Inf")
    if isinstance(space, MetricField) and space.n_latent is None:
        G = space.metric(z[:, :1] if "v" in points else z)
        symmetric = jnp.abs(G - G.swapaxes(0, 1)).max() <= 1e-4 * jnp.abs(G).max()
        message = "metric must give a symmetric positive definite matrix, got another at one of the points"
        scope.require(symmetric & jnp.isfinite(slogdet(G)).all(), ValueError, message)


@compiled
@by_sample(z=2)
def metric_of(manifold: Any, z: Latent, *, metric: MetricFunction | None = None, condition: Condition = None) -> Array:
    """The metric at a batch of points."""
    return space_of(manifold, metric, condition_of(z, condition)).metric(z)


def regular_inverse(G: Array, scale: Array) -> Array:
    """G⁻¹, also where a pullback is singular: beside `scale`, a smaller eigenvalue counts as that."""
    return inverse(G + (scale + 1e-20) * jnp.eye(len(G), dtype=G.dtype).reshape(G.shape[:2] + (1,) * (G.ndim - 2)))


def _midpoints(curves: Polylines) -> Segments:
    return (curves[:, 1:] + curves[:, :-1]) / 2
