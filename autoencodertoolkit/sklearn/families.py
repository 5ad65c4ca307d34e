"""The families that the estimator and the command line know by name."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import Flux, Random, flows, models, priors, samplers, utils
from .._core.inputs import checks
from ..HVAEs import HVAE
from ..InfoMaxVAEs import InfoMaxVAE, MutualInfoChain
from ..MMDVAEs import MMDVAE
from ..RHVAEs import RHVAE, MetricChain
from .parts import Parts

MOST_LATENTS = 1024
MOST_WEIGHTS = 2**28
"""With their gradients and Adam's moments, those take 4 GB."""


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


def _vamp(parts: Parts) -> Any:
    encoder, x = parts.posterior(), parts.x if parts.condition is None else np.vstack([parts.x, parts.condition])
    limits = (0.0, 1.0) if x.min() >= 0 and x.max() <= 1 else None
    return parts.vae(encoder, priors.Vamp(encoder, x[:, Random.rand(range(x.shape[1]), 50)], limits=limits))


def _flow(parts: Parts) -> Any:
    layers = [flows.Autoregressive(parts.n_latent, (64, 64), 2 * parts.n_latent) for _ in range(2)]
    return parts.vae(models.FlowEncoder(parts.encoder(), layers))


def _spherical(parts: Parts) -> Any:
    if parts.n_latent < 2:
        raise ValueError(
            f"an svae's codes are directions, which need at least 2 latent dimensions, got {parts.n_latent}"
        )
    trunk, width = parts.trunk()
    kappa = Flux.Chain(parts.dense(width, 1, gain=0.1), Flux.Scale([10.0], [5.0]))  # κ must reach hundreds
    return parts.vae(models.SphericalEncoder(trunk, parts.heads(width)[0], kappa), models.Sphere())


def _quantised(parts: Parts) -> Any:
    ae = parts.ae()
    ae.encoder = models.QuantisedEncoder(ae.encoder, 256, 1 if parts.n_latent % 2 else 2)
    return models.VQVAE(ae)


FAMILIES = {
    "ae": Family(lambda parts: parts.ae(), deterministic=True, samples=False),
    "vae": Family(_vae, beta=_beta),
    "mmdvae": Family(lambda parts: MMDVAE(_vae(parts)), beta=_mmd_weights),
    "infomaxvae": Family(_infomax, beta=_beta),
    "hvae": Family(lambda parts: HVAE(_vae(parts))),
    "rhvae": Family(_rhvae, conditional=False),
    "iwae": Family(lambda parts: models.IWAE(_vae(parts))),
    "betatcvae": Family(lambda parts: models.BetaTCVAE(parts.vae(), parts.n_samples, beta=2.0)),
    "factorvae": Family(
        lambda parts: models.FactorVAE(_vae(parts), models.critic(parts.n_latent), gamma=2.0), beta=_beta
    ),
    "vampvae": Family(_vamp, beta=_beta),
    "flowvae": Family(_flow, beta=_beta),
    "svae": Family(_spherical, beta=_beta),
    "wae": Family(lambda parts: models.WAE(parts.ae()), deterministic=True),
    "aae": Family(lambda parts: models.AAE(parts.ae(), models.critic(parts.n_latent)), deterministic=True),
    "rae": Family(lambda parts: models.RAE(parts.ae()), deterministic=True, prior=samplers.mixture),
    "vqvae": Family(_quantised, deterministic=True, prior=samplers.mixture),
}


def family_named(name: str) -> Family:
    """The entry of `FAMILIES`."""
    checks.choice(name, FAMILIES, "model")
    return FAMILIES[name]


def loss_keywords(name: str, beta: float, share: float = 1.0) -> dict[str, Any]:
    """The keywords of a family's loss, for a `share` of the weight `beta`."""
    checks.numbers(beta=beta)
    if not 0 <= beta < math.inf:
        raise ValueError(f"beta must be finite and not negative, got {beta}")
    if (keywords := family_named(name).beta) is None and beta != 1:
        raise ValueError(f"beta must be 1 for the {name}, whose loss has no such weight, got {beta}")
    return {} if keywords is None else keywords(float(beta * share))


def check_size(name: str, n_features: int, n_latent: int, hidden: Sequence[int]) -> None:
    """Refuses a model that would fill the memory."""
    if n_latent > MOST_LATENTS:
        raise ValueError(f"the size of a code must be at most {MOST_LATENTS:,}, got {n_latent:,}")
    widths = [n_features, *map(int, hidden), int(n_latent)]
    weights = 2 * sum(a * b for a, b in itertools.pairwise([*widths, n_features]))
    if (weights := weights + (name == "rhvae") * (widths[-2] + 128) * widths[-1] ** 2) > MOST_WEIGHTS:
        raise ValueError(
            f"the hidden and latent sizes must give at most {MOST_WEIGHTS:,} weights, got {weights:,} for the {name} "
            f"of {n_features} features"
        )
