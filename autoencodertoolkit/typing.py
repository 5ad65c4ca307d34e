"""The names of the types in public signatures."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

Array = jax.Array | np.ndarray
"""A call on NumPy data returns NumPy arrays, and one on JAX data returns JAX arrays."""
type Data = Any
"""An array, nested lists, or anything else that NumPy can read."""
type Key = PRNGKeyArray | None
"""Fixes the noise of one call. With None, the noise comes from the global stream."""
type Options = Mapping[str, Any] | tuple[Any, ...] | None
"""What stands for a Julia NamedTuple: a dict or a named tuple."""
type Record = Any
"""A named tuple whose fields depend on the call that made it."""
type Condition = Any
"""Labels or covariates, with the samples on the last axis, or None. A single one holds for all samples."""

type Scalar = Float[Array, ""]
type Samples = Float[Array, "*features batch"]
type Latent = Float[Array, "latent *batch"]
type PerSample = Float[Array, " *batch"]

type Loss = Callable[..., Any]
"""`f(model, *batch, **loss_kwargs)`: a scalar, or a scalar and a dict of named terms."""
type Penalty = Callable[..., Any]
"""`f(outputs, **reg_kwargs)`: a scalar, from the outputs of `model(x, latent=True)`."""
type LogLikelihood = Callable[[Any, Any, Any, Any], Any]
"""`f(x, z, decoder, decoder_output)`: log p(x|z) for each sample."""
type Divergence = Callable[[Any, Any], Any]
"""`f(encoder, encoder_output)`: the divergence of q(z|x) from the prior, for each sample."""
type LogDensity = Callable[..., Any]
"""`f(z)`, or `f(rho, Ginv, logdetG)` for an RHVAE's momentum: one value for each sample."""
type Kernel = Callable[..., Any]
"""`f(x, y, **kernel_kwargs)`: the matrix of similarities between the columns of `x` and of `y`."""
type Tempering = Callable[[Any, Any, int], Any]
"""`f(beta0, k, K)`: the inverse temperature after step k of K."""
