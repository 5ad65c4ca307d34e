"""How good a trained model is. Every function works through `x` in batches, in bounded memory."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from ._core import noise, scope
from ._core.compilation.compiled import compiled
from ._core.compilation.padding import by_sample
from ._core.inputs import checks
from ._core.inputs.arrays import numbers
from ._core.inputs.names import record_from
from ._core.mutation.graph import weights_of
from .encoders import AbstractEncoder
from .results import Bound
from .training import AbstractAutoEncoder, AbstractVariationalAutoEncoder, autoencoder_of
from .typing import Array, Condition, Data, Key, Latent, PerSample, Samples
from .VAEs import VAE, draws, elbo_terms, vae_of

__all__ = ["active_units", "elbo", "encode", "log_marginal_likelihood", "reconstruct"]

_BATCH = 1024
_DRAWS_AT_ONCE = 64


def encode(
    model: AbstractAutoEncoder | AbstractEncoder, x: Data, *, condition: Condition = None, batchsize: int = _BATCH
) -> Any:
    """What the encoder of `model` returns for all of `x`, which may be memory-mapped."""
    if isinstance(model, AbstractEncoder) and condition is None:
        return _in_batches(model, lambda batch, condition: model(batch), x, None, batchsize)
    return _in_batches(model, functools.partial(_encoded, autoencoder_of(model)), x, condition, batchsize)


def reconstruct(
    model: AbstractAutoEncoder, x: Data, *, condition: Condition = None, batchsize: int = _BATCH
) -> Samples:
    """The deterministic reconstruction: the mean of what the decoder gives for the mean of each sample's code."""
    return _in_batches(model, functools.partial(_reconstructed, autoencoder_of(model)), x, condition, batchsize)


def elbo(
    model: AbstractVariationalAutoEncoder, x: Data, *, condition: Condition = None, batchsize: int = _BATCH,
    key: Key = None,
) -> Bound:  # fmt: skip
    """The mean evidence lower bound of the model's VAE, and its parts."""
    with _noise_of(key):
        parts = _in_batches(model, functools.partial(_elbo_parts, vae_of(model)), x, condition, batchsize)
    loglikelihood, kl = float(_or(parts[0], -np.inf).mean()), float(_or(parts[1], np.inf).mean())
    return Bound(loglikelihood - kl, loglikelihood, kl)


def log_marginal_likelihood(
    model: AbstractVariationalAutoEncoder, x: Data, *, condition: Condition = None, n_samples: int = 1000,
    batchsize: int = 64, key: Key = None,
) -> PerSample:  # fmt: skip
    """log p(x) for each sample, by importance sampling (Burda, Grosse & Salakhutdinov 2016).

    The estimate is log (1/S) Σₛ p(x|zₛ) p(zₛ) / q(zₛ|x), with S = `n_samples` draws from the encoder and the
    model's prior. Its mean is a lower bound, which rises to log p(x) with S. The flow of an HVAE or
    RHVAE is no part of p(x), so it is not used. A sample so far from the data that its weights overflow gets -inf.
    """
    vae, total = vae_of(model), checks.integer(n_samples, "n_samples")
    counts = [min(_DRAWS_AT_ONCE, total - start) for start in range(0, total, _DRAWS_AT_ONCE)]

    def estimate(batch: Data, condition: Condition) -> np.ndarray:
        log_sums = (_log_weight_sum(vae, batch, n, condition=condition) for n in counts)
        return functools.reduce(np.logaddexp, (np.array(part, float) for part in log_sums)) - math.log(total)

    with _noise_of(key):
        return _in_batches(model, estimate, x, condition, batchsize)


def active_units(
    model: AbstractAutoEncoder | AbstractEncoder, x: Data, *, condition: Condition = None, threshold: float = 0.01,
    batchsize: int = _BATCH,
) -> Bool[Array, " latent"]:  # fmt: skip
    """Which latent dimensions the model uses: those whose mean varies over `x` with a variance above `threshold`."""
    means = np.asarray(first_of(encode(model, x, condition=condition, batchsize=batchsize)))
    if not np.isfinite(means).all():
        raise FloatingPointError("the codes of x must be finite, got an overflow: standardise x, or drop its outliers")
    active = means.reshape(len(means), -1).var(1, dtype=float) > threshold
    return jnp.asarray(active) if isinstance(x, jax.Array) else active


def first_of(output: Any) -> Any:
    """The mean in a variational network's output, or the output of a deterministic one."""
    return record_from(output)[0] if isinstance(output, tuple | dict) else output


@compiled
@by_sample(z=2)
def decoded(model: Any, z: Latent, *, condition: Condition = None) -> Samples:
    """The mean of what the decoder gives."""
    return first_of(autoencoder_of(model).decoder(_conditioned(model, z, condition)))


