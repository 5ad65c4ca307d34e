"""The HVAE's forward pass and its bound."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core import noise
from .._core.compilation.compiled import compiled
from .._core.inputs import checks
from .._core.inputs.names import Options, Record, options_of, record, record_from
from .._core.noise import Key
from ..decoders import Latent, PerSample, decoder_loglikelihood
from ..encoders import spherical_logprior
from ..training import Loss, Scalar, penalty, target, trainer
from ..VAEs import AbstractVAEVariant, reparameterize
from . import flow
from .flow import BETA0, EPSILON, ONES, STEPS_K, Potential, quadratic_tempering


class HVAE(AbstractVAEVariant):
    """A `VAE` with a Hamiltonian flow between its encoder and its decoder."""

    exact_dynamics: bool = eqx.field(default=True, static=True, kw_only=True)

    auxiliary = ("exact_dynamics",)

    @compiled
    def __call__(
        self, x: Float[Array, "*features batch"], *, latent: bool = False, key: Key = None, **options: Any
    ) -> Record:
        """The decoder's output after the flow, or with `latent=True` `(encoder, decoder, phase_space)`.

        `options` are those of `leapfrog_tempering_step`.
        """
        with noise.using(key):
            outputs = _forward(self, x, x, **options)
        return outputs if latent else outputs.decoder

    def loss(self, *batch: Any, **options: Any) -> Scalar:
        return loss(self, *batch, **options)


def _forward(hvae: HVAE, x_in: Array, x_out: Array, **options: Any) -> Record:
    """Encodes `x_in`, and lets `x_out` pull on the code. In Julia's flow that too is the input."""
    posterior = hvae.vae.encode(x_in)
    z = reparameterize(hvae.vae.encoder, posterior)
    phase_space, output = leapfrog_tempering_step(x_out if hvae.exact_dynamics else x_in, z, hvae, **options)
    return record(encoder=posterior, decoder=output, phase_space=phase_space)


class _State(NamedTuple):
    """A point of phase space, with ∇U there."""

    z: Latent
    rho: Latent
    slope: Latent


@options_of("the potential energy")
def _potential(
    x: Array,
    model: Any,
    *,
    reconstruction_loglikelihood: Loss = decoder_loglikelihood,
    latent_logprior: Loss = spherical_logprior,
) -> Potential:
    return Potential(
        x, model.vae.decoder if isinstance(model, HVAE) else model, reconstruction_loglikelihood, latent_logprior
    )


def _is_exact(model: Any) -> bool:
    return isinstance(model, HVAE) and model.exact_dynamics


def _leapfrog(state: _State, slope: Loss, epsilon: Array) -> _State:
    rho = state.rho - epsilon / 2 * state.slope
    z = state.z + epsilon * rho
    at_end = slope(z)
    return _State(z, rho - epsilon / 2 * at_end, at_end)


def _restarted_leapfrog(state: _State, potential: Potential, output: Options, epsilon: Array) -> _State:
    """Julia's step, whose first kick holds the decoder at `output`: in a flow, that of its first point."""
    state = state._replace(slope=potential.partial_gradient(state.z, output))
    return _leapfrog(state, potential.partial_gradient, epsilon)


def _integrator(potential: Potential, z: Latent, model: Any, output: Options, epsilon: Any) -> tuple[Latent, Loss]:
    """The slope with which a flow from `z` starts, and its step."""
    epsilon = flow.step_size(epsilon, z)
    if _is_exact(model):
        return potential.gradient(z), lambda state: _leapfrog(state, potential.gradient, epsilon)
    output = potential.decode(z) if output is None else output
    return jnp.zeros_like(z), lambda state: _restarted_leapfrog(state, potential, output, epsilon)


@compiled
def potential_energy(x: Array, z: Latent, model: Any, decoder_output: Options = None, **densities: Loss) -> PerSample:
    """U(z) = -log p(x|z) - log p(z), with the keywords `reconstruction_loglikelihood` and `latent_logprior`."""
    return _potential(x, model, **densities)(z, decoder_output)


@compiled
def grad_potential_energy(x: Array, z: Latent, model: Any, decoder_output: Options = None, **options: Any) -> Latent:
    """∇U: the true gradient for an `HVAE`, and with a given `decoder_output` held fixed.

    Beside the keywords of `potential_energy`, Julia's `adtype`, `adkwargs` and `fdtype` are accepted. Every
    choice gives the same result, by automatic differentiation.
    """
    potential = _potential(x, model, **flow.energy_options(options, "options"))
    return potential.gradient(z) if decoder_output is None else potential.partial_gradient(z, decoder_output)


grad_potential_energy_finite = grad_potential_energy_TaylorDiff = grad_potential_energy


@compiled
def leapfrog_step(
    x: Array, z: Latent, rho: Latent, model: Any, decoder_output: Options = None, *, epsilon: Any = EPSILON,
    grad_U_kwargs: Options = None,
) -> tuple[Latent, Latent, Record]:  # fmt: skip
    """One step: ρ -= (ϵ/2)∇U(z), z += ϵρ, ρ -= (ϵ/2)∇U(z). Returns z, ρ and the decoder's output there."""
    checks.same_shape(z=z, rho=rho)
    potential = _potential(x, model, **flow.energy_options(grad_U_kwargs, "grad_U_kwargs"))
    slope, step = _integrator(potential, z, model, decoder_output, epsilon)
    z, rho, _ = step(_State(z, rho, slope))
    return z, rho, potential.decode(z)


