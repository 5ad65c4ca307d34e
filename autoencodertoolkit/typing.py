"""The names of the types in public signatures."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

Array: TypeAlias = jax.Array | np.ndarray
"""A call on NumPy data returns NumPy arrays, and one on JAX data returns JAX arrays."""
Data: TypeAlias = Any
"""An array, nested lists, or anything else that NumPy can read."""
Key: TypeAlias = PRNGKeyArray | None
"""Fixes the noise of one call. With None, the noise comes from the global stream."""
Options: TypeAlias = Mapping[str, Any] | tuple[Any, ...] | None
"""What stands for a Julia NamedTuple: a dict or a named tuple."""
Record: TypeAlias = Any
"""A named tuple whose fields depend on the call that made it."""
Condition: TypeAlias = Any
"""Labels or covariates, with the samples on the last axis, or None. A single one holds for all samples."""

Scalar: TypeAlias = Float[Array, ""]
Samples: TypeAlias = Float[Array, "*features batch"]
Latent: TypeAlias = Float[Array, "latent *batch"]
PerSample: TypeAlias = Float[Array, " *batch"]

Loss: TypeAlias = Callable[..., Any]
"""`f(model, *batch, **loss_kwargs)`: a scalar, or a scalar and a dict of named terms."""
Penalty: TypeAlias = Callable[..., Any]
"""`f(outputs, **reg_kwargs)`: a scalar, from the outputs of `model(x, latent=True)`."""
LogLikelihood: TypeAlias = Callable[[Any, Any, Any, Any], Any]
"""`f(x, z, decoder, decoder_output)`: log p(x|z) for each sample."""
Divergence: TypeAlias = Callable[[Any, Any], Any]
"""`f(encoder, encoder_output)`: the divergence of q(z|x) from the prior, for each sample."""
LogDensity: TypeAlias = Callable[..., Any]
"""`f(z)`, or `f(rho, Ginv, logdetG)` for an RHVAE's momentum: one value for each sample."""
Kernel: TypeAlias = Callable[..., Any]
"""`f(x, y, **kernel_kwargs)`: the matrix of similarities between the columns of `x` and of `y`."""
Tempering: TypeAlias = Callable[[Any, Any, int], Any]
"""`f(beta0, k, K)`: the inverse temperature after step k of K."""
