"""Reads the entries of a file, and keeps the failure of one from spoiling the others."""

import os
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from . import _dynamics, _julia
from ._format import SIGNATURE, JLD2Error
from ._hdf5.parsing import File
from ._reader import MissingEntry, Reader
from ._rebuilder import Rebuilder

_OLD_SIGNATURE = b"Julia data file (HDF5), version 0.2.0"
_THREADS = min(4, os.cpu_count() or 1)


class Entries(UserDict[str, Any]):
    """A dict in which an entry that could not be rebuilt raises its error when it is asked for."""

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if isinstance(value, JLD2Error):
            raise JLD2Error(*value.args)
        return value


def read(
    path: str | os.PathLike[str], keys: tuple[str, ...], functions: Mapping[str, Callable[..., Any]], flux: str | None
) -> Any:
    """What `load` returns."""
    with open(path, "rb") as stream, _explained(os.fspath(path)), ThreadPoolExecutor(_THREADS) as pool:
        if not stream.read(64).startswith((SIGNATURE, _OLD_SIGNATURE)):
            raise JLD2Error("it is not a JLD2 file")
        reader = Reader(File(stream, pool))
        rebuilder = Rebuilder(functions, lambda: flux or _julia.flux_version(reader.types()))

        def entry(key: str, address: int | None) -> Any:
            value = rebuilder.entry(reader.entry(key, address), from_julia := reader.is_from_julia(address))
            if from_julia and key != _dynamics.ENTRY and reader.has(_dynamics.ENTRY):
                _dynamics.restore(key, value, entry(*next(reader.entries(_dynamics.ENTRY))))
            return value

        def entries(folder: str) -> dict[str, Any]:
            found = {}
            for key, address in reader.entries(folder):
                try:
                    with _explained(f"{key!r} from {os.fspath(path)}"):
                        found[key] = entry(key, address)
                except JLD2Error as error:
                    found[key] = JLD2Error(*error.args)  # Without the traceback, which holds the reader.
            return {key: value for key, value in found.items() if key != _dynamics.ENTRY or key == folder}

        found = [entries(key.strip("/")) for key in keys or ("",)]
        rebuilder.tie()
    if not keys:
        return _guarded(found[0])
    values = tuple(_nested(part, key.strip("/")) for part, key in zip(found, keys, strict=True))
    return values if len(keys) > 1 else values[0]


def _guarded(entries: dict[str, Any]) -> Any:
    return Entries(entries) if any(isinstance(value, JLD2Error) for value in entries.values()) else entries


def _nested(entries: dict[str, Any], key: str) -> Any:
    """The entry `key`, or if that is a group, its entries in nested dicts."""
    if key in entries:
        return Entries({key: entries[key]})[key]
    groups: dict[str, dict[str, Any]] = {}
    prefix = f"{key}/".lstrip("/")
    for path, value in entries.items():
        groups.setdefault(path.removeprefix(prefix).partition("/")[0], {})[path] = value
    return _guarded(
        {k: below[prefix + k] if prefix + k in below else _nested(below, prefix + k) for k, below in groups.items()}
    )


@contextmanager
def _explained(subject: str) -> Iterator[None]:
    """Damage can trip any line of the reader or of HDF5, with any exception."""
    try:
        yield
    except MissingEntry as error:
        raise KeyError(f"{subject} has {error.args[0]}") from None
    except JLD2Error as error:
        raise JLD2Error(f"cannot load {subject}: {error}") from None
    except RecursionError:
        raise JLD2Error(f"cannot load {subject}: its values are nested too deeply") from None
    except Exception as error:
        raise JLD2Error(f"cannot load {subject}: it is damaged or truncated ({error!r:.200})") from error
