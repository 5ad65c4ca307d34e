"""Julia's values and their types, as `_describer` makes them for `_writer`.

A value is a number, a string, an array of numbers, a `Struct`, or one of the wrappers here.
"""

import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._format import Struct, Type

_TYPES: weakref.WeakValueDictionary[tuple[Any, ...], Type] = weakref.WeakValueDictionary()
_LONGEST_TUPLE = 10  # JLD2 stores a longer one as a vector, if its elements have one type.
_MOST_FIELDS = 1000  # The description of a struct has to fit one message of 64 kB.


@dataclass(frozen=True, eq=False)
class Elements:
    """An array of anything but numbers, with its items in column-major order."""

    element_type: Type
    items: list[Any]
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Boxed:
    """A value in a field whose declared type does not imply it, so that it is stored even if it has no data."""

    value: Any


@dataclass(frozen=True, eq=False)
class Noted:
    """Julia's value, with what Python needs to get its own back.

    Attributes:
        python: The name of the builder that converts it, or a stored value to read in its place.
    """

    value: Any
    python: Any


def julia_type(name: str, *parameters: Any) -> Type:
    """The one object for a type. A parameter is a type, an integer, a symbol's name or a tuple of names."""
    return _TYPES.setdefault((name, *parameters), Type(name, parameters))


ANY, STRING, SYMBOL = (julia_type(f"Core.{name}") for name in ("Any", "String", "Symbol"))


def number_type(dtype: np.dtype) -> Type:
    """Julia's type for NumPy's."""
    if dtype.kind == "c":
        return julia_type("Base.Complex", number_type(np.finfo(dtype).dtype))
    return julia_type(f"Core.{dtype.name.capitalize().replace('Uint', 'UInt')}")


def type_of(value: Any) -> Type:
    """Julia's `typeof`."""
    match value:
        case Boxed() | Noted():
            return type_of(value.value)
        case Struct():
            return value.type
        case Elements():
            return julia_type("Core.Array", value.element_type, len(value.shape))
        case np.ndarray():
            return julia_type("Core.Array", number_type(value.dtype), value.ndim)
    return STRING if isinstance(value, str) else number_type(np.asarray(value).dtype)


def common_type(values: Iterable[Any]) -> Type:
    """The one type of all these values, or `Any`."""
    types = set(map(type_of, values))
    return types.pop() if len(types) == 1 else ANY


def singleton(name: str) -> Struct:
    """The value of a type without fields, such as `Core.Nothing` or a function's."""
    return Struct(julia_type(name), {})


def symbol(name: str) -> Struct:
    """`:name`."""
    return Struct(SYMBOL, {"value": name})


def array(items: list[Any], shape: tuple[int, ...] | None = None, element_type: Type | None = None) -> Any:
    """A vector, or an array of the given shape, with the narrowest type of element."""
    return Elements(element_type or common_type(items), items, (len(items),) if shape is None else shape)


def tuple_of(items: list[Any]) -> Any:
    """A tuple, or a vector if JLD2 cannot describe so many different fields."""
    kind = julia_type("Core.Tuple", *map(type_of, items))
    if is_long_tuple(kind):
        are_numbers = all(type(item) in (bool, int, float) for item in items)
        return Struct(kind, {"value": np.array(items) if are_numbers else array(items)})
    return Noted(array(items), "tuple") if len(items) > _MOST_FIELDS else Struct(kind, numbered(items))


def is_long_tuple(kind: Type) -> bool:
    """Whether JLD2 stores it as a vector."""
    return kind.name == "Core.Tuple" and len(kind.parameters) > _LONGEST_TUPLE and len(set(kind.parameters)) == 1


def named_tuple(fields: Mapping[str, Any]) -> Any:
    """A named tuple, or a dict if JLD2 cannot describe so many fields."""
    if len(fields) > _MOST_FIELDS or any("\0" in name for name in fields):
        return Noted(dictionary(list(map(symbol, fields)), list(fields.values())), "record")
    types = julia_type("Core.Tuple", *map(type_of, fields.values()))
    return Struct(julia_type("Core.NamedTuple", tuple(fields), types), dict(fields))


def dictionary(keys: list[Any], values: list[Any], value_type: Type | None = None) -> Struct:
    """A `Dict`, with the narrowest types of key and value."""
    types = common_type(keys), value_type or common_type(values)
    pair = julia_type("Core.Pair", *types)
    firsts, seconds = (map(Boxed, part) if t is ANY else part for part, t in zip((keys, values), types, strict=True))
    pairs = [Struct(pair, {"first": key, "second": value}) for key, value in zip(firsts, seconds, strict=True)]
    return Struct(julia_type("Base.Dict", *types), {"kvvec": array(pairs, element_type=pair)})


def group(name: str, fields: Mapping[str, Any]) -> Struct:
    """A value for Python alone, which `name` rebuilds from its fields."""
    return Struct(julia_type(name), dict(fields), for_python=True)


def numbered(items: Iterable[Any]) -> dict[str, Any]:
    """The fields of a tuple."""
    return {str(position): item for position, item in enumerate(items, 1)}
