"""Julia's JLD2 files: models, optimiser states and plain values, without Julia and without pickle.

A file is read in three steps: `_hdf5` parses its objects, `_reader` describes them as structs, and
`_rebuilder` turns those into the types of `_plain` and `_table`. `_writer` goes the other way.
"""

import os
from collections.abc import Mapping
from typing import Any

from . import _atomic
from ._format import JLD2Error

__all__ = ["JLD2Error", "jldsave", "load", "save"]


def load(path: str | os.PathLike[str], *keys: str) -> Any:
    """Reads a file that Julia or `save` wrote. Later changes to the file do not affect the result.

    Args:
        path: The file.
        *keys: The entries to read. A group, such as `"run"` for `"run/loss"`, gives a dict.

    Returns:
        The value for one key, a tuple for several, and with none a dict of all entries. An entry of that
        dict which cannot be rebuilt, such as a model with a Julia closure, raises only when it is asked for.

    Raises:
        JLD2Error: If the file is damaged, too new or not JLD2, or a requested entry cannot be rebuilt.
        KeyError: If it has no such entry.
    """
    from ._loading import read

    if not all(isinstance(key, str) for key in keys):
        raise TypeError(f"the name of an entry must be a string, got {keys}")
    return read(path, keys)


def save(path: str | os.PathLike[str], entries: Mapping[str, Any] | str, *pairs: Any) -> None:
    """Writes a file. After a crash or on a full disk, the old file is still whole.

    Args:
        path: The file.
        entries: The values by name. As in Julia, `save(path, "a", a, "b", b)` works too.
        *pairs: The rest of that second form.

    Raises:
        TypeError: If a value holds code from outside this package. Save its `Flux.state` instead.
    """
    from ._writer import encode

    if isinstance(entries, str) and len(pairs) % 2:
        entries = dict(zip((entries, *pairs[1::2]), pairs[::2], strict=True))
    elif not isinstance(entries, Mapping) or pairs:
        raise TypeError(f"entries must be a dict, or names and values in turn, got {type(entries).__name__}")
    _atomic.replace(path, encode(entries))


def jldsave(path: str | os.PathLike[str], /, **entries: Any) -> None:
    """`save`, with the entries as keywords."""
    save(path, entries)
