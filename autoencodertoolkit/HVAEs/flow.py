"""What the HVAE and the RHVAE share: the potential, tempering, and the bound of Caterini et al. (2018)."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
from jaxtyping import Float

from .._core import scope
from .._core.inputs import checks
from .._core.inputs.names import julia_keywords, keywords, record_from, respelt
from .._core.user_code.trust import is_trusted
from .._cpu.loops import fold
from ..decoders import AbstractVariationalDecoder, decoder_loglikelihood
from ..encoders import encoder_logposterior
from ..Flux import identity
from ..priors import logprior as prior_density
from ..typing import (
    Array,
    Condition,
    Key,
    Latent,
    LogDensity,
    LogLikelihood,
    Options,
    PerSample,
    Record,
    Scalar,
    Tempering,
)
from ..utils._gradients import gradient
from ..VAEs import AbstractVAEVariant

EPSILON, STEPS_K, BETA0, ONES = 1e-4, 3, 0.3, (1.0, 1.0, 1.0)
_ADTYPES = "finite", "TaylorDiff"
StepSize = float | Sequence[float] | Array
Prefactors = Sequence[float] | Array


@julia_keywords
def quadratic_tempering(beta0: float | Scalar, k: float | Array, K: int) -> Any:
    """The inverse temperature after step k of K: βₖ = ((1 - 1/√βₒ)(k/K)² + 1/√βₒ)⁻², which ends at one."""
    _check_temperature(beta0)
    return ((1 - beta0**-0.5) * (k / K) ** 2 + beta0**-0.5) ** -2


@julia_keywords
def null_tempering(beta0: float | Scalar, k: float | Array, K: int) -> Any:
    """βₖ = βₒ: no tempering."""
    return beta0


@dataclasses.dataclass(frozen=True)
class Potential:
    """U(z) = -log p(x|z) - log p(z)."""

    x: Array
    decoder: AbstractVariationalDecoder
    loglikelihood: LogLikelihood
    logprior: LogDensity
    conditioned: Callable[[Latent], Array]

    @staticmethod
    def of(
        x: Array,
        model: Any,
        loglikelihood: LogLikelihood | None,
        logprior: LogDensity | None,
        condition: Condition = None,
    ) -> "Potential":
        """That of a model with a VAE, or of a decoder. None stands for their own likelihood or prior."""
        if isinstance(model, AbstractVAEVariant):
            check_space(model)
            model, prior, joined = (
                model.vae.decoder,
                model.vae.prior,
                functools.partial(model.vae.conditioned, condition=condition),
            )
        else:
            checks.instance(model, AbstractVariationalDecoder, "decoder")
            checks.instance(condition, type(None), "condition", "None for a decoder on its own")
            prior, joined = None, functools.partial(identity)
        likelihood = decoder_loglikelihood if loglikelihood is None else loglikelihood
        return Potential(
            x, model, likelihood, functools.partial(prior_density, prior) if logprior is None else logprior, joined
        )

    def decode(self, z: Latent) -> Record:
        """The decoder's output."""
        return record_from(self.decoder(self.conditioned(z)), "the decoder's output")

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


def check_space(model: AbstractVAEVariant[Any, Any]) -> None:
    """Requires codes that may lie anywhere."""
    if (support := model.vae.encoder.support) != "real":
        raise TypeError(f"a Hamiltonian flow would leave the {support}: its encoder must have codes anywhere in space")


def energy_options(
    gradient: Callable[..., Any], options: Options, argument: str, owner: str, adtypes: Sequence[str] = _ADTYPES
) -> dict[str, Any]:
    """The energies among the keywords for `gradient`. Julia's choice of differentiation is checked, and left out."""
    given = respelt(gradient, keywords(options, argument), owner)
    check_backend(given.pop("adtype", "finite"), given.pop("adkwargs", None), given.pop("fdtype", None), adtypes)
    if others := [name for name in given if "_log" not in name]:
        raise TypeError(f"{others[0]} must be passed beside {argument}, got it inside")
    return given


def check_backend(adtype: str, adkwargs: Options, fdtype: str | None, adtypes: Sequence[str] = _ADTYPES) -> None:
    """Requires a choice of differentiation that Julia has. Ours is always exact."""
    checks.choice(adtype, adtypes, "adtype")
    backend = keywords(adkwargs, "adkwargs")
    inner = backend.pop("fdtype", "central")
    checks.choice(inner if fdtype is None else fdtype, ("central", "forward"), "fdtype")
    if backend:
        raise TypeError(f"adkwargs may only hold fdtype, got {list(backend)}")


