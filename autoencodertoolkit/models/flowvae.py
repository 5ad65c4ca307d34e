"""A posterior that is a normalising flow (Rezende & Mohamed 2015; Kingma et al. 2016)."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .. import flows
from ..encoders import AbstractVariationalEncoder
from ..results import record
from ..training import compiled
from ..typing import Array, Latent, PerSample, Record, Samples


class FlowEncoder(AbstractVariationalEncoder):
    """z = f(zₒ) for a draw zₒ of another encoder, so that log q(z|x) = log q(zₒ|x) - log |det ∂f/∂zₒ|.

    f is the `layers` of `AET.flows` in turn. Those that were made with `n_context` also get the other encoder's
    output, which for a Gaussian one has 2 · n_latent rows, so that each sample has its own flow.
    """

    encoder: AbstractVariationalEncoder
    layers: tuple[Any, ...]

    def __init__(self, encoder: AbstractVariationalEncoder, layers: Sequence[Any]) -> None:
        if not isinstance(encoder, AbstractVariationalEncoder) or encoder.support != "real":
            expected = "variational with codes anywhere in space, where a flow may take them"
            raise TypeError(f"encoder must be {expected}, got {type(encoder).__name__}")
        self.encoder, self.layers = encoder, flows.checked(layers)

    @compiled
    def __call__(self, x: Samples) -> Record:
        """Returns `(mu, base)`: where the flow takes the other encoder's code, and that encoder's output."""
        base = self.encoder(x)
        base = record(**(base if isinstance(base, dict) else base._asdict()))
        return record(mu=flows.transform(self.layers, base[0], _context(base))[0], base=base)

    def sample(self, output: Record) -> Latent:
        return self.sample_and_logposterior(output)[0]

    def sample_and_logposterior(self, output: Record) -> tuple[Latent, PerSample]:
        start, log_q = self.encoder.sample_and_logposterior(output.base)
        z, logdet = flows.transform(self.layers, start, _context(output.base))
        return z, log_q - logdet

    def logposterior(self, z: Latent, output: Record) -> PerSample:
        start, logdet = flows.transform(self.layers, z, _context(output.base), inverse=True)
        return self.encoder.logposterior(start, output.base) + logdet


def _context(base: Record) -> Array:
    return jnp.concatenate(jax.tree.leaves(base))
