"""Checks on what users pass. Each error names the argument, what was expected and what came."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

COLUMNS = " Samples are columns here, as in Julia"


def describe(value: Any) -> str:
    """A value in a few words, for an error message."""
    if isinstance(value, np.ndarray | jax.Array):
        return f"an array of shape {value.shape}"
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    return getattr(value, "__name__", None) or type(value).__name__


def instance(value: Any, kind: Any, argument: str, expected: str = "") -> None:
    """Requires `value` to be a `kind`."""
    if not isinstance(value, kind):
        raise TypeError(f"{argument} must be {expected or 'of type ' + kind.__name__}, got {describe(value)}")


def function(value: Any, argument: str) -> None:
    """Requires a layer or a function, as opposed to a class that was never instantiated."""
    if not callable(value) or isinstance(value, type):
        hint = f": did you mean {value.__name__}(...)?" if isinstance(value, type) else ""
        raise TypeError(f"{argument} must be a function or a layer, got {describe(value)}{hint}")


def integer(value: Any, argument: str, least: int = 1) -> int:
    """Requires an integer of at least `least`, and returns it as an `int`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{argument} must be an integer, got {describe(value)}")
    if value < least:
        raise ValueError(f"{argument} must be at least {least}, got {value}")
    return int(value)


def dense(value: Any, argument: str) -> None:
    """Refuses a sparse matrix."""
    if hasattr(type(value), "toarray"):
        raise TypeError(f"{argument} must be dense, got a sparse {type(value).__name__}: pass {argument}.toarray()")


def choice(value: Any, choices: Collection[str], argument: str) -> None:
    """Requires one of a few strings."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{argument} must be one of {tuple(choices)}, got {describe(value)}")


def transpose_hint(shape: tuple[int, ...], features: int, argument: str = "x") -> str:
    """The remedy for `(samples, features)` data, where `shape` looks like it."""
    if len(shape) == 2 and shape[1] == features:
        return f"{COLUMNS}: pass {argument}.T."
    return ""


def same_shape(**arrays: Any) -> None:
    """Requires equal shapes: in a loss, shapes that merely broadcast give a wrong number."""
    (first, expected), *others = ((name, np.shape(array)) for name, array in arrays.items())
    for name, shape in others:
        if shape != expected:
            hint = transpose_hint(shape, expected[0], name) if shape[::-1] == expected else ""
            raise ValueError(f"{name} must have the shape of {first}, {expected}, got {shape}.{hint}")


def axis(dims: int, ndim: int) -> int:
    """The NumPy axis of Julia's 1-based `dims`."""
    if not 1 <= dims <= ndim:
        raise ValueError(f"dims counts from 1, as in Julia: expected 1 to {ndim}, got {dims}")
    return dims - 1


def not_empty(array: Any, argument: str) -> None:
    """Requires at least one sample: the mean of none is NaN."""
    if 0 in (shape := np.shape(array)):
        raise ValueError(f"{argument} must hold at least one sample, got shape {shape}")


def column(array: Any, index: int) -> Any:
    """One sample of a batch. JAX would silently clamp an index that is out of range."""
    if not -(n := np.shape(array)[-1]) <= index < n:
        raise IndexError(f"index counts from 0: expected less than {n}, got {index}")
    return array[..., index]


def scalar(value: Any, name: str) -> jax.Array:
    """Requires that the function called `name` returned a number, and returns it as a float."""
    if not isinstance(value, jax.Array | float | int | np.number) or np.ndim(value):
        raise ValueError(f"{name} must return a scalar, got {describe(value)}")
    return jnp.asarray(value, jnp.result_type(value, float))


def numbers(**values: Any) -> None:
    """Requires single numbers: an array of weights would broadcast against the samples."""
    for argument, value in values.items():
        if not isinstance(value, int | float | np.number | np.ndarray | jax.Array) or np.ndim(value):
            raise TypeError(f"{argument} must be a number, got {describe(value)}")


def points(z: Any, argument: str, n_latent: int | None = None) -> None:
    """Requires a latent vector, or a matrix with one in each column."""
    instance(z, jax.Array, argument, "an array")
    if z.ndim not in (1, 2) or n_latent not in (None, len(z)):
        hint = "" if n_latent is None else transpose_hint(z.shape, n_latent, argument)
        raise ValueError(f"{argument} must have shape ({n_latent or 'latent'}, points), got {z.shape}.{hint}")


def per_sample(condition: Any, n: int) -> Any:
    """A condition with one entry on its last axis for each of `n` samples, or None."""
    if condition is None:
        return None
    if (shape := jnp.shape(condition))[-1:] not in ((), (1,), (n,)):
        hint = transpose_hint(shape[::-1], n, "condition")
        raise ValueError(f"condition must have an entry for each of the {n} samples, got shape {shape}.{hint}")
    return (np if isinstance(condition, np.ndarray) else jnp).broadcast_to(condition, (*shape[:-1], n))