@compiled
@by_sample(x=2)
def _encoded(model: Any, x: Samples, *, condition: Condition) -> Any:
    return model.encoder(_conditioned(model, x, condition))


def _conditioned(model: Any, inputs: Array, condition: Condition) -> Array:
    """Any model with an encoder and a decoder can be evaluated, also one that is no `AbstractAutoEncoder`."""
    inner = autoencoder_of(model)
    return getattr(inner, "conditioned", functools.partial(AbstractAutoEncoder.conditioned, inner))(inputs, condition)


@compiled
@by_sample(x=2)
def _reconstructed(model: Any, x: Samples, *, condition: Condition) -> Samples:
    return decoded(model, first_of(_encoded(model, x, condition=condition)), condition=condition)


@compiled
@by_sample(x=2)
def _elbo_parts(vae: VAE, x: Samples, *, condition: Condition) -> tuple[Array, Array]:
    terms = elbo_terms(vae, x, condition=condition)
    return terms.loglikelihood, terms.kl.sum(0)


@compiled
@by_sample(x=2)
def _log_weight_sum(vae: VAE, x: Samples, count: int, *, condition: Condition) -> PerSample:
    weights = draws(vae, x, None, count, condition).log_weights(vae).reshape(count, -1)
    return jax.nn.logsumexp(jnp.where(jnp.isfinite(weights), weights, -jnp.inf), 0)


def _is_finite(arrays: list[Any]) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def _or(values: np.ndarray, overflowed: float) -> np.ndarray:
    """With finite data and weights, a NaN is the trace of an overflow."""
    return np.where(np.isnan(values), overflowed, values).astype(float)


def _noise_of(key: Key) -> contextlib.AbstractContextManager[None]:
    """With a key, all batches draw from one stream that it seeds."""
    return contextlib.nullcontext() if key is None else noise.aside(noise.generator(key))


def _usable(model: Any, x: np.ndarray, condition: Condition) -> np.ndarray:
    """Which samples are finite, or only have missing cells that the decoder leaves out and the encoder copes with."""

    def each(holds: np.ndarray) -> Any:
        return holds.reshape(-1, holds.shape[-1]).all(0)

    finite = each(np.isfinite(x))
    if finite.all() or isinstance(model, AbstractEncoder) or not autoencoder_of(model).decoder.skips_missing:
        return finite
    codes = first_of(_encoded(autoencoder_of(model), x, condition=condition))
    return finite | (each(~np.isinf(x)) & each(np.isfinite(codes)))


def _in_batches(model: Any, function: Callable[..., Any], x: Data, condition: Condition, batchsize: int) -> Any:
    """`function(x, condition=condition)`, with only one batch of `x` in memory at a time."""
    if isinstance(x, jax.Array):
        return jax.tree.map(jnp.asarray, _in_batches(model, function, np.asarray(x), condition, batchsize))
    x, size = numbers(x, "x"), checks.integer(batchsize, "batchsize")
    checks.not_empty(x, "x")
    if x.ndim == 0:
        raise ValueError("x must be a sample or a batch, got a single number")
    if condition is not None:
        condition = numbers(condition, "condition")
        condition = checks.per_sample(
            condition[..., None] if x.ndim == 1 < condition.size else condition, x[0].shape[-1] if x.ndim > 1 else 1
        )
        if not np.isfinite(condition).all():
            raise ValueError("condition must be finite, got NaN or Inf")
    if x.ndim == 1:
        return jax.tree.map(lambda array: array[..., 0][()], _in_batches(model, function, x[:, None], condition, 1))
    whole = None
    for start in range(0, x.shape[-1], size):
        batch = x[..., start : start + size]
        given = None if condition is None else condition[..., start : start + size]
        try:
            with scope.tracking(False):
                if not (usable := _usable(model, batch, given)).all():
                    raise ValueError(
                        f"x must be finite, got NaN or Inf in sample {start + usable.argmin()}: drop or fill it"
                    )
                part = function(batch, condition=given)
        except ValueError as error:
            if "shape" in str(error):
                error.add_note(f"x has shape {x.shape}. Samples lie along its last axis: a table may need x.T.")
            raise
        if not _is_finite(jax.tree.leaves(part)) and not _is_finite(weights_of(model)):
            raise FloatingPointError("model must have finite weights, got NaN or Inf")
        if x.shape[-1] <= size:
            return part
        if whole is None:
            whole = jax.tree.map(lambda array: np.empty((*array.shape[:-1], x.shape[-1]), array.dtype), part)
        for target, array in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
            target[..., start : start + size] = array
    return whole
