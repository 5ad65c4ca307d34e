"""The metric that a decoder induces on the latent space (Arvanitidis, Hansen & Hauberg 2018)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core import scope
from .._core.compilation.compiled import compiled
from .._core.inputs import checks
from .._core.inputs.names import record_from
from ..decoders import AbstractDecoder, AbstractGaussianDecoder, AbstractVariationalDecoder, Latent
from ..encoders import AbstractEncoder
from ..Flux.layers.containers import flatten
from ..training import AbstractAutoEncoder
from ..utils._blocks import in_blocks

_TANGENTS_AT_ONCE = 2048


@compiled
def pullback_metric(
    manifold: AbstractDecoder | Callable[[Array], Array], z: Latent
) -> Float[Array, "latent latent *batch"]:
    """JᵀJ at each point, where J is the Jacobian of a decoder, or of a function of one latent vector.

    A Gaussian decoder gives JµᵀJµ + JσᵀJσ, and any other variational decoder the metric of its mean.
    """
    check_manifold(manifold)
    checks.points(z, "z")
    n = len(z)

    def metric(points: Float[Array, "latent points"]) -> Array:
        def along(direction: Float[Array, " latent"]) -> Array:
            tangent = jnp.broadcast_to(direction[:, None], points.shape)
            return jax.jvp(embed, (points,), (tangent,))[1]

        embed = scope.repeated(lambda points: embedding(manifold, points))
        J = jax.vmap(along)(jnp.eye(n, dtype=z.dtype))
        return jnp.einsum("ifn,jfn->ijn", J, J)

    return in_blocks(metric, z.reshape(n, -1), _TANGENTS_AT_ONCE // n).reshape(n, *z.shape)


def check_manifold(manifold: Any) -> None:
    """Refuses what can be called but does not take latent points."""
    if not callable(manifold) or isinstance(manifold, type | AbstractEncoder | AbstractAutoEncoder):
        raise TypeError(f"manifold must be a decoder or a function of a latent vector, got {checks.describe(manifold)}")


def embedding(manifold: Any, z: Float[Array, "latent points"]) -> Float[Array, "features points"]:
    """The points of the Euclidean space whose metric is pulled back."""
    if not isinstance(manifold, AbstractDecoder):
        return flatten(jax.vmap(manifold, in_axes=1, out_axes=-1)(z))
    if not isinstance(manifold, AbstractVariationalDecoder):
        return flatten(manifold(z))
    output = record_from(manifold(z), "the decoder's output")
    if isinstance(manifold, AbstractGaussianDecoder) and len(output) > 1:
        sigma = output.sigma if hasattr(output, "sigma") else jnp.exp(manifold.logspread(output))
        return jnp.concatenate([flatten(output.mu), flatten(jnp.broadcast_to(sigma, output.mu.shape))])
    return flatten(output[0])
