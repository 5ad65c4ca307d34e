"""The HVAE's forward pass and its bound."""

from typing import Any, Literal, Unpack, overload

import equinox as eqx
import jax.numpy as jnp

from .._core.compilation.compiled import compiled
from .._core.inputs import checks
from .._core.inputs.names import record_from
from .._core.scope import report
from ..decoders import decoder_loglikelihood
from ..encoders import spherical_logprior
from ..results import FlowOutputs, P, PhaseSpace, Q
from ..training import penalty, target, trainer
from ..typing import Condition, Key, LogDensity, LogLikelihood, Options, Penalty, PerSample, Samples, Scalar, Tempering
from ..VAEs import AbstractVAEVariant, D, E, Wraps
from .flow import (
    BETA0,
    EPSILON,
    ONES,
    STEPS_K,
    Flow,
    FlowKeywords,
    Potential,
    Prefactors,
    StepSize,
    check_space,
    log_proposal,
    log_target,
    quadratic_tempering,
)
from .leapfrog import energies, potential_of, tempered


class Keywords(FlowKeywords, total=False):
    """Those of an HVAE's forward pass."""

    condition: Condition
    grad_U_kwargs: Options


def _forward(
    hvae: "HVAE[Any, Any]", x_in: Samples, x_out: Samples, flow: Flow, grad_U_kwargs: Options, condition: Condition
) -> tuple[Any, PerSample]:
    """Encodes `x_in`, and lets `x_out` pull on the code, or in Julia's flow `x_in`. Also returns log q(zₒ|x)."""
    posterior = hvae.vae.encode(x_in, condition)
    z, log_q = hvae.vae.encoder.sample_and_logposterior(posterior)
    potential = potential_of(x_out if hvae.exact_dynamics else x_in, hvae, grad_U_kwargs, condition)
    phase_space, output = tempered(potential, z, hvae, None, flow)
    return FlowOutputs(posterior, output, phase_space), log_q


def _log_p_bar(
    x: Samples, hvae: "HVAE[Any, Any]", hvae_outputs: Options, *,
    reconstruction_loglikelihood: LogLikelihood = decoder_loglikelihood, logprior: LogDensity | None = None,
    prefactor: Prefactors = ONES,
) -> PerSample:  # fmt: skip
    """log p̄ at the end of the flow."""
    outputs = record_from(hvae_outputs)
    momentum = _momentum_logprior(hvae, logprior)(outputs.phase_space.rho_final)
    return log_target(Potential.of(x, hvae, reconstruction_loglikelihood, logprior), outputs, momentum, prefactor)


def _log_q_bar(
    hvae: "HVAE[Any, Any]", hvae_outputs: Options, beta0: float, *, logprior: LogDensity | None = None,
    prefactor: Prefactors = ONES, K: int = STEPS_K, tempering_schedule: Tempering = quadratic_tempering,
) -> PerSample:  # fmt: skip
    """log q̄ at the start of the flow."""
    flow, momentum = Flow(EPSILON, K, beta0, tempering_schedule), _momentum_logprior(hvae, logprior)
    return log_proposal(hvae, record_from(hvae_outputs), None, momentum, flow, prefactor)


def _momentum_logprior(hvae: "HVAE[Any, Any]", latent_logprior: LogDensity | None) -> LogDensity:
    """The momentum is drawn from a normal distribution. Julia scores it with a `latent_logprior` that it is given."""
    return spherical_logprior if hvae.exact_dynamics or latent_logprior is None else latent_logprior


