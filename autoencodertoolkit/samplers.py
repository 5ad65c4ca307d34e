"""Priors that are fitted to a trained model's codes, for better samples: `AET.sample(model, n, prior=...)`."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from . import Flux, Random, evaluation, flows
from ._core import noise
from ._core.compilation.compiled import compiled
from ._core.inputs import checks
from ._core.inputs.arrays import parameter
from .fitting import fit
from .priors import AbstractPrior, Flow, Mixture
from .results import Metric
from .RHVAEs import RHVAE, G_inv
from .training import AbstractAutoEncoder, AbstractModel
from .typing import Array, Condition, Data, Key, Latent, PerSample, Scalar
from .utils import slogdet

__all__ = ["Volume", "flow", "metric", "mixture"]

_MOST_CODES = 20_000
_CHAIN_STEPS = 100


def mixture(
    model: AbstractAutoEncoder, x: Data, *, n_components: int = 10, condition: Condition = None, key: Key = None
) -> Mixture:
    """A Gaussian mixture with full covariances, fitted to the codes of at most 20,000 random samples of `x`."""
    from sklearn.mixture import GaussianMixture

    with Random.seeded(seed := _seed(key)):
        z = _codes(model, x, condition, least=max(2, checks.integer(n_components, "n_components")))
    shift, scale = _units(z)
    found = GaussianMixture(n_components, reg_covar=1e-4, random_state=seed).fit((z.T - shift) / scale)
    factors = scale[:, None] * np.linalg.cholesky(found.covariances_)
    return Mixture((shift + scale * found.means_).T, np.moveaxis(factors, 0, -1), found.weights_, trainable=False)


def flow(
    model: AbstractAutoEncoder, x: Data, *, n_layers: int = 4, hidden: tuple[int, ...] = (64, 64), epochs: int = 200,
    condition: Condition = None, key: Key = None,
) -> Flow:  # fmt: skip
    """A masked autoregressive flow, fitted to such codes until its likelihood on a tenth of them stops rising."""
    with Random.seeded(_seed(key)):
        z = _codes(model, x, condition, least=10)
        shift, scale = (part.astype(np.float32) for part in _units(z))
        layers = [flows.Autoregressive(len(z), hidden) for _ in range(checks.integer(n_layers, "n_layers"))]
        # A little noise gives a density to codes that have none, such as quantised ones.
        train, held_out = Flux.splitobs(((z.T - shift) / scale).T + 0.01 * Random.randn(*z.shape), at=0.9)
        rule = Flux.OptimiserChain(Flux.ClipNorm(5.0), Flux.Adam(2e-3))
        options: dict[str, Any] = {"batchsize": 128, "partial": False, "patience": 10, "progress": False}
        fit(_Density(Flow(len(z), layers)), train, rule, epochs=epochs, validation=held_out, **options)
    return Flow(len(z), [flows.Affine(shift, scale), *layers])


def metric(model: RHVAE[Any, Any], *, key: Key = None) -> "Volume":
    """The distribution of an RHVAE's volume element, which is dense where its geodesics run."""
    checks.instance(model, RHVAE, "model", "an RHVAE")
    return Volume(model.stored_metric(), key=key)


