"""Julia's functions on the Hamiltonian and its flow.

Their `metric` is an `RHVAE`, whose stored metric and decoder are evaluated at `z`. Or it is G⁻¹ there, followed by
`logdetG`, `decoder` and `decoder_output`; the functions that move `z` then also take `metric_param`, the result of
`update_metric`. `grad_H_kwargs` holds keywords of `grad_hamiltonian`, and `G_inv` replaces the function of that name.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from .._core.compilation.compiled import compiled
from .._core.compilation.padding import by_sample
from .._core.inputs import checks
from .._core.inputs.names import ascii_name
from ..decoders import AbstractVariationalDecoder, decoder_loglikelihood
from ..HVAEs.flow import (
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
from ..results import RiemannianPhaseSpace
from ..typing import Array, Key, Latent, LogDensity, LogLikelihood, Options, PerSample, Record, Samples, Tempering
from ..utils._linalg import sample_MvNormalCanon, slogdet
from . import metric as metrics
from .dynamics import Dynamics, ExactDynamics, GaussianDynamics, Geometry, State
from .metric import G_inv, parameters_of, riemannian_logprior
from .storage import MetricVAE, update_metric

STEPS = 3
InverseMetric = Callable[[Any, Any], Any]
"""`f(z, metric_param)`: G⁻¹ at each point."""
Metric = MetricVAE[Any, Any] | Array
Decoder = AbstractVariationalDecoder | None

_ADTYPES = "finite", "TaylorDiff", "ForwardDiff"


def energies(grad_H_kwargs: Options) -> dict[str, Any]:
    """The likelihood and the priors that `grad_H_kwargs` asks for."""
    return energy_options(grad_hamiltonian, grad_H_kwargs, "grad_H_kwargs", "the Hamiltonian", _ADTYPES)


def system(
    x: Samples, model: Any, metric_param: Any, exact: bool, G_inv: InverseMetric = G_inv, *,
    reconstruction_loglikelihood: LogLikelihood = decoder_loglikelihood, position_logprior: LogDensity | None = None,
    momentum_logprior: LogDensity = riemannian_logprior,
) -> Dynamics:  # fmt: skip
    """The dynamics of an RHVAE or a decoder, with the given energies."""
    potential = Potential.of(x, model, reconstruction_loglikelihood, position_logprior)
    parts = potential, momentum_logprior, lambda z: G_inv(z, metric_param)
    if not exact:
        return Dynamics(*parts)
    # The whole derivative has n_latent³ entries. In many dimensions each kick is quicker with its own gradient.
    if G_inv is metrics.G_inv and momentum_logprior is riemannian_logprior and len(parameters_of(metric_param)[0]) <= 6:
        return GaussianDynamics(*parts, lambda z: metrics.G_inv_and_slope(z, metric_param))
    return ExactDynamics(*parts)


def tempered(
    dynamics: Dynamics, z: Latent, geometry: Geometry, output: Any, flow: Flow, steps: int
) -> tuple[RiemannianPhaseSpace, Record]:
    """The flow of `general_leapfrog_tempering_step`."""
    # Julia passes no gradient through the draw. The paper's bound needs it.
    precision = geometry.Ginv if isinstance(dynamics, ExactDynamics) else jax.lax.stop_gradient(geometry.Ginv)
    rho = flow.heated(sample_MvNormalCanon(precision))
    step = functools.partial(dynamics.step, epsilon=step_size(flow.epsilon, z), steps=checks.integer(steps, "steps"))
    end = flow.run(step, State(z, rho, geometry, dynamics.slope(z, output)))
    # Taking this from the last step would keep a determinant in every step, which most flows never read.
    logdetG = -slogdet(end.geometry.Ginv)
    ends = RiemannianPhaseSpace(z, rho, end.z, end.rho, geometry.Ginv, end.geometry.Ginv, geometry.logdetG, logdetG)
    return ends, dynamics.potential.decode(end.z)


class _Point(NamedTuple):
    """The arguments that say where the metric and the decoder come from, in either of Julia's forms."""

    metric: Any
    logdetG: Any
    decoder: Any
    decoder_output: Any
    metric_param: Any = ()
    """Empty for a function that does not move z."""

    def at(
        self, x: Samples, z: Latent, G_inv: InverseMetric, energy: dict[str, Any], *, exact: bool = False
    ) -> tuple[Dynamics, Geometry]:
        """The dynamics, and the metric at `z`. `exact` takes true gradients of any RHVAE."""
        if isinstance(model := self.metric, MetricVAE) and self.logdetG is None:
            dynamics = system(x, model, model, exact or model.exact_dynamics, G_inv, **energy)
            return dynamics, dynamics.geometry(z)
        if missing := [name for name, value in self._asdict().items() if value is None]:
            raise TypeError(
                f"expected an RHVAE, or Ginv and what follows it, got {checks.describe(model)} without {missing}"
            )
        return system(x, self.decoder, self.metric_param, False, G_inv, **energy), Geometry(self.metric, self.logdetG)

    def start(
        self, x: Samples, z: Latent, rho: Latent, G_inv: InverseMetric, energy: dict[str, Any], *, exact: bool = False
    ) -> tuple[Dynamics, State]:
        """As `at`, with the state from which a step starts."""
        checks.same_shape(z=z, rho=rho)
        dynamics, geometry = self.at(x, z, G_inv, energy, exact=exact)
        return dynamics, State(z, rho, geometry, dynamics.slope(z, self.decoder_output))


