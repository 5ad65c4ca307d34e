"""The parts of StatsBase.jl that autoencoder scripts use: standardising data, and `sample`.

`dims` is the 1-based axis along which the samples lie, so `dims=2` standardises each row of a matrix.
"""

import abc
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from ._core.inputs import checks
from ._core.inputs.absent import explaining
from ._core.inputs.arrays import numbers
from ._core.inputs.names import respelt
from .Random import sample
from .typing import Data

__all__ = [
    "AbstractDataTransform", "UnitRangeTransform", "ZScoreTransform", "fit", "reconstruct", "sample", "standardize",
    "transform",
]  # fmt: skip

PerFeature = Float[np.ndarray | jax.Array, " len"]


class AbstractDataTransform(eqx.Module):
    """An invertible map of each feature.

    Attributes:
        len: The number of features.
        dims: The axis of the samples: 2 if they are columns, and 1 if they are rows.
    """

    len: int = eqx.field(static=True)
    dims: int = eqx.field(static=True)

    def __check_init__(self) -> None:
        checks.integer(self.len, "len", least=0)
        checks.axis(checks.integer(self.dims, "dims"), 2)
        for name, value in vars(self).items():
            if np.ndim(value) and value.shape not in ((self.len,), (0,)):
                raise ValueError(f"{name} must have shape ({self.len},) or be empty, got {value.shape}")

    @classmethod
    @abc.abstractmethod
    def _fitted(cls, rows: Any, dims: int) -> Self:
        """The transform for data with a sample in each row."""

    @abc.abstractmethod
    def _forward(self, rows: Any) -> Any:
        """Transforms data with a sample in each row."""

    @abc.abstractmethod
    def _inverse(self, rows: Any) -> Any:
        """Undoes `_forward`."""


def _floats(value: Data, argument: str = "each vector of a transform") -> Any:
    array = value if isinstance(value, jax.Array) else numbers(value, argument)
    return array.astype(float) if array.dtype.kind in "biu" else array


class ZScoreTransform(AbstractDataTransform):
    """(x - mean) / scale, where `scale` is the sample standard deviation. An empty vector leaves its step out."""

    mean: PerFeature = eqx.field(converter=_floats)
    scale: PerFeature = eqx.field(converter=_floats)

    @classmethod
    def _fitted(cls, rows: Any, dims: int, *, center: bool = True, scale: bool = True) -> Self:
        wide = np.float64 if isinstance(rows, np.ndarray) else None  # NumPy sums down a column term by term
        mean, std = rows.mean(0, wide).astype(rows.dtype), rows.std(0, wide, ddof=1).astype(rows.dtype)
        return cls(rows.shape[1], dims, mean if center else mean[:0], std if scale else std[:0])

    def _forward(self, rows: Any) -> Any:
        return (rows - _or(self.mean, 0)) / _or(self.scale, 1)

    def _inverse(self, rows: Any) -> Any:
        return rows * _or(self.scale, 1) + _or(self.mean, 0)


class UnitRangeTransform(AbstractDataTransform):
    """(x - min) · scale, where `scale` is 1 / (max - min). Without `unit`, `min` is not subtracted."""

    unit: bool = eqx.field(static=True)
    min: PerFeature = eqx.field(converter=_floats)
    scale: PerFeature = eqx.field(converter=_floats)

    @classmethod
    def _fitted(cls, rows: Any, dims: int, *, unit: bool = True) -> Self:
        return cls(rows.shape[1], dims, bool(unit), rows.min(0), 1 / (rows.max(0) - rows.min(0)))

    def _forward(self, rows: Any) -> Any:
        return (rows - self.min if self.unit else rows) * self.scale

    def _inverse(self, rows: Any) -> Any:
        return rows / self.scale + (self.min if self.unit else 0)


def fit[T: "AbstractDataTransform"](
    kind: type[T], x: Data, *, dims: int | None = None, center: bool | None = None, scale: bool | None = None,
    unit: bool | None = None,
) -> T:  # fmt: skip
    """Fits a transform to a matrix or a vector: `fit(ZScoreTransform, x, dims=2)`.

    As in Julia, a constant feature transforms to NaN. NumPy warns of that.

    Args:
        kind: `ZScoreTransform` or `UnitRangeTransform`.
        x: The data, with at least two samples.
        dims: The axis of the samples, by default the last.
        center: False keeps a `ZScoreTransform` from subtracting the mean.
        scale: False keeps it from dividing by the standard deviation.
        unit: False keeps a `UnitRangeTransform` from subtracting the minimum.
    """
    if kind not in (ZScoreTransform, UnitRangeTransform):
        raise TypeError(f"kind must be ZScoreTransform or UnitRangeTransform, got {checks.describe(kind)}")
    given = {
        name: value for name, value in {"center": center, "scale": scale, "unit": unit}.items() if value is not None
    }
    respelt(kind._fitted, given, f"fit({kind.__name__})")
    x = _floats(x, "x")
    rows = _rows(x, dims := x.ndim if dims is None else dims, "x")
    if len(rows) < 2:
        raise ValueError(f"x must have at least 2 samples along dims={dims}, got shape {x.shape}")
    return kind._fitted(rows, dims, **given)


def transform(t: AbstractDataTransform, x: Data) -> Any:
    """`x` after the transform, in the shape and the floating-point type of `x`."""
    return _applied(t, x, "x", inverse=False)


def reconstruct(t: AbstractDataTransform, y: Data) -> Any:
    """The data that `transform` maps to `y`."""
    return _applied(t, y, "y", inverse=True)


def standardize(
    kind: type[AbstractDataTransform], x: Data, *, dims: int | None = None, center: bool | None = None,
    scale: bool | None = None, unit: bool | None = None,
) -> Any:  # fmt: skip
    """`transform(fit(kind, x, ...), x)`."""
    return transform(fit(kind, x, dims=dims, center=center, scale=scale, unit=unit), x)


def _applied(t: AbstractDataTransform, data: Data, argument: str, *, inverse: bool) -> Any:
    checks.instance(t, AbstractDataTransform, "t", "a transform that StatsBase.fit returned")
    data = _floats(data, argument)
    rows = _rows(data[:, None] if data.ndim == 1 else data, t.dims, argument)
    if rows.shape[1] != t.len:
        expected = f"({t.len}, samples)" if t.dims == 2 else f"(samples, {t.len})"
        raise ValueError(f"{argument} must have shape {expected} for a transform with dims={t.dims}, got {data.shape}")
    rows = (t._inverse if inverse else t._forward)(rows)
    return (rows.T if t.dims == 2 else rows).reshape(data.shape).astype(data.dtype, copy=False)


def _rows(data: Any, dims: int, argument: str) -> Any:
    if data.ndim not in (1, 2):
        raise ValueError(f"{argument} must be a matrix or a vector, got shape {data.shape}")
    if checks.axis(checks.integer(dims, "dims"), data.ndim):
        return data.T
    return data[:, None] if data.ndim == 1 else data


def _or(vector: Any, default: int) -> Any:
    return vector if vector.size else default


if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = explaining(__name__)
