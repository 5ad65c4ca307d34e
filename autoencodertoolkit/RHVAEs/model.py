"""The RHVAE's forward pass and its bound."""

from typing import Any, Literal, Unpack, overload

import jax.numpy as jnp

from .._core.compilation.compiled import compiled
from .._core.inputs import checks
from .._core.inputs.names import record_from
from .._core.scope import report
from ..decoders import decoder_loglikelihood
from ..HVAEs.flow import (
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
from ..results import FlowOutputs, P, Q, RiemannianPhaseSpace
from ..training import penalty, target, trainer
from ..typing import Condition, Key, LogDensity, LogLikelihood, Options, Penalty, PerSample, Samples, Scalar, Tempering
from ..VAEs import D, E, Wraps
from .leapfrog import STEPS, InverseMetric, energies, system, tempered
from .metric import G_inv, riemannian_logprior
from .storage import UNCONDITIONAL, MetricVAE, update_metric

VOLUME_WEIGHT = 0.01
_TYPICAL_M = 1000.0
"""The mean eigenvalue of M to which the volume term leads. That is far above λ, and stable up to ϵ = 0.01."""


class Keywords(FlowKeywords, total=False):
    """Those of an RHVAE's forward pass."""

    steps: int
    grad_H_kwargs: Options
    G_inv: InverseMetric


def _forward(
    rhvae: "RHVAE[Any, Any]", x_in: Samples, x_out: Samples, metric_param: Options, flow: Flow, steps: int,
    grad_H_kwargs: Options, G_inv: InverseMetric,
) -> tuple[Any, PerSample]:  # fmt: skip
    """Encodes `x_in`, and lets `x_out` pull on the code, or in Julia's flow `x_in`. Also returns log q(zₒ|x)."""
    metric = update_metric(rhvae) if metric_param is None else record_from(metric_param, "metric_param")
    posterior, exact = rhvae.vae.encode(x_in), rhvae.exact_dynamics
    z, log_q = rhvae.vae.encoder.sample_and_logposterior(posterior)
    dynamics = system(x_out if exact else x_in, rhvae, metric, exact, G_inv, **energies(grad_H_kwargs))
    phase_space, output = tempered(dynamics, z, dynamics.geometry(z), None, flow, steps)
    return FlowOutputs(posterior, output, phase_space), log_q


def _log_p_bar(
    x: Samples, rhvae: "RHVAE[Any, Any]", rhvae_outputs: Options, *,
    reconstruction_loglikelihood: LogLikelihood = decoder_loglikelihood, position_logprior: LogDensity | None = None,
    momentum_logprior: LogDensity = riemannian_logprior, prefactor: Prefactors = ONES,
) -> PerSample:  # fmt: skip
    """log p̄ at the end of the flow."""
    outputs = record_from(rhvae_outputs)
    end, potential = outputs.phase_space, Potential.of(x, rhvae, reconstruction_loglikelihood, position_logprior)
    return log_target(
        potential, outputs, momentum_logprior(end.rho_final, end.Ginv_final, end.logdetG_final), prefactor
    )


def _log_q_bar(
    rhvae: "RHVAE[Any, Any]", rhvae_outputs: Options, beta0: float, *,
    momentum_logprior: LogDensity = riemannian_logprior, prefactor: Prefactors = ONES, K: int = STEPS_K,
    tempering_schedule: Tempering = quadratic_tempering,
) -> PerSample:  # fmt: skip
    """log q̄ at the start of the flow."""
    outputs, flow = record_from(rhvae_outputs), Flow(EPSILON, K, beta0, tempering_schedule)
    return log_proposal(rhvae, outputs, None, _at_start(momentum_logprior, outputs.phase_space), flow, prefactor)


def _at_start(momentum_logprior: LogDensity, ends: RiemannianPhaseSpace) -> LogDensity:
    return lambda rho: momentum_logprior(rho, ends.Ginv_init, ends.logdetG_init)


@compiled
def riemannian_hamiltonian_elbo(
    rhvae: "RHVAE[Any, Any]", x_in: Samples | Options, x_out: Samples | None = None, last: Samples | None = None, *,
    metric_param: Options = None, epsilon: StepSize = EPSILON, K: int = STEPS_K, beta0: float = BETA0,
    steps: int = STEPS, grad_H_kwargs: Options = None, G_inv: InverseMetric = G_inv,
    tempering_schedule: Tempering = quadratic_tempering, return_outputs: bool = False,
    logp_prefactor: Prefactors = ONES, logq_prefactor: Prefactors = ONES, key: Key = None,
) -> Any:  # fmt: skip
    """The bound ⟨log p̄ - log q̄⟩, for `(rhvae, x)` or `(rhvae, x_in, x_out)`.

    As in Julia, `metric_param` may also come before the data, which then ends in `last`. The keywords are those of
    `HVAEs.hamiltonian_elbo` and `general_leapfrog_tempering_step`.
    """
    checks.instance(rhvae, RHVAE, "rhvae")
    x: Any = x_in
    if isinstance(x_in, tuple | dict):
        metric_param, x, x_out = x_in, x_out, last
    elif last is not None:
        raise TypeError("expected x, or x_in and x_out, after the model and any metric_param, got 3 arrays")
    x_out, energy, flow = target(x, x_out), energies(grad_H_kwargs), Flow(epsilon, K, beta0, tempering_schedule)
    outputs, logposterior = _forward(rhvae, x, x_out, metric_param, flow, steps, grad_H_kwargs, G_inv)
    log_p = _log_p_bar(x_out, rhvae, outputs, prefactor=logp_prefactor, **energy)
    momentum = _at_start(energy.get("momentum_logprior", riemannian_logprior), outputs.phase_space)
    report(elbo=(elbo := jnp.mean(log_p - log_proposal(rhvae, outputs, logposterior, momentum, flow, logq_prefactor))))
    return (elbo, outputs) if return_outputs else elbo


@compiled
def loss(
    rhvae: "RHVAE[Any, Any]", x_in: Samples, x_out: Samples | None = None, *, condition: Condition = None,
    epsilon: StepSize = EPSILON, K: int = STEPS_K, beta0: float = BETA0, steps: int = STEPS,
    grad_H_kwargs: Options = None, G_inv: InverseMetric = G_inv, tempering_schedule: Tempering = quadratic_tempering,
    volume_weight: float | None = None, reg_function: Penalty | None = None, reg_kwargs: Options = None,
    reg_strength: float = 1.0, logp_prefactor: Prefactors = ONES, logq_prefactor: Prefactors = ONES, key: Key = None,
) -> Scalar:  # fmt: skip
    """-ELBO + volume_weight · V + reg_strength · reg_function(outputs, **reg_kwargs), with the keywords of the ELBO.

    The exact bound hardly depends on the metric, which it would leave flat. The volume term
    V = ½⟨log det G(zₒ)⟩ + ½⟨tr Mᵢ⟩ / 1000 fits it to the codes, as a likelihood fits a mixture: the first part
    shortens distances where the codes lie, and the second, a mean over the centroids, keeps G⁻¹ from growing
    until the flow is unstable. `volume_weight` is 0.01 by default, and zero with `exact_dynamics=False`.
    """
    checks.instance(rhvae, RHVAE, "rhvae")
    if condition is not None:
        raise TypeError(UNCONDITIONAL)
    if volume_weight is None and rhvae.exact_dynamics:
        volume_weight = VOLUME_WEIGHT
    elbo, outputs = riemannian_hamiltonian_elbo(
        rhvae, x_in, x_out, metric_param=(metric := update_metric(rhvae)), epsilon=epsilon, K=K, beta0=beta0,
        steps=steps, grad_H_kwargs=grad_H_kwargs, G_inv=G_inv, tempering_schedule=tempering_schedule,
        return_outputs=True, logp_prefactor=logp_prefactor, logq_prefactor=logq_prefactor,
    )  # fmt: skip
    value = -elbo + penalty(outputs, reg_function, reg_kwargs, reg_strength)
    if volume_weight is None:
        return value
    checks.numbers(volume_weight=volume_weight)
    report(
        volume=(volume := (jnp.mean(outputs.phase_space.logdetG_init) + jnp.mean(jnp.trace(metric.M)) / _TYPICAL_M) / 2)
    )
    return value + volume_weight * volume


class RHVAE(MetricVAE[E, D], init=False):
    """A `VAE` with a learnt metric, in which a Hamiltonian flow refines each latent draw.

    `RHVAE(vae, metric_chain, centroids_data, T, lambda_)` follows the paper. Julia's form with all
    eight fields works too. `exact_dynamics=False` gives Julia's integrator, which holds the decoder's output and
    the metric fixed in each step, and Julia's loss.
    """

    __check_init__ = check_space

    @overload  # type: ignore[override]
    def __call__(
        self: Wraps[Q, P], x: Samples, metric_param: Options = None, *, latent: Literal[False] = False,
        **options: Unpack[Keywords],
    ) -> P: ...  # fmt: skip

    @overload
    def __call__(
        self: Wraps[Q, P], x: Samples, metric_param: Options = None, *, latent: bool, **options: Unpack[Keywords]
    ) -> FlowOutputs[Q, P, RiemannianPhaseSpace]: ...

    @compiled  # type: ignore[misc]
    def __call__(
        self: Any, x: Samples, metric_param: Options = None, *, latent: bool = False, epsilon: StepSize = EPSILON,
        K: int = STEPS_K, beta0: float = BETA0, steps: int = STEPS, grad_H_kwargs: Options = None,
        G_inv: InverseMetric = G_inv, tempering_schedule: Tempering = quadratic_tempering, key: Key = None,
    ) -> Any:  # fmt: skip
        """The decoder's output after the flow, or with `latent=True` `(encoder, decoder, phase_space)`.

        The metric is `metric_param`, or else what the networks give now. The other keywords are those of
        `general_leapfrog_tempering_step`.
        """
        flow = Flow(epsilon, K, beta0, tempering_schedule)
        outputs, _ = _forward(self, x, x, metric_param, flow, steps, grad_H_kwargs, G_inv)
        return outputs if latent else outputs.decoder

    loss = loss


train_ = trainer(RHVAE)
