"""Runs a function on models, and collects what it did to them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from ..._cpu import xla
from .. import scope
from ..mutation import structure
from ..mutation.graph import Path, dotted, holders
from .arguments import Arguments

_NOT_FINITE = "the {} is not finite, so the model and the optimiser were left as they were"


class Outcome(NamedTuple):
    """A function's result, and the arrays that it assigned, by their position among those of its arguments."""

    value: Any
    before: Arguments
    changed: dict[int, Any]


def carried_out(
    function: Callable[..., Any], arguments: Sequence[Any], allowed: scope.Scope, originals: Sequence[Any]
) -> Outcome:
    """Calls `function(*args, **kwargs)` on `(*args, kwargs)`. Any effect that cannot be kept raises.

    The arguments are copies, but for the user's own objects among them, the `originals`.
    """
    *args, kwargs = arguments
    whole = set(map(id, originals))
    before, checked = Arguments(arguments, whole), dict[int, Any]()
    with scope.entered(allowed, writable=holders(before.slots), compiled=True, finite=checked), xla.full_precision():
        value = function(*args, **kwargs)
        after = Arguments(arguments, whole)
        _require_same_structure(function, before, after)
        changed = {i: new for i, new in enumerate(after.arrays) if new is not before.arrays[i]}
        if not allowed.retraced:  # a user's function is part of a program, which looks at the end result
            _check_changes([(before.arrays[i], new) for i, new in changed.items() if id(new) not in checked])
    return Outcome(value, before, changed)


def require_finite(arrays: Sequence[Any], name: str, *, implied: Sequence[Any] = ()) -> None:
    """Fails the call unless `arrays` are finite. They, and those that this implies, need no other check."""
    scope.require(xla.all_finite(arrays), FloatingPointError, _NOT_FINITE.format(name))
    scope.here().finite.update({id(array): array for array in (*arrays, *implied)})


def _check_changes(pairs: list[tuple[Any, Any]]) -> None:
    """In a vector or scalar an infinity may stay where it was, as the best loss so far does in an optax rule."""
    floats = [(old, new) for old, new in pairs if jnp.issubdtype(new.dtype, jnp.inexact)]
    arrays = [new for _, new in floats if new.ndim > 1]
    if vectors := [pair for pair in floats if pair[1].ndim <= 1]:
        old, new = (jnp.hstack(side) for side in zip(*vectors, strict=True))
        arrays.append(jnp.where(new == old, 0, new))
    if arrays:
        require_finite(arrays, "new value of a weight, a moment or a running statistic")


def _require_same_structure(function: Any, before: Arguments, after: Arguments) -> None:
    """Only the arrays of models are written back."""
    loose = [[array for array, slot in zip(a.arrays, a.slots, strict=True) if slot is None] for a in (before, after)]
    same = before.node == after.node and before.numbers == after.numbers
    if same and all(map(operator.is_, [*loose[0], *before.opaque], [*loose[1], *after.opaque])):
        return
    raise lost_change(function, structure.difference(before.node, after.node)[1:])


def lost_change(function: Any, path: Path) -> RuntimeError:
    """The error for a change to something other than a model's arrays."""
    return RuntimeError(
        f"{getattr(function, '__name__', 'a function')} changed {dotted(path) if path else 'an entry'} of an argument, "
        "which a compiled call cannot keep. Only a model's arrays can be assigned, each in its shape: keep a counter "
        "as jnp.zeros((), int), and log values with jax.debug.callback"
    )
