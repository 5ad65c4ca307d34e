"""Plain values, each from its rebuilt fields: Julia's standard types, and the Python ones that we write."""

import string
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Any

import jax
import numpy as np

from .._core.inputs.names import record_from
from ._format import checked_count

_BASE_62 = string.digits + string.ascii_uppercase + string.ascii_lowercase


def collection(items: list[Any], shape: tuple[int, ...]) -> Any:
    """A Julia array of anything but real numbers, from its elements in row-major order."""
    if items and all(isinstance(item, complex | np.complexfloating) for item in items):
        return np.reshape(items, shape)
    return items if len(shape) == 1 else np.fromiter(items, object, len(items)).reshape(shape)


def adopt(array: Any) -> jax.Array:
    """A JAX array in the memory of one that was just read, which nobody may write to from now on."""
    array = np.asarray(array)
    array.flags.writeable = False
    return jax.device_put(array)


def _tuple(**fields: Any) -> tuple[Any, ...]:
    if "value" in fields:  # JLD2 stores a long tuple of one type as a vector.
        return tuple(fields["value"].tolist() if isinstance(fields["value"], np.ndarray) else fields["value"])
    return tuple(fields.values())


def _dict(kvvec: list[tuple[Any, Any]]) -> dict[Any, Any]:
    return {_hashable(key): value for key, value in kvvec}


def _hashable(key: Any) -> Any:
    """Julia can hash an array, and Python only a tuple."""
    if isinstance(key, np.ndarray | list) or type(key) is tuple:
        return tuple(map(_hashable, key.tolist() if isinstance(key, np.ndarray) else key))
    return frozenset(key) if isinstance(key, set) else tuple(key.items()) if isinstance(key, dict) else key


def _complex(re: Any, im: Any) -> Any:
    if not isinstance(re, np.ndarray | np.generic):
        return complex(re, im)
    result = np.empty(re.shape, np.result_type(re, np.complex64))
    result.real, result.imag = re, im  # Arithmetic would spread NaNs.
    return result if isinstance(re, np.ndarray) else result[()]


def _big_integer(value: str) -> int:
    magnitude = reduce(lambda total, digit: 62 * total + _BASE_62.index(digit), value.lstrip("-"), 0)
    return -magnitude if value.startswith("-") else magnitude


def _range(start: int, stop: int, step: int = 1) -> np.ndarray:
    count = checked_count((int(stop) - int(start)) // int(step) + 1, limit=1 << 24)
    return start + step * np.arange(count)


def _float_range(ref: Any, step: Any, len: int, offset: int) -> np.ndarray:
    """Julia keeps the start and the step as sums of a high and a low part."""
    steps = np.arange(checked_count(len)) + 1 - offset
    (start, start_low), (step, step_low) = (x if isinstance(x, tuple) else (x, 0) for x in (ref, step))
    return (start + steps * step) + (start_low + steps * step_low)


def _bits(chunks: np.ndarray, len: int, dims: tuple[int, ...]) -> np.ndarray:
    bits = np.unpackbits(chunks.view(np.uint8), bitorder="little").view(bool)[:len]
    return bits.reshape(dims, order="F") if dims[1:] else bits  # A BitVector leaves `dims` uninitialised.


def _view(parent: Any, indices: tuple[Any, ...], **_: Any) -> Any:
    view = np.asarray(parent)
    for axis, index in reversed(list(enumerate(indices))):
        view = view.take(np.asarray(index) - 1, axis)
    return view.tolist() if isinstance(parent, list) else view


def _transpose(parent: np.ndarray) -> np.ndarray:
    return parent[None] if parent.ndim == 1 else parent.T


def _one_hot(indices: Any, nlabels: int) -> np.ndarray:
    checked_count(nlabels * np.size(indices), limit=1 << 28)
    return np.equal.outer(_range(1, nlabels), indices)


PLAIN: dict[str, Callable[..., Any]] = {
    # Julia's, by package and name.
    "Core.Nothing": lambda: None,
    "Base.Missing": lambda: None,
    "Base.Colon": lambda: slice(None),
    "Core.Symbol": lambda value: value,
    "Base.SubString": lambda string, offset, ncodeunits: string.encode()[offset:][:ncodeunits].decode(),
    "Core.Char": lambda value: value[::-1].decode()[0],
    "Base.BigInt": _big_integer,
    "Base.Rational": lambda num, den: Fraction(num, den),
    "Base.Complex": _complex,
    "Core.Tuple": _tuple,
    "Core.NamedTuple": lambda **fields: record_from(fields),
    "Core.Pair": lambda first, second: (first, second),
    "Base.Dict": _dict,
    "Base.IdDict": _dict,
    "Base.Set": lambda dict: set(dict),
    "Base.OneTo": lambda stop: _range(1, stop),
    "Base.UnitRange": _range,
    "Base.StepRange": _range,
    "Base.StepRangeLen": _float_range,
    "Base.TwicePrecision": lambda hi, lo: (hi, lo),
    "Base.LinRange": lambda start, stop, len, lendiv: np.linspace(start, stop, checked_count(len)),
    "Base.BitArray": _bits,
    "Base.Slice": lambda indices: indices,
    "Base.SubArray": _view,
    "Base.ReshapedArray": lambda parent, dims: np.reshape(parent, dims, order="F"),
    "Base.PermutedDimsArray": lambda parent, perm: parent.transpose(np.subtract(perm, 1)),
    "LinearAlgebra.Adjoint": lambda parent: _transpose(parent).conj(),
    "LinearAlgebra.Transpose": _transpose,
    "LinearAlgebra.Diagonal": lambda diag: np.diag(diag),
    "OneHotArrays.OneHotArray": _one_hot,
    "JLD2.InlineUnionEl": lambda mask, t1, t2: t2 if mask else t1,
    # Python's.
    "list": lambda **items: list(items.values()),
    "dict": lambda **items: items,
    "range": lambda start, stop, step: range(start, stop, step),
    "int": lambda hex: int(hex, 16),
    "bytes": lambda value: value.tobytes(),
    "numbers": lambda value: value.tolist(),
    "numpy.scalars": lambda value: list(value),
    "numpy.scalar": lambda value: np.asarray(value)[()],
    "numpy.array": lambda value: np.asarray(value),
    "numpy.strings": lambda value: value.astype(str),
    "numpy.objects": lambda items, shape: np.fromiter(items, object, len(items)).reshape(shape),
    "jax.Array": lambda value: adopt(value),
}
