"""Gradients with respect to models, with the side effects of the forward pass carried out."""

import collections
import operator
from collections.abc import Callable
from typing import Any

import jax

from ...typing import Array
from .. import scope
from ..compilation.effects import lost_change
from ..internals import SymbolicZero
from . import structure
from .graph import Graph, assign_traced, holders


def value_and_gradient(
    function: Callable[[Any], tuple[Array, Any]], model: Any
) -> tuple[Array, Any, list[Array | None]]:
    """Differentiates `function(model)` in training mode, and updates the model's running statistics.

    Args:
        function: Returns a scalar, and anything else.
        model: A traced model.

    Returns:
        Those two, and for each array of the model's `Graph` its gradient, or None if it is not trained or the
        scalar does not depend on it.
    """
    graph, outer = Graph.of(model), scope.here()
    arrays = graph.share()
    errors: list[Any] = []
    used: set[int] = set()
    enclosing = outer.enclosing | (outer.writable or frozenset())

    def forward(trained: list[Array | None]) -> tuple[Array, Any]:
        pairs = zip(_noting_use(trained, used), arrays, strict=True)
        before = [array if active is None else active for active, array in pairs]
        copy = graph.build(before)
        deferred: list[scope.Check] = []
        copied, terms = Graph.of(copy), collections.OrderedDict[str, Any]()
        allowed = scope.entered(
            outer, checks=deferred, terms=terms, writable=holders(copied.slots), enclosing=enclosing
        )
        with allowed, scope.training(True):
            loss, extra = function(copy)
        after = Graph.of(copy)
        if after.structure is not copied.structure or not all(map(operator.is_, after.opaque, copied.opaque)):
            raise lost_change(None, structure.difference(copied.structure.node, after.structure.node))
        changed = {i: new for i, new in enumerate(after.arrays()) if new is not before[i]}
        errors.extend(check.error for check in deferred)
        return loss, (extra, changed, terms, [check.holds for check in deferred])

    trained = [array if slot.trained else None for slot, array in zip(graph.slots, arrays, strict=True)]
    (loss, (extra, changed, terms, holds)), gradients = jax.value_and_grad(forward, has_aux=True)(trained)
    assign_traced([graph.slots[i] for i in changed], list(changed.values()))
    scope.report(**terms)
    for condition, error in zip(holds, errors, strict=True):
        scope.require(condition, *error)
    return loss, extra, [gradient if index in used else None for index, gradient in enumerate(gradients)]


def _noting_use(arrays: list[Array | None], used: set[int]) -> list[Array | None]:
    """The arrays themselves. The backward pass adds to `used` the index of each that it reaches."""

    def forward(arrays: list[Any]) -> tuple[list[Any], None]:
        return [None if array is None else array.value for array in arrays], None

    def backward(_: None, cotangents: list[Any]) -> tuple[list[Any]]:
        used.update(i for i, part in enumerate(cotangents) if part is not None and type(part) is not SymbolicZero)
        return (cotangents,)

    identity: Any = jax.custom_vjp(lambda arrays: arrays)
    identity.defvjp(forward, backward, symbolic_zeros=True)
    return identity(arrays)
