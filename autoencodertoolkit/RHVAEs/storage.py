"""The fields of an RHVAE, and how its stored metric follows its networks."""

import math
from typing import TYPE_CHECKING, Any, overload

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .._core import scope
from .._core.compilation.compiled import compiled
from .._core.compilation.derived import derived
from .._core.inputs import checks
from .._core.inputs.arrays import is_traced, parameter
from .._core.inputs.forms import call_forms
from .._core.inputs.names import record_from
from .._core.mutation.graph import arrays_of, dtype_of, map_arrays
from .._core.mutation.module import fields_of, replacement
from ..results import Metric
from ..typing import Array, Data, Options
from ..utils._linalg import gram
from ..VAEs import VAE, AbstractVAEVariant, D, E
from .metric import MetricChain

_METRIC = "centroids_latent", "L", "M"
UNCONDITIONAL = "an RHVAE takes no condition, as each of its centroids has one place in the latent space: use an HVAE"
_NOT_GIVEN = np.full(2, -1.0)


class MetricVAE(AbstractVAEVariant[E, D]):
    """What an `RHVAE` holds.

    `centroids_latent`, `L` and `M` are the stored metric. They are what the networks give now, unless they were
    given: by the constructor, a file, an assignment or `update_metric_`. Then they stand until a weight of the
    encoder or the metric chain, or a centroid, changes.

    Attributes:
        metric_chain: Maps data to a factor L of the metric.
        centroids_data: The samples at whose latent positions the metric is anchored.
        centroids_latent: Those positions.
        L: Their factors.
        M: LLᵀ.
        T: The distance over which a centroid acts.
        lambda_: G⁻¹ tends to λI far from all centroids.
        exact_dynamics: Whether the flow and the loss are those of the paper rather than Julia's.
        given_for: The checksum of the networks for which the metric was given.
    """

    metric_chain: MetricChain
    centroids_data: Float[Array, "*features centroids"]
    centroids_latent: Float[Array, "latent centroids"]
    L: Float[Array, "latent latent centroids"]
    M: Float[Array, "latent latent centroids"]
    T: float = eqx.field(static=True)
    lambda_: float = eqx.field(static=True)
    exact_dynamics: bool = eqx.field(static=True)
    given_for: Float[Array, "2"]

    auxiliary = ("centroids_data", *_METRIC, "T", "lambda_", "exact_dynamics", "given_for")

    @overload
    def __init__(
        self, vae: VAE[E, D], metric_chain: MetricChain, centroids_data: Data, T: float, lambda_: float, *,
        exact_dynamics: bool = True,
    ) -> None:  # fmt: skip
        """With the metric that the networks give."""
        self._start(vae, metric_chain, centroids_data, exact_dynamics)
        self._set_scales(T, lambda_)

    @overload
    def __init__(
        self, vae: VAE[E, D], metric_chain: MetricChain, centroids_data: Data, centroids_latent: Array | list[Any],
        L: Data, M: Data, T: float, lambda_: float, *, exact_dynamics: bool = True,
    ) -> None:  # fmt: skip
        """With a given metric."""
        self._start(vae, metric_chain, centroids_data, exact_dynamics)
        self._set_scales(T, lambda_)
        _give(self, (centroids_latent, L, M))

    @call_forms
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    def _start(self, vae: VAE[E, D], metric_chain: MetricChain, centroids_data: Data, exact_dynamics: bool) -> None:
        checks.instance(vae, VAE, "vae")
        if type(vae).conditioned is not VAE.conditioned:
            raise TypeError(UNCONDITIONAL)
        checks.instance(metric_chain, MetricChain, "metric_chain")
        self.vae, self.metric_chain, self.exact_dynamics = vae, metric_chain, bool(exact_dynamics)
        centroids = parameter(centroids_data, "centroids_data", dtype_of(vae))
        checks.not_empty(centroids, "centroids_data")
        if not np.isfinite(np.asarray(centroids)).all():
            raise ValueError("centroids_data must be finite, got NaN or Inf")
        self.centroids_data = centroids[:, None] if centroids.ndim == 1 else centroids
        self._start_metric()

    def _start_metric(self) -> None:
        """Room for a given metric."""
        try:
            z, L = jax.eval_shape(
                lambda: (self.vae.encode(self.centroids_data)[0], self.metric_chain(self.centroids_data, matrix=True))
            )
        except ValueError as error:
            raise ValueError(
                f"centroids_data must be a batch that the encoder and metric_chain accept: {error}"
            ) from None
        if len(z) != len(L):
            raise ValueError(f"metric_chain must be for the encoder's {len(z)} latent dimensions, got {len(L)}")
        starts = np.zeros(z.shape), np.zeros(L.shape), np.zeros(L.shape), _NOT_GIVEN
        for name, start in zip((*_METRIC, "given_for"), starts, strict=True):
            fields_of(self)[name] = parameter(start, name, z.dtype)

    def _set_scales(self, T: float, lambda_: float) -> None:
        checks.numbers(T=T, lambda_=lambda_)
        self.T, self.lambda_ = float(T), float(lambda_)
        if not (0 < abs(self.T) < math.inf and 0 <= self.lambda_ < math.inf):
            raise ValueError(
                f"T must be finite and not zero, and lambda_ finite and not negative, got {T} and {lambda_}"
            )

    def stored_metric(self) -> Metric:
        """`(centroids_latent, L, M, T, lambda_)`. As in Julia, no gradient flows from it to the networks."""
        arrays = derived(_stored, self, [fields_of(self)[name] for name in _METRIC])
        return Metric(arrays[0], arrays[1], arrays[2], self.T, self.lambda_)

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            # A tree of gradients or of markers has this class too, and no metric.
            if name in _METRIC and isinstance(fields_of(self).get("given_for"), jax.Array):
                return type(self).stored_metric(self)[name]  # Equinox walks the whole model to bind a method
            return super().__getattribute__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _METRIC:
            _give(self, [value if field == name else getattr(self, field) for field in _METRIC])
        else:
            super().__setattr__(name, value)


