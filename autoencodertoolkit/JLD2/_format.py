"""What reading and writing share: the file's header, and values as the file describes them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

SIGNATURE = b"HDF5-based Julia Data Format, version "
VERSION = 2
"""Of the way in which we use JLD2. Julia's files have none."""


class JLD2Error(ValueError):
    """A file is damaged, or holds something that cannot be rebuilt."""


@dataclass(frozen=True, eq=False)
class Type:
    """A type's full name, such as `Flux.Dense`, and its parameters, which are types or stored values."""

    name: str
    parameters: tuple[Any, ...] = ()


@dataclass(frozen=True, eq=False)
class Struct:
    """A stored value that is more than a number, a string or an array of those.

    Its fields are stored values in turn. A type that merely wraps one, such as `Symbol`, calls it `value`.

    Attributes:
        for_python: Whether it is a group, with Python's type and fields, rather than a struct of Julia's.
    """

    type: Type
    fields: dict[str, Any]
    for_python: bool = False


@dataclass(frozen=True, eq=False)
class Cycle:
    """A reference to a struct from inside itself. `target` gives the struct once it has been read."""

    target: Callable[[], Any]


@functools.lru_cache(maxsize=1024)
def short_name(julia_type: Type) -> str:
    """A type's package and name, without the modules between them."""
    package, *inner = julia_type.name.split(".")
    return "Core.Tuple" if package in ("Tuple", "NTuple") else ".".join([package, *inner[-1:]])


def link_name(field: str) -> str:
    """The name of a field inside an HDF5 group, where slashes and dots have a meaning."""
    plain = field not in ("", ".") and not set(field) & set("/%\0")
    return field if plain else f"%{field.encode().hex()}"


def field_name(link: str) -> str:
    """The inverse of `link_name`."""
    return bytes.fromhex(link[1:]).decode() if link.startswith("%") else link


def checked_count(count: int, limit: int = 1 << 20) -> int:
    """Bound the length of something that takes no room in the file, such as a range."""
    if count > limit:
        raise JLD2Error(f"it declares {count} elements that the file does not hold")
    return count
