"""The metric that a decoder induces on the latent space (Arvanitidis, Hansen & Hauberg 2018)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Float

from .._core import scope
from .._core.compilation.compiled import compiled
from .._core.compilation.padding import by_sample
from .._core.inputs import checks
from .._core.inputs.names import record_from
from ..decoders import AbstractDecoder, AbstractGaussianDecoder, AbstractVariationalDecoder
from ..encoders import AbstractEncoder
from ..Flux.layers.containers import flatten
from ..training import AbstractAutoEncoder, autoencoder_of
from ..typing import Array, Condition, Latent
from ..utils._blocks import in_blocks

_TANGENTS_AT_ONCE = 2048
Manifold = AbstractAutoEncoder | AbstractDecoder | Callable[[Any], Any]


@compiled
@by_sample(z=2)
def pullback_metric(
    manifold: Manifold, z: Latent, *, condition: Condition = None
) -> Float[Array, "latent latent *batch"]:
    """JᵀJ at each point, where J is the Jacobian of a decoder, or of a function of one latent vector.

    A Gaussian decoder gives JµᵀJµ + JσᵀJσ, and any other variational decoder the metric of its mean.
    A model stands for its decoder, and a conditional one takes the `condition` of each point.
    """
    check_manifold(manifold)
    checks.points(z, "z")
    n = len(z)

    def metric(block: tuple[Float[Array, "latent points"], Condition]) -> Array:
        points, condition = block

        def along(direction: Float[Array, " latent"]) -> Array:
            tangent = jnp.broadcast_to(direction[:, None], points.shape)
            return jax.jvp(embed, (points,), (tangent,))[1]

        embed = scope.repeated(lambda points: embedding(manifold, points, condition))
        J = jax.vmap(along)(jnp.eye(n, dtype=z.dtype))
        return jnp.einsum("ifn,jfn->ijn", J, J)

    return in_blocks(metric, (z.reshape(n, -1), condition_of(z, condition)), _TANGENTS_AT_ONCE // n).reshape(
        n, *z.shape
    )


def check_manifold(manifold: Any) -> None:
    """Refuses what can be called but does not take latent points."""
    if not (callable(manifold) or isinstance(manifold, AbstractAutoEncoder)) or isinstance(
        manifold, type | AbstractEncoder
    ):
        raise TypeError(
            f"manifold must be a model, a decoder or a function of a latent vector, got {checks.describe(manifold)}"
        )


def condition_of(z: Latent, condition: Condition) -> Condition:
    """The condition with an entry for each column of `z`, of which a vector is one."""
    if z.ndim == 1 and condition is not None:
        return jnp.asarray(condition)[..., None] if jnp.size(condition) > 1 else jnp.ravel(condition)
    return checks.per_sample(condition, z.shape[-1])


def embedding(
    manifold: Any, z: Float[Array, "latent points"], condition: Condition = None
) -> Float[Array, "features points"]:
    """The points of the Euclidean space whose metric is pulled back."""
    if isinstance(manifold, AbstractAutoEncoder):
        manifold, z = autoencoder_of(manifold).decoder, autoencoder_of(manifold).conditioned(z, condition)
    elif condition is not None:
        raise TypeError(f"condition needs a conditional model as the manifold, got {checks.describe(manifold)}")
    if not isinstance(manifold, AbstractDecoder):
        points = jax.vmap(manifold, in_axes=1, out_axes=-1)(z)
        if points.shape[:-1] == (len(z), len(z)):
            raise ValueError(
                f"manifold must map a latent vector to data, got a {len(z)}×{len(z)} matrix that looks like a metric: "
                "pass it as metric=, or flatten it if it is data"
            )
        return flatten(points)
    if not isinstance(manifold, AbstractVariationalDecoder):
        return flatten(manifold(z))
    output = record_from(manifold(z), "the decoder's output")
    if isinstance(manifold, AbstractGaussianDecoder) and len(output) > 1:
        sigma = output.sigma if hasattr(output, "sigma") else jnp.exp(manifold.logspread(output))
        return jnp.concatenate([flatten(output.mu), flatten(jnp.broadcast_to(sigma, output.mu.shape))])
    return flatten(output[0])
