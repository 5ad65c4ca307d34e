"""The families that the estimator and the command line know by name."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .. import Flux, models, utils
from ..HVAEs import HVAE
from ..InfoMaxVAEs import InfoMaxVAE, MutualInfoChain
from ..MMDVAEs import MMDVAE
from ..RHVAEs import RHVAE, MetricChain
from .parts import Parts


class Family(NamedTuple):
    """How to make a model, and what it can do.

    Attributes:
        build: Makes it from its `Parts`.
        deterministic: Whether it is an AE. Any other family has a bound on the likelihood, and so scores rows.
        samples: Whether `AET.sample` can draw from it, with `prior` if there is one.
        conditional: Whether it can take a condition.
        beta: Turns the weight of the KL divergence into keywords of its loss. None if it has no such weight.
        prior: Called as `prior(model, x, condition=condition)` after training, for a family that lacks a prior.
    """

    build: Callable[[Parts], Any]
    deterministic: bool = False
    samples: bool = True
    conditional: bool = True
    beta: Callable[[float], dict[str, Any]] | None = None
    prior: Callable[..., Any] | None = None


def _beta(beta: float) -> dict[str, Any]:
    return {"beta": beta}


def _mmd_weights(beta: float) -> dict[str, Any]:
    """The KL divergence weighs β and the MMD 10. Julia's defaults give the MMD no weight."""
    return {"alpha": 1 - beta, "lambda_": beta + 10}


def _vae(parts: Parts) -> Any:
    return parts.vae(parts.posterior())


def _infomax(parts: Parts) -> Any:
    width, k = min(parts.n_input, parts.hidden[0]), parts.n_latent
    data = Flux.Chain(*parts.reader(), parts.dense(parts.n_input, width))
    # The bound has exp of the critic, which an outlier would overflow but for this tanh.
    critic = Flux.Chain(
        parts.dense(width + k, parts.hidden[0], Flux.tanh), *parts.network(parts.hidden[0], 1, gain=0.1)
    )
    return InfoMaxVAE(_vae(parts), MutualInfoChain(data, parts.dense(k, k), critic))


def _rhvae(parts: Parts) -> Any:
    vae, x, k = _vae(parts), parts.x, parts.n_latent
    heads = (parts.dense(parts.hidden[-1], n, gain=0.1) for n in (k, k * (k - 1) // 2))
    metric = MetricChain(Flux.Chain(*parts.reader(), *parts.layers(parts.n_input)), *heads)
    return RHVAE(vae, metric, utils.centroids_kmedoids(x, min(64, x.shape[1])), 0.4, 0.01)


FAMILIES = {
    "ae": Family(lambda parts: parts.ae(), deterministic=True, samples=False),
    "vae": Family(_vae, beta=_beta),
    "mmdvae": Family(lambda parts: MMDVAE(_vae(parts)), beta=_mmd_weights),
    "infomaxvae": Family(_infomax, beta=_beta),
    "hvae": Family(lambda parts: HVAE(_vae(parts))),
    "rhvae": Family(_rhvae, conditional=False),
    "iwae": Family(lambda parts: models.IWAE(_vae(parts))),
}
