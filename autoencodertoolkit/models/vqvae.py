"""The vector-quantised VAE (van den Oord, Vinyals & Kavukcuoglu 2017), with a running codebook."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from .. import Random
from ..AEs import AbstractAEVariant
from ..encoders import AbstractDeterministicEncoder
from ..training import compiled, is_training, report
from ..typing import Array, Condition, Key, Samples, Scalar

_RARE = 0.03  # of the mean use


class QuantisedEncoder(AbstractDeterministicEncoder):
    """Replaces each run of `code_size` rows of a code, or channels, by the nearest of `n_codes` entries."""

    encoder: AbstractDeterministicEncoder
    codebook: Float[Array, "code_size n_codes"]
    counts: Float[Array, " n_codes"]
    """The running mean of how often each entry is chosen in a batch."""

    untrained = ("codebook", "counts")

    def __init__(self, encoder: AbstractDeterministicEncoder, n_codes: int, code_size: int) -> None:
        if not isinstance(encoder, AbstractDeterministicEncoder):
            raise TypeError(f"encoder must be deterministic, such as Encoder, got {type(encoder).__name__}")
        if min(n_codes, code_size) < 1:
            raise ValueError(f"n_codes and code_size must be at least 1, got {n_codes} and {code_size}")
        self.encoder, self.codebook = encoder, Random.randn(np.float32, code_size, n_codes) / 10
        self.counts = np.zeros(n_codes, np.float32)

    @compiled
    def __call__(self, x: Samples) -> Array:
        return self.quantise(self.encoder(x))[0]

    @compiled
    def indices(self, x: Samples) -> Int[Array, "*positions runs batch"]:
        """Which entries stand for each sample."""
        return self.quantise(self.encoder(x))[1]

    def quantise(self, z: Array) -> tuple[Array, Array]:
        """The nearest entries, through which the gradient passes straight on to `z`, and their indices."""
        runs, book = self.runs(z), jax.lax.stop_gradient(self.codebook)
        chosen = (jnp.square(book).sum(0) - 2 * runs @ book).argmin(-1)
        nearest = jnp.moveaxis(book.T[chosen], -1, -2).reshape(z.shape)
        return nearest + (z - jax.lax.stop_gradient(z)), chosen if z.ndim > 1 else chosen[:, 0]

    def runs(self, z: Array) -> Float[Array, "*positions runs batch code_size"]:
        """The vectors to quantise."""
        z, size = z if z.ndim > 1 else z[:, None], len(self.codebook)
        if z.shape[-2] % size:
            raise ValueError(f"code_size must divide the {z.shape[-2]} rows or channels of a code, got {size}")
        return jnp.moveaxis(jax.lax.stop_gradient(z).reshape(*z.shape[:-2], -1, size, z.shape[-1]), -2, -1)

    def follow(self, z: Array, chosen: Array, decay: float) -> None:
        """Moves each entry to the running mean of its vectors. One that is rarely chosen jumps to a random vector."""
        vectors, chosen = self.runs(z).reshape(-1, len(self.codebook)), chosen.ravel()
        sums = jnp.zeros_like(self.codebook.T).at[chosen].add(vectors).T
        counts = decay * self.counts + (1 - decay) * jnp.bincount(chosen, length=len(self.counts))
        means = (decay * self.counts * self.codebook + (1 - decay) * sums) / jnp.maximum(counts, 1e-30)
        fresh = vectors[Random.rand(range(len(vectors)), len(counts))].T
        self.codebook, self.counts = jnp.where(counts < _RARE * counts.mean(), fresh, means), counts


class VQVAE(AbstractAEVariant):
    """⟨‖x - x̂‖² + β‖z - nearest entries‖²⟩, for an `AE` whose encoder is a `QuantisedEncoder`.

    Attributes:
        beta: The weight of the commitment, which keeps the encoder's output near the codebook.
        decay: How much of the codebook's running means a step keeps.
    """

    beta: float = eqx.field(default=0.25, static=True, kw_only=True)
    decay: float = eqx.field(default=0.99, static=True, kw_only=True)

    def __check_init__(self) -> None:
        if not isinstance(self.ae.encoder, QuantisedEncoder):
            raise TypeError(f"a VQVAE's encoder must be a QuantisedEncoder, got {type(self.ae.encoder).__name__}")

    @compiled
    def loss(
        self, x_in: Samples, x_out: Samples | None = None, *, condition: Condition = None, key: Key = None
    ) -> Scalar:
        """The loss. In a training step it also moves the codebook."""
        encoder = self.ae.encoder
        assert isinstance(encoder, QuantisedEncoder)
        z = encoder.encoder(self.ae.conditioned(x_in, condition))
        nearest, chosen = encoder.quantise(z)
        error = self.error(nearest, x_in, x_out, condition)
        commitment = jnp.square(z - jax.lax.stop_gradient(nearest)).sum() / (z.shape[-1] if z.ndim > 1 else 1)
        shares = jnp.bincount(chosen.ravel(), length=len(encoder.counts)) / chosen.size
        report(commitment=commitment, perplexity=jnp.exp(jax.scipy.special.entr(shares).sum()))
        if is_training():
            encoder.follow(z, chosen, self.decay)
        return error + self.beta * commitment
