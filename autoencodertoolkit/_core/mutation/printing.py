"""A model as a readable tree, with its parameter counts."""

from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax

from .module import entries


def format_model(model: eqx.Module) -> str:
    """Prints a layer on one line and anything larger as a tree. A shared layer counts once."""
    rows = list(_rows(model, "", "", set(), trained=True))
    if len(rows) == 1:
        return rows[0][0]
    width = max(len(text) for text, _ in rows)
    lines = [f"{text:{width}}  # {count:,} parameters" if count else text for text, count in rows]
    lines[-1] = f"{rows[-1][0]:{width}}  # Total: {sum(count for _, count in rows):,} parameters"
    return "\n".join(lines)


def name_of(function: Any) -> str:
    """The short name of an activation or a connection."""
    return getattr(function, "__name__", None) or repr(function)


def _rows(node: Any, indent: str, label: str, seen: set[int], trained: bool) -> Iterator[tuple[str, int]]:
    comma = "," if indent else ""
    summary = node.summary() if hasattr(type(node), "auxiliary") else None
    if isinstance(node, eqx.Module):
        trained = trained and id(node) not in seen
        seen.add(id(node))
        children = [
            row
            for field, name, child in _children(node)
            for row in _rows(child, indent + "  ", name, seen, trained and field not in _untrained(node))
        ]
        if summary or not children:
            yield f"{indent}{label}{summary or type(node).__name__ + '()'}{comma}", sum(n for _, n in children)
        else:
            yield from [(f"{indent}{label}{type(node).__name__}(", 0), *children, (f"{indent}){comma}", 0)]
    elif isinstance(node, jax.Array):
        count = node.size if trained and eqx.is_inexact_array(node) else 0
        yield f"{indent}{label}{node.dtype}[{', '.join(map(str, node.shape))}]{comma}", count
    else:
        yield f"{indent}{label}{name_of(node)}{comma}", 0


def _untrained(module: eqx.Module) -> tuple[str, ...]:
    return getattr(module, "untrained", ()) + getattr(module, "auxiliary", ())


def _children(module: eqx.Module) -> Iterator[tuple[str, str, Any]]:
    """Each field with its label. A collection of layers is listed layer by layer."""
    for field, value in (entries(module) or {}).items():
        if isinstance(value, tuple | list) and any(map(callable, value)):
            labels = [f"{name}=" for name in getattr(value, "_fields", ())] or [""] * len(value)
            yield from ((field, label, layer) for label, layer in zip(labels, value, strict=True))
        else:
            yield field, f"{field}=", value