def step_size(epsilon: Any, z: Latent) -> Array:
    """ϵ, one number or one for each latent dimension, ready to multiply `z`."""
    epsilon = jnp.asarray(epsilon, z.dtype)
    if epsilon.shape not in ((), (1,), z.shape[:1]):
        raise ValueError(f"epsilon must be a number or a vector of length {len(z)}, got shape {epsilon.shape}")
    return epsilon.reshape(-1, *(1,) * (z.ndim - 1))


class FlowKeywords(TypedDict, total=False):
    """The keywords that both flows' forward passes have."""

    epsilon: StepSize
    K: int
    beta0: float
    tempering_schedule: Tempering
    key: Key


@dataclasses.dataclass(frozen=True)
class Flow:
    """K steps of size ϵ, from the inverse temperature βₒ."""

    epsilon: StepSize
    K: int
    beta0: Any
    schedule: Tempering

    def heated(self, momentum: Latent) -> Latent:
        """The initial momentum."""
        _check_temperature(self.beta0)
        return momentum / self.beta0**0.5

    def cooling(self, dtype: Any) -> Float[Array, " K"]:
        """√(βₖ₋₁ / βₖ) for each step."""
        k = jnp.arange(checks.integer(self.K, "K", least=0) + 1, dtype=dtype)
        beta = jax.vmap(lambda k: self.schedule(self.beta0, k, self.K))(k).astype(dtype)
        return jnp.sqrt(beta[:-1] / beta[1:])

    def run[State: Any](self, step: Callable[[State], State], state: State) -> State:
        """Takes the steps, and cools the momentum `state.rho` after each."""

        def cooled(state: State, factor: Array) -> State:
            state = step(state)
            return state._replace(rho=state.rho * factor)

        return fold(scope.repeated(cooled), state, jnp.asarray(self.cooling(state.rho.dtype)))


def log_target(potential: Potential, outputs: Record, momentum: PerSample, prefactor: Prefactors) -> PerSample:
    """log p̄ = log p(x|z_K) + log p(ρ_K) + log p(z_K), each with its prefactor. `momentum` is log p(ρ_K)."""
    a, b, c = _three(prefactor, momentum, "logp_prefactor")
    z = outputs.phase_space.z_final
    loglikelihood = potential.loglikelihood(potential.x, z, potential.decoder, outputs.decoder)
    scope.report(loglikelihood=jnp.mean(loglikelihood))
    return a * loglikelihood + b * momentum + c * potential.logprior(z)


def log_proposal(
    model: Any, outputs: Record, logposterior: PerSample | None, momentum_logprior: LogDensity, flow: Flow,
    prefactor: Prefactors,
) -> PerSample:  # fmt: skip
    """log q̄ = log q(zₒ|x) + log q(ρₒ) - log |det J|, each with its prefactor. J is the Jacobian of the flow.

    Julia scores ρₒ as if it had not been divided by √βₒ, and takes the cooling to end at β = 1. Its value is then
    no bound: at βₒ = 0.3 it is too high by 0.56 nats for each latent dimension, on average.
    """
    z, rho = outputs.phase_space.z_init, outputs.phase_space.rho_init
    a, b, c = _three(prefactor, z, "logq_prefactor")
    heating = len(z) / 2 * jnp.log(flow.beta0)
    if model.exact_dynamics:
        momentum = momentum_logprior(rho * flow.beta0**0.5) + heating
        log_jacobian = len(z) * jnp.log(flow.cooling(z.dtype)).sum()
    else:
        momentum, log_jacobian = momentum_logprior(rho), heating
    if logposterior is None:
        logposterior = encoder_logposterior(z, model.vae.encoder, outputs.encoder)
    return a * logposterior + b * momentum - c * log_jacobian


def _check_temperature(beta0: Any) -> None:
    checks.numbers(beta0=beta0)
    scope.require(beta0 > 0, ValueError, "beta0 must be positive, got one that is not")


def _three(prefactor: Any, like: Array, argument: str) -> Float[Array, "3"]:
    prefactor = jnp.asarray(prefactor, like.dtype)
    if prefactor.shape != (3,):
        raise ValueError(f"{argument} must be 3 numbers, got shape {prefactor.shape}")
    return prefactor
