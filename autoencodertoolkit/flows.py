"""Invertible layers, for a flow posterior (`models.FlowEncoder`) or a flow prior (`priors.Flow`).

A distreqx bijector of one latent vector can stand wherever one of these does.
"""

import abc
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ._core.inputs import checks
from ._core.inputs.arrays import parameter
from ._core.mutation.module import Module
from ._core.scope import repeated
from .Flux import Chain, Dense, glorot_uniform, identity, relu, zeros32
from .typing import Array, Data, Latent, PerSample

__all__ = ["AbstractFlow", "Affine", "Autoregressive", "Planar", "transform"]

Points = Float[Array, "latent n"]
Context = Float[Array, "context n"] | None
"""What a layer's parameters may depend on, for each point."""
Moved = tuple[Points, Float[Array, " n"]]
"""The new points, and log |det J| of the move at each."""


class AbstractFlow(Module):
    """A bijection of the latent space whose Jacobian determinant is known."""

    samplewise = True

    @abc.abstractmethod
    def forward(self, z: Points, context: Context) -> Moved:
        """The direction that training takes, which should be the quick one."""

    @abc.abstractmethod
    def inverse(self, z: Points, context: Context) -> Moved:
        """The way back."""


class Affine(AbstractFlow):
    """(z - shift) / scale, in each dimension."""

    shift: Float[Array, " latent"]
    logscale: Float[Array, " latent"]

    def __init__(self, shift: Data, scale: Data) -> None:
        checks.same_shape(shift=shift, scale=scale)
        self.shift, self.logscale = parameter(shift, "shift"), parameter(np.log(scale), "scale")

    def forward(self, z: Points, context: Context) -> Moved:
        return ((z.T - self.shift) * jnp.exp(-self.logscale)).T, jnp.full(z.shape[1], -self.logscale.sum())

    def inverse(self, z: Points, context: Context) -> Moved:
        return (z.T * jnp.exp(self.logscale) + self.shift).T, jnp.full(z.shape[1], self.logscale.sum())


class Planar(AbstractFlow):
    """z + û tanh(wᵀz + b), where û is u moved along w until the map is invertible (Rezende & Mohamed 2015).

    With `n_context`, w, u and b are affine functions of a context of that size. It starts near the identity.
    """

    parameters: Dense

    def __init__(self, n_latent: int, n_context: int = 0) -> None:
        w = np.asarray(glorot_uniform(checks.integer(n_latent, "n_latent"), 1))[:, 0]
        start = np.concatenate([w, w * np.log(np.e - 1) / (w @ w), [0]], dtype=np.float32)
        self.parameters = Dense(zeros32(len(start), checks.integer(n_context, "n_context", least=0)), start)

    def coefficients(self, context: Context) -> tuple[Array, Array, Array]:
        """w, û and b."""
        values = self.parameters.bias[:, None] + _from_context(self.parameters, context)
        w, u = jnp.split(values[:-1], 2)
        along = (w * u).sum(0)
        return w, u + (jax.nn.softplus(along) - 1 - along) * w / ((w * w).sum(0) + 1e-12), values[-1]

    def forward(self, z: Points, context: Context) -> Moved:
        w, u, b = self.coefficients(context)
        h = jnp.tanh((w * z).sum(0) + b)
        return z + u * h, jnp.log1p((w * u).sum(0) * (1 - h * h))

    def inverse(self, z: Points, context: Context) -> Moved:
        """Solves a + wᵀû tanh(a) = wᵀz + b by bisection. A last Newton step carries the gradient."""
        w, u, b = self.coefficients(context)
        slope, goal = (w * u).sum(0), (w * z).sum(0) + b
        c, t = jax.lax.stop_gradient((slope, goal))

        def halve(step: Array, a: Array) -> Array:
            return a - jnp.sign(a + c * jnp.tanh(a) - t) * jnp.abs(c) * 0.5 ** (step + 1.0)

        a = jax.lax.fori_loop(0, 30, halve, t)
        h = jnp.tanh(a - (a + slope * jnp.tanh(a) - goal) / (1 + c * (1 - jnp.tanh(a) ** 2) + 1e-12))
        return z - u * h, -jnp.log1p(slope * (1 - h * h))


