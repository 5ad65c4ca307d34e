"""Julia's functions on the Hamiltonian and its flow.

Each takes `*point`, in one of two forms: an `RHVAE`, whose stored metric and decoder are evaluated at `z`, or
those values themselves, as `Ginv, logdetG, decoder, decoder_output`. In the second form the functions that
move `z` also take `metric_param`, the result of `update_metric`.

The keywords of the energy are `reconstruction_loglikelihood`, `position_logprior` and `momentum_logprior`.
`grad_H_kwargs` holds any of them, and `G_inv` replaces the function of that name.
"""

import functools
from typing import Any

import jax
from jaxtyping import Array

from .._core import noise
from .._core.compilation.compiled import compiled
from .._core.inputs import checks
from .._core.inputs.names import Options, Record, ascii_name, options_of, record
from .._core.noise import Key
from ..decoders import Latent, PerSample, decoder_loglikelihood
from ..encoders import spherical_logprior
from ..HVAEs import flow
from ..HVAEs.flow import BETA0, EPSILON, STEPS_K, Potential, quadratic_tempering
from ..training import Loss
from ..utils._linalg import sample_MvNormalCanon, slogdet
from .dynamics import Dynamics, ExactDynamics, Geometry, State
from .metric import G_inv, riemannian_logprior
from .storage import MetricVAE, update_metric

STEPS = 3


def energy_of(options: Options) -> dict[str, Any]:
    """The keywords of the energy among `grad_H_kwargs`."""
    return flow.energy_options(options, "grad_H_kwargs", ("finite", "TaylorDiff", "ForwardDiff"))


@options_of("the Hamiltonian")
def system(
    x: Array, decoder: Any, metric_param: Any, exact: bool, G_inv: Loss = G_inv, *,
    reconstruction_loglikelihood: Loss = decoder_loglikelihood, position_logprior: Loss = spherical_logprior,
    momentum_logprior: Loss = riemannian_logprior,
) -> Dynamics:  # fmt: skip
    """The dynamics with the given energies."""
    potential = Potential(x, decoder, reconstruction_loglikelihood, position_logprior)
    return (ExactDynamics if exact else Dynamics)(potential, momentum_logprior, lambda z: G_inv(z, metric_param))


def _at(
    x: Array,
    z: Latent,
    point: tuple[Any, ...],
    G_inv: Loss,
    options: Options,
    *,
    exact: bool = False,
    moves: bool = False,
) -> tuple[Dynamics, Geometry, Any]:
    """The dynamics, and the metric and the decoder's output at `z`, from either form of `point`.

    `exact` takes true gradients of any model. `moves` expects `metric_param` at the end of the second form.
    """
    energy = energy_of(options)
    if len(point) == 1 and isinstance(model := point[0], MetricVAE):
        dynamics = system(x, model.vae.decoder, model, exact or model.exact_dynamics, G_inv, **energy)
        return dynamics, dynamics.geometry(z), None
    if len(point) != 4 + moves:
        expected = "Ginv, logdetG, decoder, decoder_output" + ", metric_param" * moves
        raise TypeError(f"expected an RHVAE or ({expected}), got ({', '.join(map(checks.describe, point))})")
    return system(x, point[2], point[-1], False, G_inv, **energy), Geometry(*point[:2]), point[3]


def _start(
    x: Array, z: Latent, rho: Latent, point: tuple[Any, ...], G_inv: Loss, options: Options, **form: bool
) -> tuple[Dynamics, State]:
    """As `_at`, with the state from which a step starts."""
    checks.same_shape(z=z, rho=rho)
    dynamics, geometry, output = _at(x, z, point, G_inv, options, **form)
    return dynamics, State(z, rho, geometry, dynamics.slope(z, output))


@compiled
def hamiltonian(x: Array, z: Latent, rho: Latent, *point: Any, G_inv: Loss = G_inv, **energy: Loss) -> PerSample:
    """H = -log p(x|z) - log p(z) - log p(ρ|z)."""
    checks.same_shape(z=z, rho=rho)
    dynamics, geometry, output = _at(x, z, point, G_inv, energy)
    return dynamics.potential(z, output) + dynamics.kinetic(rho, geometry)


@compiled
def grad_hamiltonian(x: Array, z: Latent, rho: Latent, *point: Any, G_inv: Loss = G_inv, **options: Any) -> Latent:
    """∂H/∂z or ∂H/∂ρ, as a last argument "z" or "rho" says.

    For an `RHVAE` it is the true gradient; given values are held fixed. Julia's `adtype`, `adkwargs` and
    `fdtype` are accepted. Every choice gives the same result, by automatic differentiation.
    """
    var = point[-1] if point else None
    checks.choice(ascii_name(var) if isinstance(var, str) else var, ("z", "rho"), "var, the last argument,")
    dynamics, state = _start(x, z, rho, point[:-1], G_inv, options, exact=True)
    return -dynamics.force(state, rho) if var == "z" else dynamics.velocity(rho, state.geometry)


