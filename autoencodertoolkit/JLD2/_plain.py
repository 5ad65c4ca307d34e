"""Plain values, each from its rebuilt fields: Julia's standard types, and the Python ones that we write."""

import datetime
import math
import string
from collections import OrderedDict
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from typing import Any

import jax
import numpy as np

from .._core.inputs.names import record_from
from ._format import checked_count
from ._unknown import struct

BASE_62 = string.digits + string.ascii_uppercase + string.ascii_lowercase


def collection(items: list[Any], shape: tuple[int, ...]) -> Any:
    """A Julia array of anything but numbers, from its elements in row-major order."""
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


def _dict(kvvec: list[tuple[Any, Any]], kind: type = dict) -> Any:
    """A dict, or the pairs if Python could not hash the keys or would confuse them, as it would `:a` and `"a"`."""
    try:
        mapping = kind((_hashable(key), value) for key, value in kvvec)
    except TypeError:
        return kvvec
    return mapping if len(mapping) == len(kvvec) else kvvec


def _identity_dict(kvvec: list[tuple[Any, Any]]) -> Any:
    return kvvec if any(isinstance(key, np.ndarray) for key, _ in kvvec) else _dict(kvvec)


def _ordered_dict(keys: Any = (), vals: Any = (), slots: Any = None, ndel: int = 0, kvvec: Any = None, **_: Any) -> Any:
    """A deleted item stays until the table is rebuilt, without a slot that points to it."""
    pairs = kvvec or list(zip(_listed(keys), _listed(vals), strict=True))
    return _dict([pairs[slot - 1] for slot in np.sort(slots[slots > 0])] if ndel else pairs, OrderedDict)


def _set(dict: Any, kind: Callable[..., Any] = _dict) -> Any:
    """A set, or a list where `kind` cannot make a dict of its members."""
    members = kind([(member, None) for member in dict])
    return [member for member, _ in members] if isinstance(members, list) else set(members)


def _listed(vector: Any) -> list[Any]:
    """Each element as it would load alone."""
    is_plain = isinstance(vector, np.ndarray) and vector.dtype in (bool, np.int64, np.float64)
    return vector.tolist() if is_plain else list(vector)


def _hashable(key: Any) -> Any:
    """Julia can hash an array, and Python only a tuple."""
    if isinstance(key, np.ndarray | list):
        return tuple(map(_hashable, key.tolist() if isinstance(key, np.ndarray) else key))
    if isinstance(key, tuple):
        return tuple.__new__(type(key), map(_hashable, key))
    return frozenset(key) if isinstance(key, set) else tuple(key.items()) if isinstance(key, dict) else key


def _complex(re: Any, im: Any) -> Any:
    if not isinstance(re, np.ndarray | np.generic):
        return complex(re, im)
    result = np.empty(re.shape, np.result_type(re, np.complex64))
    result.real, result.imag = re, im  # Arithmetic would spread NaNs.
    return result if isinstance(re, np.ndarray) else result[()]


def _big_integer(value: str) -> int:
    magnitude = reduce(lambda total, digit: 62 * total + BASE_62.index(digit), value.lstrip("-"), 0)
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


def _view(parent: Any, indices: tuple[Any, ...]) -> Any:
    view = np.asarray(parent)
    for axis, index in reversed(list(enumerate(indices))):
        view = view.take(np.asarray(index) - 1, axis)
    return view.tolist() if isinstance(parent, list) else view


def _transpose(parent: np.ndarray) -> np.ndarray:
    return parent[None] if parent.ndim == 1 else parent.T


def _one_hot(indices: Any, nlabels: int) -> np.ndarray:
    checked_count(nlabels * np.size(indices), limit=1 << 28)
    return np.equal.outer(_range(1, nlabels), indices)


def _triangle(data: Any, uplo: str, strict: bool = False) -> Any:
    import scipy.sparse

    library = scipy.sparse if scipy.sparse.issparse(data) else np
    return library.tril(data, -strict) if uplo == "L" else library.triu(data, +strict)


def _mirrored(data: Any, uplo: str, conjugate: bool = False) -> Any:
    """Only the triangle that `uplo` names is meant."""
    other = _triangle(data, uplo, strict=True).T
    return _triangle(data, uplo) + (other.conj() if conjugate else other)


def _diagonal(diag: np.ndarray) -> np.ndarray:
    checked_count(len(diag) ** 2, limit=1 << 28)
    return np.diag(diag)