@compiled
@by_sample(x=2, z=2, rho=2)
def hamiltonian(
    x: Samples, z: Latent, rho: Latent, metric: Metric, logdetG: PerSample | None = None, decoder: Decoder = None,
    decoder_output: Options = None, *, G_inv: InverseMetric = G_inv,
    reconstruction_loglikelihood: LogLikelihood = decoder_loglikelihood, position_logprior: LogDensity | None = None,
    momentum_logprior: LogDensity = riemannian_logprior,
) -> PerSample:  # fmt: skip
    """H = -log p(x|z) - log p(z) - log p(ρ|z). Without `position_logprior`, p(z) is the model's prior."""
    checks.same_shape(z=z, rho=rho)
    energy = _named(reconstruction_loglikelihood, position_logprior, momentum_logprior)
    dynamics, geometry = _Point(metric, logdetG, decoder, decoder_output).at(x, z, G_inv, energy)
    return dynamics.potential(z, decoder_output) + dynamics.kinetic(rho, geometry)


@compiled
@by_sample(x=2, z=2, rho=2)
def grad_hamiltonian(
    x: Samples, z: Latent, rho: Latent, metric: Metric, logdetG: PerSample | str | None = None, decoder: Decoder = None,
    decoder_output: Options = None, var: str | None = None, *, G_inv: InverseMetric = G_inv,
    reconstruction_loglikelihood: LogLikelihood = decoder_loglikelihood, position_logprior: LogDensity | None = None,
    momentum_logprior: LogDensity = riemannian_logprior, adtype: str = "finite", adkwargs: Options = None,
    fdtype: str | None = None,
) -> Latent:  # fmt: skip
    """∂H/∂z or ∂H/∂ρ, as `var`, the last argument, says: "z" or "rho".

    For an `RHVAE` it is the true gradient; given values are held fixed. Every choice of Julia's `adtype`, `adkwargs`
    and `fdtype` gives the same result, by automatic differentiation.
    """
    if isinstance(logdetG, str):
        logdetG, var = None, logdetG
    checks.choice(ascii_name(var) if isinstance(var, str) else var, ("z", "rho"), "var, the last argument,")
    check_backend(adtype, adkwargs, fdtype, _ADTYPES)
    energy = _named(reconstruction_loglikelihood, position_logprior, momentum_logprior)
    dynamics, state = _Point(metric, logdetG, decoder, decoder_output).start(x, z, rho, G_inv, energy, exact=True)
    return -dynamics.force(state, rho) if var == "z" else dynamics.velocity(rho, state.geometry)


grad_hamiltonian_finite = grad_hamiltonian_TaylorDiff = grad_hamiltonian_ForwardDiff = grad_hamiltonian


def _named(likelihood: LogLikelihood, position: LogDensity | None, momentum: LogDensity) -> dict[str, Any]:
    return {"reconstruction_loglikelihood": likelihood, "position_logprior": position, "momentum_logprior": momentum}


