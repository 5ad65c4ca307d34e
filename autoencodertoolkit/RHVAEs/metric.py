"""The learnt metric: G⁻¹(z) = (1/N) Σᵢ LᵢLᵢᵀ exp(-‖z - cᵢ‖² / T²) + λI, over N centroids."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
from jaxtyping import Float

from .._core.compilation.compiled import compiled
from .._core.compilation.padding import by_sample
from .._core.inputs import checks
from .._core.inputs.forms import call_forms
from .._core.inputs.names import record_from
from ..Flux.layers.activations import Activation
from ..Flux.layers.containers import AnyLayer, Layer
from ..Flux.layers.initialisers import Initialiser, glorot_uniform
from ..layers.networks import Network, check_sizes, head, stack
from ..results import Factor
from ..training import AbstractModel
from ..typing import Array, Latent, Options, PerSample, Samples
from ..utils._blocks import in_blocks
from ..utils._factorise import Matrices, inverse
from ..utils._gaussian import LOG_2PI
from ..utils._linalg import squared_distances, vec_mat_vec_batched, vec_to_ltri

_WEIGHTS_AT_ONCE = 2**18  # a block of them stays in the processor's cache


class MetricChain(Network):
    """Maps data to the factor L of the metric."""

    mlp: AnyLayer
    diag: AnyLayer
    lower: AnyLayer

    @overload
    def __init__(
        self, n_input: int, n_latent: int, metric_neurons: Sequence[int], metric_activation: Sequence[Activation],
        output_activation: Activation, *, init: Initialiser = glorot_uniform,
    ) -> None:  # fmt: skip
        """Dense hidden layers, then heads for the logarithm of L's diagonal and for its lower triangle."""
        check_sizes(n_input, n_latent)
        mlp = stack(n_input, metric_neurons, metric_activation, init, "metric")
        self.hold(mlp, *(head(mlp, n, output_activation, init) for n in (n_latent, n_latent * (n_latent - 1) // 2)))

    @overload
    def __init__(self, mlp: Layer, diag: Layer, lower: Layer) -> None:
        """From layers."""
        self.hold(mlp, diag, lower)

    @call_forms
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    @overload
    def __call__(self, x: Samples, *, matrix: Literal[False] = False) -> Factor: ...

    @overload
    def __call__(self, x: Samples, *, matrix: bool) -> Matrices: ...

    @compiled
    def __call__(self, x: Samples, *, matrix: bool = False) -> Any:
        """Returns `(diag, lower)`, or with `matrix=True` the lower triangular L."""
        hidden = self.mlp(x)
        diag, lower = jnp.exp(self.diag(hidden)), self.lower(hidden)
        return vec_to_ltri(diag, lower) if matrix else Factor(diag, lower)


@compiled
@by_sample(z=2)
def G_inv(
    z: Latent,
    metric: AbstractModel | Options | Array,
    M: Array | None = None,
    T: float | None = None,
    lambda_: float | None = None,
) -> Matrices:
    """The inverse metric at each point: `G_inv(z, rhvae)` or `G_inv(z, centroids_latent, M, T, λ)`.

    An `RHVAE` gives its stored metric. The result of `update_metric` may stand in its place.
    """
    centroids, M, T, lambda_ = parameters_of(*(part for part in (metric, M, T, lambda_) if part is not None))
    checks.points(z, "z", len(centroids))
    return _with_floor(_weighted_mean(z, centroids, M, T), lambda_, z)


def G_inv_and_slope(z: Latent, metric: Any) -> tuple[Matrices, Float[Array, "latent latent latent *batch"]]:
    """G⁻¹ and ∂G⁻¹ᵢⱼ/∂zₖ = -(2/T²) ⟨M exp(-‖z - c‖² / T²) (zₖ - cₖ)⟩, from one pass over the centroids."""
    centroids, M, T, lambda_ = parameters_of(metric)
    centre = jax.lax.stop_gradient(centroids.mean(1))
    moments = M[:, :, None] * jnp.vstack([jnp.ones_like(centroids[0]), centroids - centre[:, None]])
    mean, first = jnp.split(_weighted_mean(z, centroids, moments, T), [1], 2)
    return _with_floor(mean[:, :, 0], lambda_, z), 2 / T**2 * (first - mean * (z.T - centre).T)


def _weighted_mean(z: Latent, centroids: Array, values: Float[Array, "... centroids"], T: float) -> Array:
    """⟨value · exp(-‖z - c‖² / T²)⟩ over the centroids, for each point."""
    n_centroids = centroids.shape[1]
    entries = values.reshape(-1, n_centroids) / n_centroids

    # Computing the weights again for the gradient is faster than storing them.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def mean(points: Float[Array, "latent n"]) -> Float[Array, "entries n"]:
        return entries @ jnp.exp(squared_distances(points, centroids) * (-1 / T**2)).T

    return in_blocks(mean, z.reshape(len(z), -1), _WEIGHTS_AT_ONCE // n_centroids).reshape(
        values.shape[:-1] + z.shape[1:]
    )


def _with_floor(G: Matrices, lambda_: float, z: Latent) -> Matrices:
    return G + lambda_ * jnp.eye(len(z), dtype=z.dtype).reshape(len(z), len(z), *(1,) * (z.ndim - 1))


@compiled
@by_sample(z=2)
def metric_tensor(z: Latent, metric_param: AbstractModel | Options) -> Matrices:
    """The metric G at each point, from an `RHVAE` or the result of `update_metric`."""
    return inverse(G_inv(z, metric_param))


@compiled
@by_sample(rho=2, Ginv=3, logdetG=1)
def riemannian_logprior(rho: Latent, Ginv: Matrices, logdetG: PerSample) -> PerSample:
    """log N(ρ; 0, G) = -½ (d log 2π + log det G + ρᵀG⁻¹ρ)."""
    quadratic = vec_mat_vec_batched(rho, Ginv, rho)
    if jnp.shape(logdetG) != quadratic.shape:
        raise ValueError(
            f"logdetG must have a number for each sample, shape {quadratic.shape}, got {jnp.shape(logdetG)}"
        )
    return -0.5 * (len(rho) * LOG_2PI + logdetG + quadratic)


def parameters_of(*metric: Any) -> tuple[Array, Array, float, float]:
    """`(centroids_latent, M, T, λ)`, from any form in which `G_inv` takes them."""
    if len(metric) == 1:
        given = metric[0].stored_metric() if hasattr(type(metric[0]), "stored_metric") else metric[0]
        fields = record_from(given) if isinstance(given, tuple | dict) else given
        if hasattr(fields, "centroids_latent"):
            metric = fields.centroids_latent, fields.M, fields.T, fields.lambda_
    if len(metric) != 4:
        expected = "an RHVAE, the result of update_metric, or (centroids_latent, M, T, lambda_)"
        raise TypeError(f"the metric must be {expected}, got ({', '.join(map(checks.describe, metric))})")
    centroids, M, T, lambda_ = metric
    if centroids.ndim != 2 or M.shape != (len(centroids), *centroids.shape):
        raise ValueError(
            "centroids_latent and M must have shapes (latent, centroids) and (latent, latent, centroids), "
            f"got {centroids.shape} and {M.shape}"
        )
    return centroids, M, T, lambda_