@compiled
def leapfrog_tempering_step(
    x: Array,
    z: Latent,
    model: Any,
    decoder_output: Options = None,
    *,
    epsilon: Any = EPSILON,
    K: int = STEPS_K,
    beta0: float = BETA0,
    grad_U_kwargs: Options = None,
    tempering_schedule: Loss = quadratic_tempering,
    key: Key = None,
) -> tuple[Record, Record]:
    """Draws a momentum ρₒ ~ N(0, I/βₒ) and takes K leapfrog steps, cooling it after each.

    Args:
        x: The data.
        z: The starting points.
        model: An `HVAE`, or a decoder.
        decoder_output: The decoder's output at `z`.
        epsilon: The step size: one number, or one for each latent dimension.
        K: The number of steps.
        beta0: The initial inverse temperature.
        grad_U_kwargs: Keywords of `grad_potential_energy`, merged over its defaults.
        tempering_schedule: Called as `f(beta0, k, K)`, with a traced `k`.
        key: Fixes the noise, in place of the global stream.

    Returns:
        `(z_init, rho_init, z_final, rho_final)`, and the decoder's output at `z_final`.
    """
    potential = _potential(x, model, **flow.energy_options(grad_U_kwargs, "grad_U_kwargs"))
    with noise.using(key):
        rho = flow.heated(noise.normal(z.shape, z.dtype), beta0)
        slope, step = _integrator(potential, z, model, decoder_output, epsilon)
        light = potential.separable and not _is_exact(model)
        end = flow.tempered_flow(step, _State(z, rho, slope), beta0, K, tempering_schedule, light=light)
        return record(z_init=z, rho_init=rho, z_final=end.z, rho_final=end.rho), potential.decode(end.z)


def _log_p_bar(
    x: Array, hvae: HVAE, hvae_outputs: Options, *, reconstruction_loglikelihood: Loss = decoder_loglikelihood,
    logprior: Loss = spherical_logprior, prefactor: Any = ONES,
) -> PerSample:  # fmt: skip
    """log p̄ at the end of the flow."""
    outputs = record_from(hvae_outputs)
    momentum = _momentum_logprior(hvae, logprior)(outputs.phase_space.rho_final)
    return flow.log_target(x, hvae.vae, outputs, reconstruction_loglikelihood, logprior, momentum, prefactor)


def _log_q_bar(
    hvae: HVAE, hvae_outputs: Options, beta0: float, *, logprior: Loss = spherical_logprior, prefactor: Any = ONES,
    K: int = STEPS_K, tempering_schedule: Loss = quadratic_tempering,
) -> PerSample:  # fmt: skip
    """log q̄ at the start of the flow."""
    momentum = _momentum_logprior(hvae, logprior)
    return flow.log_proposal(hvae, record_from(hvae_outputs), momentum, beta0, K, tempering_schedule, prefactor)


def _momentum_logprior(hvae: HVAE, latent_logprior: Loss) -> Loss:
    """The momentum is drawn from a normal distribution. Julia scores it with the prior of z, whichever that is."""
    return spherical_logprior if hvae.exact_dynamics else latent_logprior


@compiled
def hamiltonian_elbo(
    hvae: HVAE,
    x_in: Float[Array, "*features batch"],
    x_out: Float[Array, "*targets batch"] | None = None,
    *,
    beta0: float = BETA0,
    grad_U_kwargs: Options = None,
    return_outputs: bool = False,
    logp_prefactor: Any = ONES,
    logq_prefactor: Any = ONES,
    K: int = STEPS_K,
    tempering_schedule: Loss = quadratic_tempering,
    key: Key = None,
    **options: Any,
) -> Any:
    """The bound ⟨log p̄ - log q̄⟩, and with `return_outputs` also the outputs of `hvae(x_in, latent=True)`.

    `logp_prefactor` weighs log p(x|z_K), log p(ρ_K) and log p(z_K). `logq_prefactor` weighs log q(zₒ|x),
    log p(ρₒ) and the tempering's Jacobian. The other keywords are those of `leapfrog_tempering_step`.
    """
    checks.instance(hvae, HVAE, "hvae")
    x_out = target(x_in, x_out)
    tempering: dict[str, Any] = {"beta0": beta0, "K": K, "tempering_schedule": tempering_schedule}
    with noise.using(key):
        outputs = _forward(hvae, x_in, x_out, grad_U_kwargs=grad_U_kwargs, **tempering, **options)
    U = _potential(x_out, hvae, **flow.energy_options(grad_U_kwargs, "grad_U_kwargs"))
    densities = {"reconstruction_loglikelihood": U.loglikelihood, "logprior": U.logprior}
    log_p = _log_p_bar(x_out, hvae, outputs, prefactor=logp_prefactor, **densities)
    log_q = _log_q_bar(hvae, outputs, logprior=U.logprior, prefactor=logq_prefactor, **tempering)
    elbo = jnp.mean(log_p - log_q)
    return (elbo, outputs) if return_outputs else elbo


@compiled
def loss(
    hvae: HVAE,
    x_in: Float[Array, "*features batch"],
    x_out: Float[Array, "*targets batch"] | None = None,
    *,
    reg_function: Loss | None = None,
    reg_kwargs: Options = None,
    reg_strength: float = 1.0,
    key: Key = None,
    **options: Any,
) -> Scalar:
    """-ELBO + reg_strength · reg_function(outputs, **reg_kwargs), with the keywords of `hamiltonian_elbo`."""
    with noise.using(key):
        elbo, outputs = hamiltonian_elbo(hvae, x_in, x_out, return_outputs=True, **options)
        return -elbo + penalty(outputs, reg_function, reg_kwargs, reg_strength)


train_ = trainer(HVAE)