@compiled
def hamiltonian_elbo(
    hvae: "HVAE[Any, Any]", x_in: Samples, x_out: Samples | None = None, *, condition: Condition = None,
    epsilon: StepSize = EPSILON, K: int = STEPS_K, beta0: float = BETA0, grad_U_kwargs: Options = None,
    tempering_schedule: Tempering = quadratic_tempering, return_outputs: bool = False,
    logp_prefactor: Prefactors = ONES, logq_prefactor: Prefactors = ONES, key: Key = None,
) -> Any:  # fmt: skip
    """The bound ⟨log p̄ - log q̄⟩, and with `return_outputs` also the outputs of `hvae(x_in, latent=True)`.

    `logp_prefactor` weighs log p(x|z_K), log p(ρ_K) and log p(z_K). `logq_prefactor` weighs log q(zₒ|x),
    log p(ρₒ) and the tempering's Jacobian. The other keywords are those of `leapfrog_tempering_step`.
    """
    checks.instance(hvae, HVAE, "hvae")
    x_out, flow = target(x_in, x_out), Flow(epsilon, K, beta0, tempering_schedule)
    outputs, logposterior = _forward(hvae, x_in, x_out, flow, grad_U_kwargs, condition)
    momentum = _momentum_logprior(hvae, energies(grad_U_kwargs).get("latent_logprior"))
    potential = potential_of(x_out, hvae, grad_U_kwargs, condition)
    log_p = log_target(potential, outputs, momentum(outputs.phase_space.rho_final), logp_prefactor)
    report(elbo=(elbo := jnp.mean(log_p - log_proposal(hvae, outputs, logposterior, momentum, flow, logq_prefactor))))
    return (elbo, outputs) if return_outputs else elbo


@compiled
def loss(
    hvae: "HVAE[Any, Any]", x_in: Samples, x_out: Samples | None = None, *, condition: Condition = None,
    epsilon: StepSize = EPSILON, K: int = STEPS_K, beta0: float = BETA0, grad_U_kwargs: Options = None,
    tempering_schedule: Tempering = quadratic_tempering, reg_function: Penalty | None = None,
    reg_kwargs: Options = None, reg_strength: float = 1.0, logp_prefactor: Prefactors = ONES,
    logq_prefactor: Prefactors = ONES, key: Key = None,
) -> Scalar:  # fmt: skip
    """-ELBO + reg_strength · reg_function(outputs, **reg_kwargs), with the keywords of `hamiltonian_elbo`."""
    elbo, outputs = hamiltonian_elbo(
        hvae, x_in, x_out, condition=condition, epsilon=epsilon, K=K, beta0=beta0, grad_U_kwargs=grad_U_kwargs,
        tempering_schedule=tempering_schedule, return_outputs=True, logp_prefactor=logp_prefactor,
        logq_prefactor=logq_prefactor,
    )  # fmt: skip
    return -elbo + penalty(outputs, reg_function, reg_kwargs, reg_strength)


class HVAE(AbstractVAEVariant[E, D]):
    """A `VAE` with a Hamiltonian flow between its encoder and its decoder."""

    exact_dynamics: bool = eqx.field(default=True, static=True, kw_only=True)

    auxiliary = ("exact_dynamics",)

    __check_init__ = check_space

    @overload  # type: ignore[override]
    def __call__(
        self: Wraps[Q, P], x: Samples, *, latent: Literal[False] = False, **options: Unpack[Keywords]
    ) -> P: ...

    @overload
    def __call__(
        self: Wraps[Q, P], x: Samples, *, latent: bool, **options: Unpack[Keywords]
    ) -> FlowOutputs[Q, P, PhaseSpace]: ...

    @compiled  # type: ignore[misc]
    def __call__(
        self: Any, x: Samples, *, latent: bool = False, condition: Condition = None, epsilon: StepSize = EPSILON,
        K: int = STEPS_K, beta0: float = BETA0, grad_U_kwargs: Options = None,
        tempering_schedule: Tempering = quadratic_tempering, key: Key = None,
    ) -> Any:  # fmt: skip
        """The decoder's output after the flow, or with `latent=True` `(encoder, decoder, phase_space)`.

        The other keywords are those of `leapfrog_tempering_step`.
        """
        outputs, _ = _forward(self, x, x, Flow(epsilon, K, beta0, tempering_schedule), grad_U_kwargs, condition)
        return outputs if latent else outputs.decoder

    loss = loss


train_ = trainer(HVAE)
