"""A model's structure as plain records and tuples, which is how Julia shows its state and its optimiser."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import equinox as eqx

from .._core.inputs.names import ascii_name, record_from
from .._core.mutation import structure
from .._core.mutation.graph import Path
from .._core.mutation.module import entries, walk
from .._core.mutation.ties import Tie


def outline(node: Any, leaf: Callable[[Any], Any]) -> Any:
    """`node` with a record for each module, and `leaf(value)` for everything that is no container."""
    if isinstance(node, eqx.Module):
        if type(node) is Tie:
            return outline(node.value, leaf)
        skipped, fields = getattr(node, "auxiliary", ()), entries(node) or {}
        return record_from({name: outline(value, leaf) for name, value in fields.items() if name not in skipped})
    if structure.tag_of(type(node)) == structure.CONTAINER:
        kind, values = structure.split(node)
        mapped = [outline(value, leaf) for value in values]
        return structure.join(kind, mapped) if isinstance(node, tuple | list | dict) else tuple(mapped)
    return leaf(node)


def children(node: Any) -> Mapping[Any, Any] | None:
    """The entries of a container of an outline, by ASCII name or position, or None for a leaf."""
    found = None if isinstance(node, eqx.Module) else entries(node)
    return found and {ascii_name(key) if isinstance(key, str) else key: value for key, value in found.items()}


def find(node: Any, kind: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every leaf of an outline that is a `kind`, with its path."""
    return ((where, value) for where, value in walk(node, path) if isinstance(value, kind))