grad_hamiltonian_finite = grad_hamiltonian_TaylorDiff = grad_hamiltonian_ForwardDiff = grad_hamiltonian


def _part(name: str, move: Any, doc: str) -> Loss:
    """One of the public functions that take the arguments of `general_leapfrog_step`."""

    def part(
        x: Array, z: Latent, rho: Latent, *point: Any, epsilon: Any = EPSILON, steps: int = STEPS,
        grad_H_kwargs: Options = None, G_inv: Loss = G_inv,
    ) -> Latent:  # fmt: skip
        dynamics, state = _start(x, z, rho, point, G_inv, grad_H_kwargs)
        return move(dynamics, state, flow.step_size(epsilon, z), checks.integer(steps, "steps"))

    part.__name__, part.__qualname__, part.__doc__ = name, name, doc
    return compiled(part)


_leapfrog_first_step = _part("_leapfrog_first_step", lambda d, *args: d.first_kick(*args), "ρ after half a step.")
_leapfrog_second_step = _part("_leapfrog_second_step", lambda d, *args: d.drift(*args), "z after a whole step.")
_leapfrog_third_step = _part("_leapfrog_third_step", lambda d, *args: d.last_kick(*args[:2]), "ρ after the other half.")


@compiled
def general_leapfrog_step(
    x: Array, z: Latent, rho: Latent, *point: Any, epsilon: Any = EPSILON, steps: int = STEPS,
    grad_H_kwargs: Options = None, G_inv: Loss = G_inv,
) -> tuple[Any, ...]:  # fmt: skip
    """One generalised leapfrog step. Returns z, ρ, and G⁻¹, log det G and the decoder's output there."""
    dynamics, state = _start(x, z, rho, point, G_inv, grad_H_kwargs, moves=True)
    end = dynamics.step(state, flow.step_size(epsilon, z), checks.integer(steps, "steps"))
    return end.z, end.rho, *end.geometry, dynamics.potential.decode(end.z)


@compiled
def general_leapfrog_tempering_step(
    x: Array,
    z: Latent,
    *point: Any,
    grad_H_kwargs: Options = None,
    G_inv: Loss = G_inv,
    key: Key = None,
    **options: Any,
) -> tuple[Record, Record]:
    """Draws a momentum ρₒ ~ N(0, G/βₒ) and takes K generalised leapfrog steps, cooling it after each.

    `options` are `epsilon`, `K`, `beta0` and `tempering_schedule`, as for `HVAEs.leapfrog_tempering_step`,
    and `steps`, the number of fixed-point iterations.

    Returns:
        The initial and final `z`, `rho`, `Ginv` and `logdetG`, and the decoder's output at `z_final`.
    """
    dynamics, geometry, output = _at(x, z, point, G_inv, grad_H_kwargs, moves=True)
    with noise.using(key):
        if type(dynamics) is Dynamics and len(point) == 1:
            # Julia starts from the stored metric, and moves in the one that the networks give now.
            current = update_metric(point[0])
            dynamics = Dynamics(dynamics.potential, dynamics.momentum_logprior, lambda z: G_inv(z, current))
        return tempered(dynamics, z, geometry, output, **options)


@options_of("the flow")
def tempered(
    dynamics: Dynamics, z: Latent, geometry: Geometry, output: Any, *, epsilon: Any = EPSILON, K: int = STEPS_K,
    beta0: float = BETA0, steps: int = STEPS, tempering_schedule: Loss = quadratic_tempering,
) -> tuple[Record, Record]:  # fmt: skip
    """The flow of `general_leapfrog_tempering_step`."""
    # Julia passes no gradient through the draw. The paper's bound needs it.
    precision = geometry.Ginv if type(dynamics) is ExactDynamics else jax.lax.stop_gradient(geometry.Ginv)
    rho = flow.heated(sample_MvNormalCanon(precision), beta0)
    step = functools.partial(dynamics.step, epsilon=flow.step_size(epsilon, z), steps=checks.integer(steps, "steps"))
    end = flow.tempered_flow(step, State(z, rho, geometry, dynamics.slope(z, output)), beta0, K, tempering_schedule)
    # Taking this from the last step would keep a determinant in every step, which most flows never read.
    logdetG = -slogdet(end.geometry.Ginv)
    phase_space = record(
        z_init=z, rho_init=rho, z_final=end.z, rho_final=end.rho, Ginv_init=geometry.Ginv,
        Ginv_final=end.geometry.Ginv, logdetG_init=geometry.logdetG, logdetG_final=logdetG,
    )  # fmt: skip
    return phase_space, dynamics.potential.decode(end.z)