def checksum(rhvae: MetricVAE) -> Float[Array, "2"]:
    """A sum over the bits of all that the metric depends on, in two halves that float32 holds exactly."""
    arrays = arrays_of((rhvae.vae.encoder, rhvae.metric_chain, rhvae.centroids_data))
    xp = jnp if any(map(is_traced, arrays)) else np
    bits = xp.concatenate([xp.asarray(array, np.float32).ravel() for array in arrays]).view(np.uint32)
    mixed = (bits ^ (bits >> 15)) * (xp.arange(bits.size, dtype=np.uint32) * np.uint32(0x9E3779B8) + np.uint32(1))
    total = (mixed ^ (mixed >> 13)).sum(dtype=np.uint32)
    return jnp.asarray(xp.stack([total >> 16, total & 0xFFFF]).astype(rhvae.centroids_data.dtype))


def _give(rhvae: MetricVAE, metric: Any, *, stands: bool = True) -> None:
    """Stores all three arrays, or none."""
    fields = fields_of(rhvae)
    scope.require_assignable(fields, "an RHVAE's metric")
    new = dict(zip(_METRIC, metric, strict=True), given_for=checksum(rhvae) if stands else _NOT_GIVEN)
    fields.update({name: replacement(fields[name], value, f"RHVAE.{name}") for name, value in new.items()})


@compiled
def _stored(rhvae: MetricVAE) -> tuple[Array, ...]:
    rhvae = map_arrays(jax.lax.stop_gradient, rhvae)
    given = tuple(fields_of(rhvae)[name] for name in _METRIC)
    with scope.training(False):
        follow = scope.repeated(lambda: tuple(update_metric(rhvae))[:3])
        return jax.lax.cond((checksum(rhvae) == rhvae.given_for).all(), lambda: given, follow)


@compiled
def update_metric(rhvae: MetricVAE) -> Metric:
    """The metric that the networks give now, as `(centroids_latent, L, M, T, lambda_)`. Nothing changes."""
    checks.instance(rhvae, MetricVAE, "rhvae", "an RHVAE")
    centroids = jax.lax.stop_gradient(rhvae.centroids_data)
    L = rhvae.metric_chain(centroids, matrix=True)
    return Metric(rhvae.vae.encode(centroids)[0], L, gram(L), rhvae.T, rhvae.lambda_)


def update_metric_(rhvae: MetricVAE, params: Options = None) -> None:
    """Gives the model the metric `params` from `update_metric`, or without any lets it follow its networks again."""
    checks.instance(rhvae, MetricVAE, "rhvae", "an RHVAE")
    if params is None:
        rhvae.given_for = _NOT_GIVEN  # type: ignore[assignment]
        return
    metric = record_from(params, "params")
    if missing := set(_METRIC) - set(metric.keys()):
        raise ValueError(f"params must hold centroids_latent, L and M, got none for {sorted(missing)}")
    _give(rhvae, [metric[name] for name in _METRIC])
