"""How good a trained model is. Every function works through `x` in batches, in bounded memory."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ._core import noise, scope
from ._core.compilation.compiled import compiled
from ._core.inputs import checks
from ._core.inputs.arrays import Data, numbers
from ._core.inputs.names import Record, record, record_from
from ._core.mutation.graph import Graph
from ._core.noise import Key
from .decoders import decoder_loglikelihood
from .encoders import AbstractEncoder, encoder_kl, encoder_logposterior, spherical_logprior
from .VAEs import VAE, reparameterize, vae_of

__all__ = ["active_units", "elbo", "encode", "log_marginal_likelihood"]

_BATCH = 1024
_DRAWS_AT_ONCE = 64


def encode(model: Any, x: Data, *, batchsize: int = _BATCH) -> Any:
    """What the encoder of `model` returns for all of `x`, which may be memory-mapped."""
    return _in_batches(model, part_of(model, "encoder"), x, batchsize)


def elbo(model: Any, x: Data, *, batchsize: int = _BATCH, key: Key = None) -> Record:
    """The mean evidence lower bound of the model's VAE and its parts, as `(elbo, loglikelihood, kl)`."""
    vae, keys = vae_of(model), _keys(key)
    parts = _in_batches(model, lambda batch: _elbo_parts(vae, batch, key=next(keys)), x, batchsize)
    loglikelihood, kl = float(_or(parts[0], -np.inf).mean()), float(_or(parts[1], np.inf).mean())
    return record(elbo=loglikelihood - kl, loglikelihood=loglikelihood, kl=kl)


def log_marginal_likelihood(
    model: Any, x: Data, *, n_samples: int = 1000, batchsize: int = 64, key: Key = None
) -> Float[np.ndarray, " *batch"]:
    """log p(x) for each sample, by importance sampling (Burda, Grosse & Salakhutdinov 2016).

    The estimate is log (1/S) Σₛ p(x|zₛ) p(zₛ) / q(zₛ|x), with S = `n_samples` draws from the encoder and the
    standard normal prior. Its mean is a lower bound, which rises to log p(x) with S. The flow of an HVAE or
    RHVAE is no part of p(x), so it is not used. A sample so far from the data that its weights overflow gets -inf.
    """
    vae, total = vae_of(model), checks.integer(n_samples, "n_samples")
    counts = [min(_DRAWS_AT_ONCE, total - start) for start in range(0, total, _DRAWS_AT_ONCE)]
    keys = _keys(key)

    def estimate(batch: Data) -> np.ndarray:
        posterior = vae.encode(batch)
        log_sums = (np.array(_log_weight_sum(vae, batch, posterior, n, key=next(keys)), float) for n in counts)
        return functools.reduce(np.logaddexp, log_sums) - math.log(total)

    return _in_batches(model, estimate, x, batchsize)


def active_units(
    model: Any, x: Data, *, threshold: float = 0.01, batchsize: int = _BATCH
) -> Bool[np.ndarray | Array, " latent"]:
    """Which latent dimensions the model uses: those whose mean varies over `x` with a variance above `threshold`."""
    means = first_of(encode(model, x, batchsize=batchsize))
    if not np.isfinite(means).all():
        raise FloatingPointError("the codes of x must be finite, got an overflow: standardise x, or drop its outliers")
    active = means.reshape(len(means), -1).var(1, dtype=float) > threshold
    return jnp.asarray(active) if isinstance(x, jax.Array) else active


def part_of(model: Any, name: str) -> Any:
    """The "encoder" or the "decoder" of a model. An encoder stands for itself."""
    if name == "encoder" and isinstance(model, AbstractEncoder):
        return model
    inner = getattr(model, "vae", model)
    if not hasattr(inner, "encoder") or not hasattr(inner, "decoder"):
        raise TypeError(f"model must have an encoder and a decoder, got {checks.describe(model)}")
    return getattr(inner, name)


def first_of(output: Any) -> np.ndarray:
    """The mean in a variational network's output, or the output of a deterministic one."""
    return np.asarray(record_from(output)[0] if isinstance(output, tuple | dict) else output)


@compiled
def _elbo_parts(vae: VAE, x: Array, *, key: Key) -> tuple[Array, Array]:
    outputs = vae(x, latent=True, key=key)
    return decoder_loglikelihood(x, outputs.z, vae.decoder, outputs.decoder), encoder_kl(vae.encoder, outputs.encoder)


@compiled
def _log_weight_sum(vae: VAE, x: Array, posterior: Record, count: int, *, key: Key) -> Float[Array, " batch"]:
    x, posterior = jax.tree.map(lambda array: jnp.repeat(array, count, -1), (x, posterior))
    z = reparameterize(vae.encoder, posterior, key=key)
    log_p = decoder_loglikelihood(x, z, vae.decoder) + spherical_logprior(z)
    log_weights = log_p - encoder_logposterior(z, vae.encoder, posterior)
    return jax.nn.logsumexp(jnp.where(jnp.isfinite(log_weights), log_weights, -jnp.inf).reshape(-1, count), 1)


def _or(values: np.ndarray, overflowed: float) -> np.ndarray:
    """With finite data and weights, a NaN is the trace of an overflow."""
    return np.where(np.isnan(values), overflowed, values).astype(float)


def _keys(key: Key) -> Iterator[Key]:
    """A new key for each batch, or None for each if the noise comes from the global stream."""
    if key is None:
        return itertools.repeat(None)
    stream = noise.generator(key)
    return (jax.random.key(stream.integers((), 2**31)) for _ in itertools.count())


def _in_batches(model: Any, function: Callable[[Data], Any], x: Data, batchsize: int) -> Any:
    """`function(x)`, with only one batch of `x` in memory at a time."""
    if isinstance(x, jax.Array):
        return jax.tree.map(jnp.asarray, _in_batches(model, function, np.asarray(x), batchsize))
    x, size, graph = numbers(x, "x"), checks.integer(batchsize, "batchsize"), Graph.of(model)
    checks.not_empty(x, "x")
    if x.ndim == 0:
        raise ValueError("x must be a sample or a batch, got a single number")
    if x.ndim == 1:
        return jax.tree.map(lambda array: array[..., 0][()], _in_batches(model, function, x[:, None], 1))
    if not all(
        np.isfinite(array).all() for array, slot in zip(graph.share(), graph.slots, strict=True) if slot.trained
    ):
        raise FloatingPointError("model must have finite weights, got NaN or Inf")
    whole = None
    for start in range(0, x.shape[-1], size):
        batch = x[..., start : start + size]
        if not (finite := np.isfinite(batch).reshape(-1, batch.shape[-1]).all(0)).all():
            raise ValueError(f"x must be finite, got NaN or Inf in sample {start + finite.argmin()}: drop or fill it")
        try:
            with scope.tracking(False):
                part = function(batch)
        except ValueError as error:
            if "shape" in str(error):
                error.add_note(f"x has shape {x.shape}. Samples lie along its last axis: a table may need x.T.")
            raise
        if whole is None:
            whole = jax.tree.map(lambda array: np.empty((*array.shape[:-1], x.shape[-1]), array.dtype), part)
        for target, array in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
            target[..., start : start + size] = array
    return whole