class Autoregressive(AbstractFlow):
    """Reverses the order of z, and then takes zᵢ to mᵢ + exp(sᵢ) zᵢ, where mᵢ and sᵢ depend on the entries before i.

    A masked network (Germain et al. 2015) gives them in one pass, and the way back takes one for each dimension. In a
    posterior this is the inverse autoregressive flow (Kingma et al. 2016), and in a prior the masked autoregressive
    flow (Papamakarios et al. 2017). It starts with m = s = 0.
    """

    network: Chain
    context: Dense

    def __init__(self, n_latent: int, hidden: Sequence[int] = (64, 64), n_context: int = 0) -> None:
        sizes = [checks.integer(n_latent, "n_latent"), *hidden]
        checks.integer(len(hidden), "the length of hidden")
        last = Dense(sizes[-1], 2 * n_latent, identity, init=zeros32)
        self.network = Chain(*(Dense(pair, relu) for pair in itertools.pairwise(sizes)), last)
        self.context = Dense(zeros32(hidden[0], checks.integer(n_context, "n_context", least=0)), False)

    def shift_and_logscale(self, z: Points, context: Context) -> list[Array]:
        """m and s. A unit of degree k sees only the entries up to k."""
        degrees, h = np.arange(len(z)), z
        for index, layer in enumerate(self.network):
            before, units = degrees, np.arange(len(layer.weight))
            degrees = units % len(z) - 1 if index == len(self.network) - 1 else units % max(len(z) - 1, 1)
            h = Dense(layer.weight * (degrees[:, None] >= before), layer.bias)(h)
            h = layer.sigma(h + _from_context(self.context, context) if index == 0 else h)
        return list(jnp.split(h, 2))

    def forward(self, z: Points, context: Context) -> Moved:
        shift, logscale = self.shift_and_logscale(z[::-1], context)
        return shift + jnp.exp(logscale) * z[::-1], logscale.sum(0)

    def inverse(self, z: Points, context: Context) -> Moved:
        def settle(known: tuple[Array, Array], i: Array) -> tuple[tuple[Array, Array], None]:
            shift, logscale = self.shift_and_logscale(known[0], context)
            row = (z[i] - shift[i]) * jnp.exp(-logscale[i])
            return (jnp.asarray(known[0]).at[i].set(row), known[1] - logscale[i]), None

        start: Any = jnp.zeros_like(z), jnp.zeros_like(z[0])
        (source, logdet), _ = jax.lax.scan(repeated(settle), start, jnp.arange(len(z)))
        return source[::-1], logdet


def transform(
    layers: Sequence[Any], z: Latent, context: Array | None = None, *, inverse: bool = False
) -> tuple[Latent, PerSample]:
    """`z` after all the layers, or with `inverse` before them, and log |det J| of that move."""
    points = jnp.reshape(z, (len(z), -1))
    context, total = None if context is None else context.reshape(len(context), -1), jnp.zeros_like(points[0])
    for layer in reversed(layers) if inverse else layers:
        move: Any
        if isinstance(layer, AbstractFlow):
            move = (layer.inverse if inverse else layer.forward)(points, context)
        else:
            method = layer.inverse_and_log_det if inverse else layer.forward_and_log_det
            move = jax.vmap(repeated(method), 1, (1, 0))(points)
        points, total = move[0], total + move[1].reshape(len(total), -1).sum(1)
    return points.reshape(z.shape), total.reshape(z.shape[1:])


def checked(layers: Sequence[Any]) -> tuple[Any, ...]:
    """Requires a list of flows."""
    checks.instance(layers, list | tuple, "layers", "a list of flows")
    for layer in layers:
        if not hasattr(layer, "forward_and_log_det"):
            checks.instance(layer, AbstractFlow, "each of layers", "a flow such as AET.flows.Planar(n_latent)")
    return tuple(layers)


def _from_context(layer: Dense, context: Context) -> Any:
    if not (size := layer.weight.shape[1]):
        return 0.0
    if context is None or len(context) != size:
        raise ValueError(
            f"n_context must be 0 or the size of the context, {0 if context is None else len(context)}, got {size}"
        )
    return layer.weight @ context
