"""The named tuples that calls return. Their fields answer to Julia's spellings too: `output.µ` is `output.mu`."""

from typing import Generic, NamedTuple, TypeVar

from ._core.inputs.names import as_record
from ._core.inputs.names import record as record
from .typing import Array, Latent, PerSample, Scalar

Q = TypeVar("Q", covariant=True)
"""An encoder's output."""
P = TypeVar("P", covariant=True)
"""A decoder's output."""
S = TypeVar("S", covariant=True)


@as_record
class Mean(NamedTuple):
    """A Gaussian whose spread is fixed."""

    mu: Array


@as_record
class Gaussian(NamedTuple):
    """N(µ, diag σ²)."""

    mu: Array
    sigma: Array


@as_record
class LogGaussian(NamedTuple):
    """N(µ, diag σ²), with log σ."""

    mu: Array
    logsigma: Array


@as_record
class Probabilities(NamedTuple):
    """Of a feature being one, or of each category."""

    p: Array


@as_record
class Rate(NamedTuple):
    """The mean of each count."""

    rate: Array


@as_record
class Mixed(NamedTuple):
    """The mean of each feature of a table, and the network's output, from which that follows."""

    mean: Array
    linear: Array


@as_record
class Widened(NamedTuple):
    """The Gaussian of µ + σ ⊙ Tε, with log σ and the upper triangular T."""

    mu: Array
    logsigma: Array
    widening: Array


@as_record
class Reconstruction(NamedTuple):
    """An AE's forward pass."""

    decoder: Array


@as_record
class AEOutputs(NamedTuple):
    """An AE's code and reconstruction."""

    encoder: Latent
    decoder: Array


@as_record
class VAEOutputs(NamedTuple, Generic[Q, P]):
    """A VAE's posterior, a draw from it, and the likelihood there."""

    encoder: Q
    z: Latent
    decoder: P


@as_record
class InfoMaxOutputs(NamedTuple, Generic[Q, P]):
    """A VAE's outputs, and the critic's estimate of I(x; z)."""

    vae: VAEOutputs[Q, P]
    mi: Scalar


@as_record
class PhaseSpace(NamedTuple):
    """Where a flow starts and ends."""

    z_init: Latent
    rho_init: Latent
    z_final: Latent
    rho_final: Latent


@as_record
class RiemannianPhaseSpace(NamedTuple):
    """Where a flow starts and ends, with the metric there."""

    z_init: Latent
    rho_init: Latent
    z_final: Latent
    rho_final: Latent
    Ginv_init: Array
    Ginv_final: Array
    logdetG_init: PerSample
    logdetG_final: PerSample


@as_record
class FlowOutputs(NamedTuple, Generic[Q, P, S]):
    """The posterior, the likelihood at the end of the flow, and the flow's ends."""

    encoder: Q
    decoder: P
    phase_space: S


@as_record
class Factor(NamedTuple):
    """The entries of a lower triangular matrix."""

    diag: Array
    lower: Array


@as_record
class Metric(NamedTuple):
    """An RHVAE's metric."""

    centroids_latent: Array
    L: Array
    M: Array
    T: float
    lambda_: float


@as_record
class Geodesics(NamedTuple):
    """Curves of shape `(latent, points, pairs)`, with the length and the energy of each."""

    curves: Array
    length: PerSample
    energy: PerSample


@as_record
class Bound(NamedTuple):
    """The mean evidence lower bound, and its parts."""

    elbo: float
    loglikelihood: float
    kl: float
