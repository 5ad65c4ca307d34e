"""A model's structure as plain records and tuples, which is how Julia shows its state and its optimiser."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import equinox as eqx

from .._core.inputs.names import ascii_name, record_from
from .._core.mutation import structure
from .._core.mutation.graph import Path
from .._core.mutation.module import field_names


def outline(node: Any, leaf: Callable[[Any], Any]) -> Any:
    """`node` with a record for each module, and `leaf(value)` for everything that is no container."""
    if isinstance(node, eqx.Module):
        skipped = getattr(node, "auxiliary", ())
        names = (name for name in field_names(type(node)) if name not in skipped)
        return record_from({name: outline(getattr(node, name), leaf) for name in names})
    if structure.tag_of(type(node)) == structure.CONTAINER:
        kind, values = structure.split(node)
        mapped = [outline(value, leaf) for value in values]
        return structure.join(kind, mapped) if isinstance(node, tuple | list | dict) else tuple(mapped)
    return leaf(node)


def children(node: Any) -> Mapping[Any, Any] | None:
    """The entries of a container of an outline, by ASCII name or position, or None for a leaf."""
    node = node._asdict() if hasattr(node, "_asdict") else node
    if isinstance(node, Mapping):
        return {ascii_name(key) if isinstance(key, str) else key: value for key, value in node.items()}
    return dict(enumerate(node)) if isinstance(node, tuple | list) else None


def find(node: Any, kind: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every leaf of an outline that is a `kind`, with its path."""
    if isinstance(node, kind):
        yield path, node
    else:
        for key, child in (children(node) or {}).items():
            yield from find(child, kind, (*path, key))
