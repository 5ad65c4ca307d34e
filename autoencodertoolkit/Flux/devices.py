"""Moving models and data between devices and between precisions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.inputs.arrays import as_float, numbers
from .._core.mutation.graph import arrays_of, map_arrays


def gpu[M](x: M) -> M:
    """`x` on the first accelerator. With none, or if it is there already, this returns `x` itself."""
    return x if jax.default_backend() == "cpu" else _to(x, jax.local_devices()[0])


def cpu[M](x: M) -> M:
    """`x` on the CPU. If it is there already, this returns `x` itself."""
    return x if jax.default_backend() == "cpu" else _to(x, jax.local_devices(backend="cpu")[0])


def f32[M](x: M) -> M:
    """A copy of a model or of data, in float32."""
    return _with_type(x, np.float32)


def f64[M](x: M) -> M:
    """A copy of a model or of data, in float64. A model needs JAX's x64 mode."""
    return _with_type(x, np.float64)


def _to(x: Any, device: Any) -> Any:
    if all(isinstance(array, jax.Array) and array.devices() == {device} for array in arrays_of(x)):
        return x
    return map_arrays(lambda a: jax.device_put(a if isinstance(a, jax.Array) else a.copy(), device), x)


def _with_type(x: Any, dtype: Any) -> Any:
    def convert(array: Any) -> Any:
        if isinstance(array, jax.Array) and jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise RuntimeError(
                'Flux.f64 needs JAX in 64-bit mode: call jax.config.update("jax_enable_x64", True) first'
            )
        return array.astype(dtype) if jnp.issubdtype(array.dtype, jnp.floating) else array

    if (isinstance(x, list) and all(map(np.isscalar, jax.tree.leaves(x)))) or (
        hasattr(type(x), "__array__") and not isinstance(x, jax.Array)
    ):
        return as_float(numbers(x, "x"), dtype)
    return map_arrays(convert, x)
