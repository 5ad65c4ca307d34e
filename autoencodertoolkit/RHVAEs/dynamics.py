"""The generalised leapfrog integrator, for H(z, ρ) = U(z) - log p(ρ|z). It sees energies, never models."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from .._core import scope
from ..HVAEs.flow import Potential
from ..typing import Array, Latent, LogDensity, PerSample
from ..utils._factorise import inverse
from ..utils._gradients import gradient
from ..utils._linalg import slogdet, times
from .metric import Matrices


class Geometry(NamedTuple):
    """The metric at some points."""

    Ginv: Matrices
    logdetG: PerSample
    slope: Any = None
    """∂G⁻¹ᵢⱼ/∂zₖ, for `GaussianDynamics`."""
    trace: Any = None
    """tr(G ∂G⁻¹/∂zₖ), likewise."""


class State(NamedTuple):
    """A point of phase space, with the metric and ∇U there."""

    z: Latent
    rho: Latent
    geometry: Geometry
    slope: Latent


@dataclasses.dataclass(frozen=True)
class Dynamics:
    """Julia's flow, which holds the decoder's output and the metric fixed while it differentiates H.

    Then neither gradient depends on what is being solved for, and Julia's `steps` fixed-point iterations,
    which each start from the last, add the same increment `steps` times.
    """

    potential: Potential
    momentum_logprior: LogDensity
    inverse_metric: Callable[[Latent], Matrices]

    def geometry(self, z: Latent) -> Geometry:
        """The metric at `z`."""
        Ginv = self.inverse_metric(z)
        return Geometry(Ginv, -slogdet(Ginv))

    def kinetic(self, rho: Latent, geometry: Geometry) -> PerSample:
        """-log p(ρ|z)."""
        return -self.momentum_logprior(rho, geometry.Ginv, geometry.logdetG)

    def velocity(self, rho: Latent, geometry: Geometry) -> Latent:
        """∂H/∂ρ."""
        return gradient(lambda rho: self.kinetic(rho, geometry), rho)

    def slope(self, z: Latent, output: Any = None) -> Latent:
        """∇U."""
        return self.potential.partial_gradient(z, output)

    def force(self, state: State, rho: Latent) -> Latent:
        """-∂H/∂z at the position of `state`."""
        return -state.slope

    def first_kick(self, state: State, epsilon: Array, steps: int) -> Latent:
        """The momentum after half a step."""
        return state.rho + steps * epsilon / 2 * self.force(state, state.rho)

    def drift(self, state: State, epsilon: Array, steps: int) -> Latent:
        """The position after a whole step."""
        return state.z + steps * epsilon * self.velocity(state.rho, state.geometry)

    def last_kick(self, state: State, epsilon: Array) -> Latent:
        """The momentum after the other half."""
        return state.rho + epsilon / 2 * self.force(state, state.rho)

    def step(self, state: State, epsilon: Array, steps: int) -> State:
        """One whole step."""
        rho = self.first_kick(state, epsilon, steps)
        z = self.drift(state._replace(rho=rho), epsilon, steps)
        state = State(z, rho, self.geometry(z), self.slope(z))
        return state._replace(rho=self.last_kick(state, epsilon))


class ExactDynamics(Dynamics):
    """The integrator of Chadebec, Mantoux & Allassonnière (2020), with `steps` iterations for each implicit part.

    ρ' = ρ - (ϵ/2) ∂H/∂z(z, ρ'),  z' = z + (ϵ/2) (∂H/∂ρ(z, ρ') + ∂H/∂ρ(z', ρ')),  ρ'' = ρ' - (ϵ/2) ∂H/∂z(z', ρ').
    """

    def slope(self, z: Latent, output: Any = None) -> Latent:
        return self.potential.gradient(z)

    def force(self, state: State, rho: Latent) -> Latent:
        return -state.slope - gradient(lambda z: self.kinetic(rho, self.geometry(z)), state.z)

    def first_kick(self, state: State, epsilon: Array, steps: int) -> Latent:
        return _iterate(lambda rho: state.rho + epsilon / 2 * self.force(state, rho), state.rho, steps)

    def drift(self, state: State, epsilon: Array, steps: int) -> Latent:
        half = epsilon / 2 * self.velocity(state.rho, state.geometry)

        def improved(z: Latent) -> Latent:
            return state.z + half + epsilon / 2 * self.velocity(state.rho, Dynamics.geometry(self, z))

        return _iterate(improved, state.z + 2 * half, steps - 1)  # the first iteration needs no new metric


@dataclasses.dataclass(frozen=True)
class GaussianDynamics(ExactDynamics):
    """The same for ρ ~ N(0, G), in closed form: ∂H/∂ρ = G⁻¹ρ and ∂H/∂zₖ = ∂U/∂zₖ + ½ tr((ρρᵀ - G) ∂G⁻¹/∂zₖ).

    Attributes:
        with_slope: Gives G⁻¹ with its derivative, which then serves all the kicks at one point.
    """

    with_slope: Callable[[Latent], tuple[Matrices, Array]]

    def geometry(self, z: Latent) -> Geometry:
        Ginv, slope = self.with_slope(z)
        return Geometry(Ginv, -slogdet(Ginv), slope, (inverse(Ginv)[:, :, None] * slope).sum((0, 1)))

    def velocity(self, rho: Latent, geometry: Geometry) -> Latent:
        return times(geometry.Ginv, rho)

    def force(self, state: State, rho: Latent) -> Latent:
        _, _, slope, trace = state.geometry
        return (trace - (rho[:, None, None] * rho[:, None] * slope).sum((0, 1))) / 2 - state.slope


def _iterate(function: Callable[[Latent], Latent], start: Latent, steps: int) -> Latent:
    return jax.lax.fori_loop(0, steps, scope.repeated(lambda _, value: function(value)), start)
