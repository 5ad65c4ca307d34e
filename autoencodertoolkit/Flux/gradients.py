"""Gradients of a function of models, as Zygote gives them."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation.compiled import call_for_jax, compiled
from .._core.inputs import checks
from .._core.inputs.arrays import as_float
from .._core.inputs.names import record
from .._core.mutation import structure
from .._core.mutation.autodiff import value_and_gradient
from .._core.mutation.graph import Graph
from .._core.user_code.trust import is_plain
from ..typing import Record
from .Optimisers.update import Box


def withgradient(f: Callable[..., Any], *args: Any) -> Record:
    """The value and the gradient of `f(*args)`, as the record `(val, grad)`.

    `grad[i]` is shaped like `args[i]`, with None for whatever is not trained or not used. A shared layer has its
    gradient at its first occurrence, and zeros at the others. `f` returns a scalar, or a tuple that starts with
    one. `BatchNorm` and `Dropout` are active, and running statistics change in place.
    """
    checks.function(f, "f")
    tags = [structure.tag_of(type(arg)) for arg in args]
    if tags == [structure.MODULE]:
        return _withgradient(f, args)
    args = tuple(as_float(arg) if _is_real(arg) else arg for arg in args)
    if is_plain(f):
        f, args = _given_counts(f, args)
    if tags.count(structure.MODULE) == 1 and {structure.CONTAINER, structure.OPAQUE}.isdisjoint(tags):
        return _withgradient(f, args)  # a lone model's walk is cached, and a box's is not
    data = jax.tree.leaves(args, is_leaf=lambda node: isinstance(node, eqx.Module))
    jax_data = any(isinstance(value, jax.Array) for value in data)
    return call_for_jax(_withgradient, f, Box(args)) if jax_data else _withgradient(f, Box(args))


def gradient(f: Callable[..., Any], *args: Any) -> tuple[Any, ...]:
    """The `grad` of `withgradient`."""
    return withgradient(f, *args).grad


@compiled
def _withgradient(f: Callable[..., Any], args: Any) -> Record:
    args = args.content if isinstance(args, Box) else args

    def forward(args: Any) -> tuple[Any, Any]:
        value = f(*args)
        return checks.scalar(value[0] if isinstance(value, tuple) and value else value, "f"), value

    _, value, gradients = value_and_gradient(forward, args)
    graph, seen = Graph.of(args), set()

    def once(leaf: Any) -> Any:
        if not eqx.is_array(leaf):
            return None
        repeated = id(leaf) in seen
        seen.add(id(leaf))
        return jnp.zeros_like(leaf) if repeated else leaf

    # The gradients of two arrays may be one object, as those of a and b in a + b are.
    distinct = [None if part is None else part.copy() for part in gradients]
    return record(val=value, grad=jax.tree.map(once, graph.build(distinct, [None] * len(graph.opaque))))


def _is_real(value: Any) -> bool:
    """Whether an argument on the host is differentiated. Integers are not: they count and index."""
    return isinstance(value, float | np.floating) or (isinstance(value, np.ndarray) and value.dtype.kind == "f")


def _given_counts(f: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """Takes the integers out of the arguments and into the function, where a new one needs no new program."""
    counts = {position: arg for position, arg in enumerate(args) if isinstance(arg, int | np.integer)}
    if not counts:
        return f, args
    others = tuple(None if position in counts else arg for position, arg in enumerate(args))
    return lambda *given: f(*(counts.get(position, arg) for position, arg in enumerate(given))), others