class Volume(AbstractPrior):
    """p(z) ∝ √det G⁻¹(z), within 3T of the box around the centroids (Chadebec et al. 2022).

    A draw is the end of a Markov chain of its own. The normalising constant comes from 20,000 importance samples.
    """

    centroids: Float[Array, "latent centroids"]
    M: Float[Array, "latent latent centroids"]
    T: float = eqx.field(static=True)
    lambda_: float = eqx.field(static=True)
    proposal: Mixture
    log_total: Scalar

    untrained = ("centroids", "M", "log_total")

    def __init__(self, metric_param: Metric, *, key: Key = None) -> None:
        centroids, _, M, T, self.lambda_ = metric_param
        self.centroids, self.M, self.T = parameter(centroids, "centroids"), parameter(M, "M"), abs(T)
        self.log_total, z = np.zeros((), np.float32), np.asarray(centroids)
        log_heights = np.asarray(slogdet(G_inv(z, metric_param)), float) / 2
        # Around a lone centroid the density is Gaussian. Wider ones, and one over the whole box, cover the rest.
        heights = np.exp(log_heights - log_heights.max()) + 1e-6
        widths = [np.full(z.shape, factor * self.T / len(z) ** 0.5) for factor in (1, 2)]
        box = (z.max(1) + z.min(1))[:, None] / 2, np.ptp(z, 1)[:, None] / 2 + 3 * self.T
        weights = [*heights, *heights, heights.sum() / 2]
        self.proposal = Mixture(np.hstack([z, z, box[0]]), np.hstack([*widths, box[1]]), weights, trainable=False)
        drawn = self.proposal.sample(20_000, key=key)
        self.log_total = jax.nn.logsumexp(self.log_prob(drawn) - self.proposal.log_prob(drawn)) - np.log(20_000)

    @property
    def n_latent(self) -> int:
        return len(self.centroids)

    @compiled
    def log_prob(self, z: Latent) -> PerSample:
        log_volume = slogdet(G_inv(z, self.centroids, self.M, self.T, self.lambda_)) / 2
        inside = (self.centroids.min(1) - 3 * self.T <= z.T) & (self.centroids.max(1) + 3 * self.T >= z.T)
        return jnp.where(inside.all(-1) & ~jnp.isnan(log_volume), log_volume - self.log_total, -jnp.inf)

    def draw(self, n_latent: int, n: int) -> Float[Array, "n_latent n"]:
        """Metropolis-Hastings, in which half the moves are fresh draws of the proposal and half are small steps."""

        def move(chain: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], None]:
            (z, log_p), keys = chain, jax.random.split(key, 3)
            jumps, (coin, luck) = self.proposal.sample(n, key=keys[0]), jax.random.uniform(keys[1], (2, n))
            new = jnp.where(coin < 0.5, jumps, z + 2 * self.T / n_latent * jax.random.normal(keys[2], z.shape, z.dtype))
            bias = jnp.where(coin < 0.5, self.proposal.log_prob(z) - self.proposal.log_prob(new), 0)
            accepted = jnp.log(luck) < (log_new := self.log_prob(new)) - log_p + bias
            return (jnp.where(accepted, new, z), jnp.where(accepted, log_new, log_p)), None

        z = self.centroids[:, jnp.arange(n) % self.centroids.shape[1]]
        return jax.lax.scan(move, (z, self.log_prob(z)), jax.random.split(noise.fresh_key(), _CHAIN_STEPS))[0][0]


class _Density(AbstractModel):
    prior: AbstractPrior

    def loss(self, z: Latent) -> Scalar:
        return -self.prior.log_prob(z).mean()


def _seed(key: Key) -> int:
    return int(jax.random.key_data(Random.fresh_key(key=key))[0])


def _codes(model: AbstractAutoEncoder, x: Data, condition: Condition, *, least: int) -> np.ndarray:
    """Those of at most `_MOST_CODES` samples, in a random order."""
    z = np.asarray(evaluation.first_of(evaluation.encode(model, x, condition=condition)), float)
    if z.ndim != 2 or z.shape[1] < least:
        raise ValueError(f"x must have at least {least} samples whose codes are vectors, got codes of shape {z.shape}")
    if not np.isfinite(z).all():
        raise FloatingPointError("the codes of x must be finite, got an overflow: standardise x, or drop its outliers")
    return z[:, Random.randperm(z.shape[1])[:_MOST_CODES]]


def _units(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the spread of each dimension. One that the model does not use may have none."""
    return z.mean(1), np.maximum(z.std(1), 1e-4 * z.std(1).max() or 1e-4)