@compiled
def _leapfrog_first_step(
    x: Samples, z: Latent, rho: Latent, metric: Metric, logdetG: PerSample | None = None, decoder: Decoder = None,
    decoder_output: Options = None, *, epsilon: StepSize = EPSILON, steps: int = STEPS, grad_H_kwargs: Options = None,
    G_inv: InverseMetric = G_inv,
) -> Latent:  # fmt: skip
    """ρ after half a step."""
    dynamics, state = _Point(metric, logdetG, decoder, decoder_output).start(x, z, rho, G_inv, energies(grad_H_kwargs))
    return dynamics.first_kick(state, step_size(epsilon, z), checks.integer(steps, "steps"))


@compiled
def _leapfrog_second_step(
    x: Samples, z: Latent, rho: Latent, metric: Metric, logdetG: PerSample | None = None, decoder: Decoder = None,
    decoder_output: Options = None, *, epsilon: StepSize = EPSILON, steps: int = STEPS, grad_H_kwargs: Options = None,
    G_inv: InverseMetric = G_inv,
) -> Latent:  # fmt: skip
    """z after a whole step."""
    dynamics, state = _Point(metric, logdetG, decoder, decoder_output).start(x, z, rho, G_inv, energies(grad_H_kwargs))
    return dynamics.drift(state, step_size(epsilon, z), checks.integer(steps, "steps"))


@compiled
def _leapfrog_third_step(
    x: Samples, z: Latent, rho: Latent, metric: Metric, logdetG: PerSample | None = None, decoder: Decoder = None,
    decoder_output: Options = None, *, epsilon: StepSize = EPSILON, steps: int = STEPS, grad_H_kwargs: Options = None,
    G_inv: InverseMetric = G_inv,
) -> Latent:  # fmt: skip
    """ρ after the other half of a step, which needs no iteration."""
    dynamics, state = _Point(metric, logdetG, decoder, decoder_output).start(x, z, rho, G_inv, energies(grad_H_kwargs))
    return dynamics.last_kick(state, step_size(epsilon, z))


@compiled
def general_leapfrog_step(
    x: Samples, z: Latent, rho: Latent, metric: Metric, logdetG: PerSample | None = None, decoder: Decoder = None,
    decoder_output: Options = None, metric_param: Options = None, *, epsilon: StepSize = EPSILON, steps: int = STEPS,
    grad_H_kwargs: Options = None, G_inv: InverseMetric = G_inv,
) -> tuple[Latent, Latent, Array, PerSample, Record]:  # fmt: skip
    """One generalised leapfrog step. Returns z, ρ, and G⁻¹, log det G and the decoder's output there."""
    point = _Point(metric, logdetG, decoder, decoder_output, metric_param)
    dynamics, state = point.start(x, z, rho, G_inv, energies(grad_H_kwargs))
    end = dynamics.step(state, step_size(epsilon, z), checks.integer(steps, "steps"))
    return end.z, end.rho, end.geometry.Ginv, end.geometry.logdetG, dynamics.potential.decode(end.z)


@compiled
def general_leapfrog_tempering_step(
    x: Samples, z: Latent, metric: Metric, logdetG: PerSample | None = None, decoder: Decoder = None,
    decoder_output: Options = None, metric_param: Options = None, *, epsilon: StepSize = EPSILON, K: int = STEPS_K,
    beta0: float = BETA0, steps: int = STEPS, grad_H_kwargs: Options = None, G_inv: InverseMetric = G_inv,
    tempering_schedule: Tempering = quadratic_tempering, key: Key = None,
) -> tuple[RiemannianPhaseSpace, Record]:  # fmt: skip
    """Draws a momentum ρₒ ~ N(0, G/βₒ) and takes K generalised leapfrog steps, cooling it after each.

    `steps` is the number of fixed-point iterations. `epsilon`, `K`, `beta0` and `tempering_schedule` are as for
    `HVAEs.leapfrog_tempering_step`.

    Returns:
        The ends of the flow, and the decoder's output at `z_final`.
    """
    point = _Point(metric, logdetG, decoder, decoder_output, metric_param)
    dynamics, geometry = point.at(x, z, G_inv, energies(grad_H_kwargs))
    if type(dynamics) is Dynamics and isinstance(metric, MetricVAE):
        # Julia starts from the stored metric, and moves in the one that the networks give now.
        current = update_metric(metric)
        dynamics = Dynamics(dynamics.potential, dynamics.momentum_logprior, lambda z: G_inv(z, current))
    return tempered(dynamics, z, geometry, decoder_output, Flow(epsilon, K, beta0, tempering_schedule), steps)
