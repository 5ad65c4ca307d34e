"""What the HVAE and the RHVAE share: the potential, tempering, and the bound of Caterini et al. (2018)."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core import scope
from .._core.inputs import checks
from .._core.inputs.names import Options, Record, ascii_keys, julia_keywords, keywords, record_from
from .._core.user_code.trust import is_trusted
from ..decoders import AbstractVariationalDecoder, Latent, PerSample, decoder_loglikelihood
from ..encoders import encoder_logposterior, spherical_logprior
from ..training import Loss
from ..utils._gradients import gradient
from ..VAEs import VAE

EPSILON, STEPS_K, BETA0, ONES = 1e-4, 3, 0.3, (1.0, 1.0, 1.0)
State = TypeVar("State", bound=Any)


@julia_keywords
def quadratic_tempering(beta0: Any, k: Any, K: int) -> Any:
    """The inverse temperature after step k of K: βₖ = ((1 - 1/√βₒ)(k/K)² + 1/√βₒ)⁻², which ends at one."""
    _check_temperature(beta0)
    return ((1 - beta0**-0.5) * (k / K) ** 2 + beta0**-0.5) ** -2


@julia_keywords
def null_tempering(beta0: Any, k: Any, K: int) -> Any:
    """βₖ = βₒ: no tempering."""
    return beta0


@dataclasses.dataclass(frozen=True)
class Potential:
    """U(z) = -log p(x|z) - log p(z)."""

    x: Array
    decoder: AbstractVariationalDecoder
    loglikelihood: Loss = decoder_loglikelihood
    logprior: Loss = spherical_logprior

    def __post_init__(self) -> None:
        checks.instance(self.decoder, AbstractVariationalDecoder, "decoder")

    def decode(self, z: Latent) -> Record:
        """The decoder's output."""
        return record_from(self.decoder(z), "the decoder's output")

    def __call__(self, z: Latent, output: Options = None) -> PerSample:
        """The energy, with the given output of the decoder or else its output at `z`."""
        output = self.decode(z) if output is None else record_from(output, "decoder_output")
        return -self.loglikelihood(self.x, z, self.decoder, output) - self.logprior(z)

    def gradient(self, z: Latent) -> Latent:
        """∇U, through the decoder."""
        return gradient(self, z)

    @property
    def separable(self) -> bool:
        """Whether the likelihood sees z only through the decoder's output, as ours do."""
        return self.loglikelihood is decoder_loglikelihood and is_trusted(type(self.decoder).loglikelihood)

    def partial_gradient(self, z: Latent, output: Options = None) -> Latent:
        """∇U as Julia's flows take it: with the decoder's output held at `output`, or at its value at `z`."""
        if self.separable:
            return -gradient(self.logprior, z)
        output = self.decode(z) if output is None else output
        return gradient(lambda z: self(z, output), z)


def energy_options(
    options: Options, argument: str, adtypes: Sequence[str] = ("finite", "TaylorDiff")
) -> dict[str, Any]:
    """The options of an energy without Julia's choice of differentiation, which is checked: ours is always exact."""
    options = ascii_keys(keywords(options, argument))
    checks.choice(options.pop("adtype", adtypes[0]), adtypes, "adtype")
    backend = keywords(options.pop("adkwargs", None), "adkwargs")
    checks.choice(options.pop("fdtype", backend.pop("fdtype", "central")), ("central", "forward"), "fdtype")
    if backend:
        raise TypeError(f"adkwargs may only hold fdtype, got {list(backend)}")
    return options


def step_size(epsilon: Any, z: Latent) -> Array:
    """ϵ, one number or one for each latent dimension, ready to multiply `z`."""
    epsilon = jnp.asarray(epsilon, z.dtype)
    if epsilon.shape not in ((), (1,), z.shape[:1]):
        raise ValueError(f"epsilon must be a number or a vector of length {len(z)}, got shape {epsilon.shape}")
    return epsilon.reshape(-1, *(1,) * (z.ndim - 1))


def heated(momentum: Latent, beta0: Any) -> Latent:
    """The initial momentum at inverse temperature βₒ."""
    _check_temperature(beta0)
    return momentum / beta0**0.5


def tempered_flow(
    step: Callable[[State], State], state: State, beta0: Any, K: int, schedule: Loss, *, light: bool = False
) -> State:
    """K steps, each followed by cooling the momentum `state.rho` by √(βₖ₋₁ / βₖ).

    A `light` step runs no network, and takes less time than a turn of the loop does, so ten share a turn.
    """

    def cooled(state: State, factor: Array) -> tuple[State, None]:
        state = step(state)
        return state._replace(rho=state.rho * factor), None

    factors = cooling(beta0, K, schedule, state.rho.dtype)
    return jax.lax.scan(scope.repeated(cooled), state, factors, unroll=10 if light else 1)[0]


def cooling(beta0: Any, K: int, schedule: Loss, dtype: Any) -> Float[Array, " K"]:
    """√(βₖ₋₁ / βₖ) for each step."""
    k = jnp.arange(checks.integer(K, "K", least=0) + 1, dtype=dtype)
    beta = jax.vmap(lambda k: schedule(beta0, k, K))(k).astype(dtype)
    return jnp.sqrt(beta[:-1] / beta[1:])


def log_target(
    x: Array, vae: VAE, outputs: Record, loglikelihood: Loss, logprior: Loss, momentum: PerSample, prefactor: Any
) -> PerSample:
    """log p̄ = log p(x|z_K) + log p(ρ_K) + log p(z_K), each with its prefactor. `momentum` is log p(ρ_K)."""
    a, b, c = _three(prefactor, momentum, "logp_prefactor")
    z = outputs.phase_space.z_final
    return a * loglikelihood(x, z, vae.decoder, outputs.decoder) + b * momentum + c * logprior(z)


def log_proposal(
    model: Any, outputs: Record, momentum_logprior: Loss, beta0: Any, K: int, schedule: Loss, prefactor: Any
) -> PerSample:
    """log q̄ = log q(zₒ|x) + log q(ρₒ) - log |det J|, each with its prefactor. J is the Jacobian of the flow.

    Julia scores ρₒ as if it had not been divided by √βₒ, and takes the cooling to end at β = 1. Its value is then
    no bound: at βₒ = 0.3 it is too high by 0.56 nats for each latent dimension, on average.
    """
    z, rho = outputs.phase_space.z_init, outputs.phase_space.rho_init
    a, b, c = _three(prefactor, z, "logq_prefactor")
    heating = len(z) / 2 * jnp.log(beta0)
    if model.exact_dynamics:
        momentum = momentum_logprior(rho * beta0**0.5) + heating
        log_jacobian = len(z) * jnp.log(cooling(beta0, K, schedule, z.dtype)).sum()
    else:
        momentum, log_jacobian = momentum_logprior(rho), heating
    return a * encoder_logposterior(z, model.vae.encoder, outputs.encoder) + b * momentum - c * log_jacobian


def _check_temperature(beta0: Any) -> None:
    checks.numbers(beta0=beta0)
    scope.require(beta0 > 0, ValueError, "beta0 must be positive, got one that is not")


def _three(prefactor: Any, like: Array, argument: str) -> Float[Array, "3"]:
    prefactor = jnp.asarray(prefactor, like.dtype)
    if prefactor.shape != (3,):
        raise ValueError(f"{argument} must be 3 numbers, got shape {prefactor.shape}")
    return prefactor
