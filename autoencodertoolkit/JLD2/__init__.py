"""Julia's JLD2 files: models, optimiser states and plain values, without Julia and without pickle.

A file is read in three steps: `_hdf5` parses its objects, `_reader` describes them as structs, and
`_rebuilder` turns those into the types of `_plain`, `_labelled` and `_table`. It is written in three too:
`_describer` makes Julia's values of ours, `_writer` makes objects of those, and `_hdf5` encodes them.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any

from .._core.inputs import checks
from ..Flux.layers.normalisation import FLUX_VERSIONS
from ._format import JLD2Error
from ._unknown import MissingFunction

__all__ = ["JLD2Error", "MissingFunction", "jldsave", "load", "save"]


def load(
    path: str | os.PathLike[str], *keys: str, functions: Mapping[str, Callable[..., Any]] | None = None,
    flux: str | None = None,
) -> Any:  # fmt: skip
    """Reads a file that Julia or `save` wrote. Later changes to the file do not affect the result.

    Args:
        path: The file.
        *keys: The entries to read. A group, such as `"run"` for `"run/loss"`, gives a dict.
        functions: What to use for a Julia closure or callable struct, by its name: `{"Main.#3#4": lambda x: 2 * x}`.
            A further parameter gets the captured variable or the field of its name.
        flux: The version of Flux that saved the layers, for `LayerNorm`. By default what the file shows, or "0.14".

    Returns:
        The value for one key, a tuple for several, and with none a dict of all entries. An entry of that
        dict which cannot be rebuilt, such as a damaged one, raises only when it is asked for.

    Raises:
        JLD2Error: If the file is damaged, too new or not JLD2, or a requested entry cannot be rebuilt.
        KeyError: If it has no such entry.
    """
    from ._loading import read

    if not all(isinstance(key, str) for key in keys):
        raise TypeError(f"the name of an entry must be a string, got {keys}")
    checks.instance(functions := {} if functions is None else functions, Mapping, "functions", "a dict")
    for name, function in functions.items():
        checks.function(function, f"functions[{name!r}]")
    if flux is not None:
        checks.choice(flux, FLUX_VERSIONS, "flux")
    return read(path, keys, functions, flux)


def save(path: str | os.PathLike[str], entries: Mapping[str, Any] | str, *pairs: Any) -> None:
    """Writes a file that Julia reads as one of its own. After a crash or on a full disk, the old file is still whole.

    Args:
        path: The file.
        entries: The values by name. As in Julia, `save(path, "a", a, "b", b)` works too.
        *pairs: The rest of that second form.

    Raises:
        TypeError: If a value holds code from outside this package. Save its `Flux.state` instead.
    """
    from . import _saving

    if isinstance(entries, str) and len(pairs) % 2:
        entries = dict(zip((entries, *pairs[1::2]), pairs[::2], strict=True))
    elif not isinstance(entries, Mapping) or pairs:
        raise TypeError(f"entries must be a dict, or names and values in turn, got {type(entries).__name__}")
    _saving.save(path, entries)


def jldsave(path: str | os.PathLike[str], /, **entries: Any) -> None:
    """`save`, with the entries as keywords."""
    save(path, entries)
