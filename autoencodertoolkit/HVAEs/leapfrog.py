"""The potential energy and the leapfrog steps.

Their `model` is an `HVAE`, or else a decoder, which its output at `z` may follow. `grad_U_kwargs` holds keywords of
`grad_potential_energy`, which are merged over its defaults.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp

from .._core import noise
from .._core.compilation.compiled import compiled
from .._core.compilation.padding import by_sample
from .._core.inputs import checks
from ..decoders import AbstractVariationalDecoder, decoder_loglikelihood
from ..results import PhaseSpace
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
    Samples,
    Tempering,
)
from ..VAEs import AbstractVAEVariant
from .flow import (
    BETA0,
    EPSILON,
    STEPS_K,
    Flow,
    Potential,
    StepSize,
    check_backend,
    energy_options,
    quadratic_tempering,
    step_size,
)

Model = AbstractVAEVariant[Any, Any] | AbstractVariationalDecoder


class _State(NamedTuple):
    """A point of phase space, with ∇U there."""

    z: Latent
    rho: Latent
    slope: Latent


def _leapfrog(state: _State, slope: Callable[[Latent], Latent], epsilon: Array) -> _State:
    rho = state.rho - epsilon / 2 * state.slope
    z = state.z + epsilon * rho
    at_end = slope(z)
    return _State(z, rho - epsilon / 2 * at_end, at_end)


def _restarted_leapfrog(state: _State, potential: Potential, output: Options, epsilon: Array) -> _State:
    """Julia's step, whose first kick holds the decoder at `output`: in a flow, that of its first point."""
    state = state._replace(slope=potential.partial_gradient(state.z, output))
    return _leapfrog(state, potential.partial_gradient, epsilon)


def _integrator(
    potential: Potential, z: Latent, model: Model, output: Options, epsilon: StepSize
) -> tuple[Latent, Callable[[_State], _State]]:
    """The slope with which a flow from `z` starts, and its step."""
    size = step_size(epsilon, z)
    if getattr(model, "exact_dynamics", False):
        return potential.gradient(z), lambda state: _leapfrog(state, potential.gradient, size)
    output = potential.decode(z) if output is None else output
    return jnp.zeros_like(z), lambda state: _restarted_leapfrog(state, potential, output, size)


def energies(grad_U_kwargs: Options) -> dict[str, Any]:
    """The likelihood and the prior that `grad_U_kwargs` asks for."""
    return energy_options(grad_potential_energy, grad_U_kwargs, "grad_U_kwargs", "the potential energy")


def potential_of(x: Samples, model: Model, grad_U_kwargs: Options, condition: Condition) -> Potential:
    """U, with the energies of `grad_U_kwargs`."""
    given = energies(grad_U_kwargs)
    return Potential.of(x, model, given.get("reconstruction_loglikelihood"), given.get("latent_logprior"), condition)


def tempered(potential: Potential, z: Latent, model: Model, output: Options, flow: Flow) -> tuple[PhaseSpace, Record]:
    """The flow of `leapfrog_tempering_step`."""
    rho = flow.heated(noise.normal(z.shape, z.dtype))
    slope, step = _integrator(potential, z, model, output, flow.epsilon)
    end = flow.run(step, _State(z, rho, slope))
    return PhaseSpace(z, rho, end.z, end.rho), potential.decode(end.z)


@compiled
@by_sample(x=2, z=2, decoder_output=2)
def potential_energy(
    x: Samples, z: Latent, model: Model, decoder_output: Options = None, *, condition: Condition = None,
    reconstruction_loglikelihood: LogLikelihood = decoder_loglikelihood, latent_logprior: LogDensity | None = None,
) -> PerSample:  # fmt: skip
    """U(z) = -log p(x|z) - log p(z). Without `latent_logprior`, p(z) is the model's prior."""
    return Potential.of(x, model, reconstruction_loglikelihood, latent_logprior, condition)(z, decoder_output)


@compiled
@by_sample(x=2, z=2, decoder_output=2)
def grad_potential_energy(
    x: Samples, z: Latent, model: Model, decoder_output: Options = None, *, condition: Condition = None,
    reconstruction_loglikelihood: LogLikelihood = decoder_loglikelihood, latent_logprior: LogDensity | None = None,
    adtype: str = "finite", adkwargs: Options = None, fdtype: str | None = None,
) -> Latent:  # fmt: skip
    """∇U: the true gradient for an `HVAE`, and with a given `decoder_output` held fixed.

    Every choice of Julia's `adtype`, `adkwargs` and `fdtype` gives the same result, by automatic differentiation.
    """
    check_backend(adtype, adkwargs, fdtype)
    potential = Potential.of(x, model, reconstruction_loglikelihood, latent_logprior, condition)
    return potential.gradient(z) if decoder_output is None else potential.partial_gradient(z, decoder_output)


grad_potential_energy_finite = grad_potential_energy_TaylorDiff = grad_potential_energy


@compiled
def leapfrog_step(
    x: Samples, z: Latent, rho: Latent, model: Model, decoder_output: Options = None, *, condition: Condition = None,
    epsilon: StepSize = EPSILON, grad_U_kwargs: Options = None,
) -> tuple[Latent, Latent, Record]:  # fmt: skip
    """One step: ρ -= (ϵ/2)∇U(z), z += ϵρ, ρ -= (ϵ/2)∇U(z). Returns z, ρ and the decoder's output there."""
    checks.same_shape(z=z, rho=rho)
    potential = potential_of(x, model, grad_U_kwargs, condition)
    slope, step = _integrator(potential, z, model, decoder_output, epsilon)
    z, rho, _ = step(_State(z, rho, slope))
    return z, rho, potential.decode(z)


@compiled
def leapfrog_tempering_step(
    x: Samples, z: Latent, model: Model, decoder_output: Options = None, *, condition: Condition = None,
    epsilon: StepSize = EPSILON, K: int = STEPS_K, beta0: float = BETA0, grad_U_kwargs: Options = None,
    tempering_schedule: Tempering = quadratic_tempering, key: Key = None,
) -> tuple[PhaseSpace, Record]:  # fmt: skip
    """Draws a momentum ρₒ ~ N(0, I/βₒ) and takes K leapfrog steps, cooling it after each.

    Args:
        x: The data.
        z: The starting points.
        model: An `HVAE`, or a decoder.
        decoder_output: The decoder's output at `z`.
        condition: Labels or covariates, for a conditional model.
        epsilon: The step size: one number, or one for each latent dimension.
        K: The number of steps.
        beta0: The initial inverse temperature.
        grad_U_kwargs: Keywords of `grad_potential_energy`.
        tempering_schedule: Called as `f(beta0, k, K)`, with a traced `k`.
        key: Fixes the noise, in place of the global stream.

    Returns:
        The ends of the flow, and the decoder's output at `z_final`.
    """
    flow = Flow(epsilon, K, beta0, tempering_schedule)
    return tempered(potential_of(x, model, grad_U_kwargs, condition), z, model, decoder_output, flow)
