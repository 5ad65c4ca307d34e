"""From Python's values to Julia's. Where Julia's value would not give ours back, it gets a note."""

import datetime
import sys
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import jax
import numpy as np

from ..Flux.Optimisers.state import Leaf, OptimiserState
from . import _models, _states, _table
from ._format import Struct
from ._plain import BASE_62
from ._unknown import MissingFunction
from ._values import (
    STRING,
    Noted,
    array,
    dictionary,
    group,
    julia_type,
    named_tuple,
    number_type,
    numbered,
    singleton,
    tuple_of,
    type_of,
)

_ADVICE = "Save Flux.state of the model or optimiser instead, and restore it with Flux.loadmodel_"
_UNFINISHED = object()
_INT = number_type(np.dtype(np.int64))
_NOTHING = singleton("Core.Nothing")


class Describer:
    """Describes each object once, so that what is shared stays shared."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, str, Any]] = {}  # Keeps each object alive, so that its `id` is unique.
        self._copies: dict[int, dict[int, jax.Array]] = {}

    def describe(self, value: Any, path: str) -> Any:
        """Julia's value for the one at `path`.

        Raises:
            TypeError: If a file cannot hold it.
        """
        if id(value) not in self._known:
            self._known[id(value)] = value, path, _UNFINISHED
            self._known[id(value)] = value, path, self._new(value, path)
        _, first, described = self._known[id(value)]
        if described is _UNFINISHED:
            raise ValueError(f"cannot save {first!r}: it contains itself, at {path!r}")
        return described

    def objects(self) -> list[Any]:
        """All that has been described."""
        return [value for value, _, _ in self._known.values()]

    def _fields(self, fields: Mapping[str, Any], path: str) -> dict[str, Any]:
        return {name: self.describe(value, f"{path}/{name}") for name, value in fields.items()}

    def _unshared(self, fields: Mapping[str, Any], module: Any) -> dict[str, Any]:
        """Two modules may hold one JAX array and still be independent. Julia would tie them, so one gets a copy."""
        fields = dict(fields)
        for name, held in fields.items():
            if isinstance(held, jax.Array):
                copies = self._copies.setdefault(id(held), {id(module): held})
                if id(module) not in copies:
                    copies[id(module)] = held.copy()
                fields[name] = copies[id(module)]
        return fields

    def _items(self, items: Any, path: str) -> list[Any]:
        return list(self._fields(numbered(items), path).values())

    def _new(self, value: Any, path: str) -> Any:
        match value:
            case None:
                return _NOTHING
            case Struct():
                return value
            case str():
                return value
            case np.ndarray() | np.generic() | jax.Array():
                return self._array(value, path)
            case int() | float() | complex() | Fraction():
                return _number(value)
            case bytes():
                return Noted(np.frombuffer(value, np.uint8), "bytes")
            case range():
                return self._range(value, path)
            case datetime.date() if type(value).__module__ == "datetime" and getattr(value, "tzinfo", None) is None:
                return _date(value)
            case tuple() if hasattr(value, "_asdict"):
                return self._record(value, path)
            case tuple():
                return tuple_of(self._items(value, path))
            case list():
                return self._list(value, path)
            case set():
                members = dictionary(self._items(value, path), [_NOTHING] * len(value), _NOTHING.type)
                return Struct(julia_type("Base.Set", members.type.parameters[0]), {"dict": members})
            case Mapping():
                values = [self.describe(item, f"{path}/{key}") for key, item in value.items()]
                return dictionary(self._items(value, path), values)
            case OptimiserState():
                try:
                    tree = value.tree()
                except TypeError:
                    raise TypeError(f"cannot save {path!r}: it holds an optax transformation. {_ADVICE}") from None
                return Noted(self.describe(tree, path), group("Optimisers.State", self._fields({"tree": tree}, path)))
            case MissingFunction():
                captured = self._fields(value.captured, path)
                return Struct(julia_type(value.name, *map(type_of, captured.values())), captured)
            case Leaf():
                return _models.struct("Optimisers.Leaf", value, lambda fields: self._fields(fields, path))
        if name := _table.name_of(value):
            if name in _table.FUNCTIONS:
                return _models.function(name)
            return _models.struct(name, value, lambda fields: self._fields(self._unshared(fields, value), path))
        if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(value) and value.ndim == 2:
            return self._sparse(value, path)
        what = getattr(value, "__qualname__", None) or f"of type {type(value).__qualname__}"
        advice = "Save np.asarray of it instead" if hasattr(type(value), "__array__") else _ADVICE
        raise TypeError(f"cannot save {path!r} ({what}): a file holds no code, only the package's types. {advice}")

    def _record(self, value: Any, path: str) -> Any:
        ours = self._fields(value._asdict(), path)
        if name := getattr(type(value), "julia_type", None):
            return Noted(named_tuple(ours), group("struct", {"name": name, "fields": named_tuple(ours)}))
        theirs = self._fields(_states.for_julia(value._asdict()), path)
        same = list(map(id, theirs.values())) == list(map(id, ours.values()))
        return named_tuple(theirs) if same else Noted(named_tuple(theirs), named_tuple(ours))

    def _list(self, items: list[Any], path: str) -> Any:
        """A long history of losses becomes one vector of numbers."""
        kind, *others = {type(item) for item in items} or {object}
        if kind in (bool, int, float, np.float32, np.float64, np.int32, np.int64) and not others:
            vector = np.array(items)
            if vector.dtype == kind:  # Not so for huge integers.
                return Noted(vector, "numpy.scalars" if isinstance(items[0], np.generic) else "numbers")
        return array(self._items(items, path))

    def _array(self, value: Any, path: str) -> Any:
        dtype = value.dtype
        kind = dtype.kind if isinstance(dtype, np.dtype) and not np.ma.isMaskedArray(value) else "?"
        if kind == "U":
            strings = array(value.ravel("F").tolist(), value.shape, STRING) if value.ndim else value.item()
            return Noted(strings, "numpy.strings")
        if kind == "O":
            julia = array(self._items(value.ravel("F"), path), value.shape or (1,))
            items = group("list", numbered(self._items(value.flat, path)))
            return Noted(julia, group("numpy.objects", {"items": items, "shape": self.describe(value.shape, path)}))
        if kind not in "biufc" or dtype.itemsize > (16 if kind == "c" else 8):
            raise TypeError(f"cannot save {path!r}: a file holds no {type(value).__name__} of dtype {dtype}")
        numbers = np.asarray(value, dtype.newbyteorder("<"))
        julia = numbers if numbers.ndim else _number(numbers[()])
        if isinstance(value, jax.Array):
            return Noted(julia, "jax.Array")
        if isinstance(value, np.ndarray):
            return julia if value.ndim else Noted(julia, "numpy.array")
        return Noted(julia, "numpy.scalar") if dtype in (bool, np.int64, np.float64, np.complex128) else julia

    def _range(self, value: range, path: str) -> Any:
        ours = self._fields({"start": value.start, "step": value.step, "stop": value.stop}, path)
        last = value.start + (max(0, -((value.start - value.stop) // value.step)) - 1) * value.step
        if max(abs(value.start), abs(last), abs(value.step)) >= 2**63:
            raise TypeError(f"cannot save {path!r}: a range must have 64-bit integers, got {value}")
        if value.step == 1:
            kind, fields = julia_type("Base.UnitRange", _INT), {"start": value.start, "stop": last}
        else:
            kind, fields = julia_type("Base.StepRange", _INT, _INT), ours | {"stop": last}
        return Noted(Struct(kind, fields), group("range", ours))

    def _sparse(self, value: Any, path: str) -> Struct:
        matrix = value.tocsc(copy=True)
        matrix.sum_duplicates()
        indices = {"colptr": matrix.indptr.astype(np.int64) + 1, "rowval": matrix.indices.astype(np.int64) + 1}
        fields = self._fields({"m": matrix.shape[0], "n": matrix.shape[1], **indices, "nzval": matrix.data}, path)
        return Struct(julia_type("SparseArrays.SparseMatrixCSC", number_type(matrix.dtype), _INT), fields)


def _number(value: Any) -> Any:
    if isinstance(value, complex | np.complexfloating):
        return Struct(number_type(np.asarray(value).dtype), {"re": value.real, "im": value.imag})
    if isinstance(value, Fraction):
        big = any(isinstance(_number(part), Struct) for part in value.as_integer_ratio())
        num, den = map(_big_integer if big else int, value.as_integer_ratio())
        return Struct(julia_type("Base.Rational", type_of(num)), {"num": num, "den": den})
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return _big_integer(value)
    return value


def _big_integer(value: int) -> Struct:
    digits, rest = [], abs(value)
    while rest:
        rest, digit = divmod(rest, 62)
        digits.append(BASE_62[digit])
    return Struct(julia_type("Base.GMP.BigInt"), {"value": "-" * (value < 0) + ("".join(digits[::-1]) or "0")})


def _date(value: datetime.date) -> Any:
    """Julia counts days or milliseconds from the day before Python's first."""
    name, unit, count = "Dates.Date", julia_type("Dates.Day"), value.toordinal()
    if isinstance(value, datetime.datetime):
        seconds = ((24 * count + value.hour) * 60 + value.minute) * 60 + value.second
        name, unit = "Dates.DateTime", julia_type("Dates.Millisecond")
        count = 1000 * seconds + value.microsecond // 1000
    instant = Struct(julia_type("Dates.UTInstant", unit), {"periods": Struct(unit, {"value": count})})
    julia = Struct(julia_type(name), {"instant": instant})
    is_finer = getattr(value, "microsecond", 0) % 1000
    return Noted(julia, group("datetime", {"iso": value.isoformat()})) if is_finer else julia
