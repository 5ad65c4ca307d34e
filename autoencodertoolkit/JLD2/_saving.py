"""Checks and describes all the entries of a file, and only then writes it."""

import os
from collections.abc import Mapping
from typing import Any

from . import _atomic, _dynamics
from ._describer import Describer
from ._writer import write

_LONGEST_NAME = 60_000  # A link has to fit one message.


def save(path: str | os.PathLike[str], entries: Mapping[str, Any]) -> None:
    """What `save` does."""
    describer, described = Describer(), {}
    for key, value in entries.items():
        _check_name(key, entries)
        described[key] = describer.describe(value, key)
    if places := _dynamics.listed(entries, describer.objects()):
        described[_dynamics.ENTRY] = describer.describe(places, _dynamics.ENTRY)
    with _atomic.replacing(path) as stream:
        write(stream, described)


def _check_name(key: Any, entries: Mapping[str, Any]) -> None:
    if not isinstance(key, str):
        raise TypeError(f"the name of an entry must be a string, got {key!r}")
    names = key.split("/")
    reserved = names[0] in ("_types", _dynamics.ENTRY)
    if reserved or {"", "."} & set(names) or "\0" in key or len(key.encode()) > _LONGEST_NAME:
        raise ValueError(f"{key!r:.200} cannot name an entry: expected a name such as 'loss' or 'run/loss'")
    if any("/".join(names[:depth]) in entries for depth in range(1, len(names))):
        raise ValueError(f"{key!r} cannot name an entry, because it lies inside another one")