def _sparse(m: int, n: int, colptr: np.ndarray, rowval: np.ndarray, nzval: np.ndarray) -> Any:
    import scipy.sparse

    count = int(colptr[-1]) - 1  # Julia may keep spare room.
    matrix = scipy.sparse.csc_array((nzval[:count], rowval[:count] - 1, colptr - 1), (m, n))
    matrix.check_format(full_check=True)  # SciPy's kernels trust the indices.
    return matrix


def _sparse_vector(n: int, nzind: np.ndarray, nzval: np.ndarray) -> Any:
    import scipy.sparse

    return scipy.sparse.coo_array((nzval, (nzind - 1,)), (n,))


def _moment(instant: np.timedelta64) -> Any:
    """Julia counts from the day before Python's first. NumPy holds the years that Python does not."""
    moment = np.datetime64("0000-12-31") + instant
    return moment.item() if isinstance(moment.item(), datetime.date) else moment


def _period(unit: str) -> Callable[[int], np.timedelta64]:
    return lambda value: np.timedelta64(value, unit)  # type: ignore[call-overload]


_UNITS = {"Year": "Y", "Month": "M", "Week": "W", "Day": "D", "Hour": "h", "Minute": "m", "Second": "s"}
_UNITS |= {"Millisecond": "ms", "Microsecond": "us", "Nanosecond": "ns"}
_IRRATIONALS = {"π": math.pi, "ℯ": math.e, "γ": np.euler_gamma, "φ": (1 + math.sqrt(5)) / 2}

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
    "Base.Pair": lambda first, second: (first, second),  # before Julia 1.7
    "Base.Dict": _dict,
    "Base.IdDict": _identity_dict,
    "Base.ImmutableDict": _dict,
    "Base.Set": _set,
    "Base.IdSet": lambda dict: _set(dict, _identity_dict),
    "Core.SimpleVector": lambda value: tuple(value),
    "Core.Union": lambda name: name,
    "Core.UnionAll": lambda name: name,
    "Base.BigFloat": lambda value: Decimal(value),
    "Base.Irrational": lambda name: _IRRATIONALS.get(name, name),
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
    "LinearAlgebra.Diagonal": _diagonal,
    "LinearAlgebra.Symmetric": _mirrored,
    "LinearAlgebra.Hermitian": lambda data, uplo: _mirrored(data, uplo, conjugate=True),
    "LinearAlgebra.LowerTriangular": lambda data: _triangle(data, "L"),
    "LinearAlgebra.UpperTriangular": lambda data: _triangle(data, "U"),
    "SparseArrays.SparseMatrixCSC": _sparse,
    "SparseArrays.SparseVector": _sparse_vector,
    **{f"Dates.{name}": _period(unit) for name, unit in _UNITS.items()},
    "Dates.UTInstant": lambda periods: periods,
    "Dates.Date": _moment,
    "Dates.DateTime": _moment,
    "Dates.Time": lambda instant: (np.datetime64(0, "us") + instant.astype("m8[us]")).item().time(),
    "OrderedCollections.OrderedDict": _ordered_dict,
    "OrderedCollections.LittleDict": _ordered_dict,
    "OrderedCollections.OrderedSet": lambda dict: list(dict),
    **{
        f"{package}.{name}": lambda data, shape: np.reshape(data, shape, order="F")
        for package in ("StaticArraysCore", "StaticArrays")
        for name in ("SArray", "MArray")
    },
    "Zygote.Params": lambda order: list(order["data"]),
    "OneHotArrays.OneHotArray": _one_hot,
    "JLD2.InlineUnionEl": lambda mask, t1=None, t2=None: t2 if mask else t1,
    # Python's.
    "list": lambda **items: list(items.values()),
    "dict": lambda **items: items,
    "tuple": lambda value: tuple(value),
    "record": lambda value: record_from(value),
    "struct": lambda name, fields: struct(name, fields._asdict()),
    "datetime": lambda iso: datetime.datetime.fromisoformat(iso),
    "range": lambda start, stop, step: range(start, stop, step),
    "int": lambda hex: int(hex, 16),
    "bytes": lambda value: value.tobytes(),
    "numbers": lambda value: value.tolist(),
    "numpy.scalars": lambda value: list(value),
    "numpy.scalar": lambda value: np.asarray(value)[()],
    "numpy.array": lambda value: np.asarray(value),
    "numpy.strings": lambda value: np.asarray(value).astype(str),
    "numpy.objects": lambda items, shape: np.fromiter(items, object, len(items)).reshape(shape),
    "jax.Array": lambda value: adopt(value),
}
