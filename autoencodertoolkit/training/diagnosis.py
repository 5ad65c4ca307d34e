"""Why a step was not finite, and how to mend it."""

import contextlib
from typing import Any

import numpy as np

from .._core import noise, scope
from .._core.inputs.arrays import as_float
from .._core.mutation.graph import map_arrays, weights_of
from .model import autoencoder_of

_LARGE_DATA = 100.0
_LARGE_WEIGHT = 1e4
_LARGE_LOGSIGMA = 10.0  # σ² overflows from 44 on, and a step on such a loss long before


def explained(error: FloatingPointError, model: Any, batch: tuple[Any, ...], condition: Any) -> FloatingPointError:
    """The error of a step that was not finite, with its likely cause."""
    return FloatingPointError(f"{error}. {_cause(model, batch, condition)}")


def _cause(model: Any, batch: tuple[Any, ...], condition: Any) -> str:
    with np.errstate(over="ignore"):
        data = [np.asarray(as_float(x, np.float64)) for x in batch if hasattr(x, "__array__") or isinstance(x, list)]
    if not np.isfinite(largest := _largest(data)):
        return "The data holds NaN or Inf."
    if condition is not None and not np.isfinite(as_float(condition)).all():
        return "The condition holds NaN or Inf."
    if _largest(weights_of(model)) < _LARGE_WEIGHT:
        causes = []
        if overflow := data and _overflowing_logsigma(model, data[0], condition):
            causes.append(
                f"{overflow}, so that σ overflows: standardise the data, and start that head at zero with "
                "init=Flux.zeros32 or bound it with an activation such as Flux.tanh."
            )
        if largest > _LARGE_DATA:
            causes.append(f"The data is unscaled, with values up to {largest:.3g}: standardise each feature.")
        if causes:
            return " ".join(causes)
    return "A smaller learning rate or step size may help."


def _largest(arrays: list[Any]) -> float:
    return float(np.max([np.abs(np.asarray(array)).max(initial=0) for array in arrays], initial=0))


def _overflowing_logsigma(model: Any, x: np.ndarray, condition: Any) -> str | None:
    """Which network's log σ is out of range, if any."""
    outputs = None
    with noise.aside(), scope.tracking(False), contextlib.suppress(Exception):  # any other model has no such output
        outputs = map_arrays(lambda array: array, autoencoder_of(model))(x, latent=True, condition=condition)
    for name in ("encoder", "decoder"):
        logsigma = getattr(getattr(outputs, name, None), "logsigma", None)
        if logsigma is not None and not _largest([logsigma]) < _LARGE_LOGSIGMA:
            return f"The {name}'s log σ (logsigma) reaches {np.ravel(logsigma)[np.abs(logsigma).argmax()]:.3g}"
    return None
