"""Checks on the arguments that the models' mathematics has in common."""

from typing import Any

import jax
import numpy as np

from ._core import checks


def scalars(**values: Any) -> None:
    """Requires single numbers: an array of weights would broadcast against the samples."""
    for argument, value in values.items():
        if not isinstance(value, int | float | np.number | np.ndarray | jax.Array) or np.ndim(value):
            raise TypeError(f"{argument} must be a number, got {checks.describe(value)}")


def functions(**values: Any) -> None:
    """Requires functions."""
    for argument, value in values.items():
        checks.function(value, argument)


def points(z: Any, argument: str, n_latent: int | None = None) -> None:
    """Requires a latent vector, or a matrix with one in each column."""
    checks.instance(z, jax.Array, argument, "an array")
    if z.ndim not in (1, 2) or n_latent not in (None, len(z)):
        hint = "" if n_latent is None else checks.transpose_hint(z.shape, n_latent, argument)
        raise ValueError(f"{argument} must have shape ({n_latent or 'latent'}, points), got {z.shape}.{hint}")
