"""From the data that users have to the arrays that JAX computes with."""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from ...typing import Data
from . import checks


def is_traced(value: Any) -> bool:
    """Whether `value` stands for an array inside a JAX transformation."""
    return isinstance(value, jax.core.Tracer)


def float_type(value: Any) -> np.dtype:
    """float64 for a float64 array if JAX's x64 is on, and float32 for everything else."""
    wide = getattr(value, "dtype", None) == np.float64
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64) if wide else np.float32)


def numbers(value: Data, argument: str) -> np.ndarray:
    """`value` as a NumPy array of real numbers, without a copy if it is one. Missing values become NaN."""
    checks.dense(value, argument)
    if np.ma.isMaskedArray(value):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        array = np.asarray(value)
        array = array.astype(float) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise ValueError(f"{argument} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind in "cmMSU" or array.dtype.names:
        raise TypeError(f"{argument} must hold real numbers, got dtype {array.dtype}")
    return array


def as_float(value: Data, dtype: DTypeLike | None = None, argument: str = "x", *, copy: bool = True) -> Any:
    """`value` in a floating-point type, by default its `float_type`.

    Host data is copied by default, because JAX reads NumPy memory after the call that received it has returned.
    """
    dtype = float_type(value) if dtype is None else dtype
    if isinstance(value, jax.Array):
        return value if value.dtype == dtype else value.astype(dtype)
    if type(value) is not np.ndarray or value.dtype.kind not in "fbiu":
        if isinstance(value, list) and any(map(is_traced, jax.tree.leaves(value))):
            return jax.numpy.asarray(value, dtype)
        value = numbers(value, argument)
    return np.array(value, dtype, copy=copy or None)


def as_condition(value: Data, dtype: DTypeLike, argument: str = "condition") -> Any:
    """Labels or covariates as an array. Integers and booleans stay so, and floats get the working `dtype`."""
    if not isinstance(value, jax.Array):
        value = numbers(value, argument)
        narrow = jax.dtypes.canonicalize_dtype(value.dtype)
        if value.dtype.kind in "iu" and narrow != value.dtype:
            if (value.astype(narrow) != value).any():
                raise ValueError(f"{argument} must fit {narrow}, got values from {value.min()} to {value.max()}")
            value = value.astype(narrow)
    return value if value.dtype.kind in "biu" else as_float(value, dtype, argument, copy=False)


def parameter(value: Data, argument: str, dtype: DTypeLike | None = None) -> Array:
    """A model's own copy of `value`, in floating point."""
    return jax.device_put(as_float(value, dtype, argument))


def number_vector(values: Any) -> np.ndarray:
    """Python numbers as one array, which costs a dispatch far less than one argument each."""
    return np.array(values, np.float64 if jax.enable_x64.value else np.float32)


def to_numpy(array: Any) -> Any:
    """A writable copy of an array, or the NumPy scalar of one without axes. A JAX key stays one."""
    if not isinstance(array.dtype, np.dtype):
        return array
    return np.array(array) if array.ndim else np.asarray(array)[()]


def storable(array: Any) -> np.ndarray:
    """An array on the host, in a type that a file holds. float32 holds every bfloat16 exactly."""
    return np.asarray(array, np.float32 if array.dtype.kind == "V" else None)


def like_data[F: Callable[..., Any]](function: F) -> F:
    """Makes a function that is not `compiled` return NumPy arrays, unless one of its arguments holds a JAX array."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if not isinstance(result, jax.Array | np.ndarray) or is_traced(result):
            return result
        data = jax.tree.leaves((args, [value for name, value in kwargs.items() if name != "key"]), is_leaf=callable)
        if any(isinstance(value, jax.Array) for value in data):
            return jax.numpy.asarray(result)
        return to_numpy(result) if isinstance(result, jax.Array) else result

    return cast(F, call)


def beside(value: Any, neighbour: Array | None) -> Array:
    """Puts `value` on the devices of `neighbour`, and no more firmly: a change of either recompiles."""
    fixed = isinstance(neighbour, jax.Array) and not is_traced(neighbour) and neighbour.committed
    return jax.device_put(value, neighbour.sharding if neighbour is not None and fixed else None)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Row-major memory that JAX can use on a CPU without a copy."""
    buffer = np.empty(math.prod(shape) * dtype.itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype.newbyteorder("="), buffer, offset=-buffer.ctypes.data % 64)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """A copy in such memory."""
    result = aligned_empty(array.shape, array.dtype)
    result[...] = array
    return result
