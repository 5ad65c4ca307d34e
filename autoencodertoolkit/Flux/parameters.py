"""A model's arrays as a whole: listed, flattened or mapped. An array that layers share counts once."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any, overload

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.inputs import checks
from .._core.inputs.arrays import as_float, parameter
from .._core.mutation.graph import Graph, Path, dotted
from ..typing import Data


def trainables(model: Any, *, path: bool = False) -> list[Any]:
    """The arrays that an optimiser trains, in Julia's order. With `path`, each comes as `(path, array)`.

    Inside a loss they carry gradients: `sum(jnp.sum(w**2) for w in Flux.trainables(model))` is an L2 penalty.
    """
    graph = Graph.of(model)
    found = [(slot.path, array) for slot, array in zip(graph.slots, graph.share(), strict=True) if slot.trained]
    return found if path else [array for _, array in found]


@dataclasses.dataclass(frozen=True, eq=False)
class Restructure[M]:
    """Makes a model from a vector of its parameters: `re(flat)`. `re(x, flat)` is `re(flat)(x)`."""

    model: M

    def __len__(self) -> int:
        return sum(array.size for array in trainables(self.model))

    @overload
    def __call__(self, flat: Data, /) -> M: ...
    @overload
    def __call__(self, x: Data, flat: Data, /) -> Any: ...
    def __call__(self, first: Data, flat: Data | None = None, /) -> Any:
        if flat is not None:
            return self(flat)(first)  # type: ignore[operator]
        graph = Graph.of(self.model)
        if np.shape(flat := as_float(first, graph.dtype, "flat")) != (len(self),):
            raise ValueError(f"flat must be a vector of the model's {len(self)} parameters, got shape {flat.shape}")
        arrays = graph.share()
        ends = itertools.accumulate(array.size * slot.trained for slot, array in zip(graph.slots, arrays, strict=True))
        return graph.build(
            jnp.asarray(flat[end - old.size : end].reshape(old.shape, order="F"), old.dtype) if slot.trained else old
            for slot, old, end in zip(graph.slots, arrays, ends, strict=True)
        )


def destructure[M](model: M) -> tuple[Float[Array, " parameters"], Restructure[M]]:
    """The `trainables` as one vector, each in column-major order, and the function that makes a model of such a one.

    That function is differentiable. Its models are independent of `model`, whose other arrays they have as of now.
    """
    graph, parts = Graph.of(model), [array.ravel(order="F") for array in trainables(model)]
    return jnp.concatenate(parts or [jnp.zeros(0)]), Restructure(graph.build(graph.share()))


def fmap(f: Callable[..., Any], model: Any, *others: Any, exclude: Callable[[Any], bool] | None = None) -> Any:
    """A new model with `f(array, *its counterparts in others)` in place of each array.

    As in Julia, this covers running statistics but not an RHVAE's centroids. Functions and settings are kept as
    they are, and `f` does not see them.

    Args:
        f: What to apply.
        model: A model, or any tuple, list or dict of models and arrays.
        *others: Further models or gradients of the same structure.
        exclude: Picks what `f` gets in place of the arrays, such as each `Dense` layer.
    """
    checks.function(f, "f")
    if exclude is not None:
        checks.function(exclude, "exclude")
        return _mapped_where(exclude, f, model, others)
    graph = Graph.of(model)

    def mapped(path: Path, array: Any) -> Any:
        if _is_auxiliary(model, path):
            return array
        return _like(array, f(array, *(_follow(other, path) for other in others)))

    return graph.build(map(mapped, [slot.path for slot in graph.slots], graph.share()))


def _mapped_where(exclude: Callable[[Any], bool], f: Callable[..., Any], model: Any, others: tuple[Any, ...]) -> Any:
    done: dict[int, Any] = {}

    def mapped(node: Any, *counterparts: Any) -> Any:
        if id(node) not in done:
            done[id(node)] = _like(node, f(node, *counterparts)) if exclude(node) else node
        return done[id(node)]

    graph = Graph.of(model)
    return jax.tree.map(mapped, graph.build(graph.share()), *others, is_leaf=exclude)


def _like(old: Any, new: Any) -> Any:
    """A model keeps JAX arrays."""
    if isinstance(old, jax.Array) and isinstance(new, np.ndarray):
        return parameter(new, "the result of f") if new.dtype.kind == "f" else jnp.array(new)
    return new


def _child(node: Any, step: Any) -> Any:
    if node is None:  # the gradient of an unused part
        return None
    if step == "parent" and eqx.is_array(node):  # a tied transpose reads as an array
        return node.T
    by_name = isinstance(step, str) and not isinstance(node, dict)
    return getattr(node, step) if by_name else operator.getitem(node, step)


def _follow(tree: Any, path: Path) -> Any:
    try:
        return functools.reduce(_child, path, tree)
    except AttributeError, LookupError, TypeError:
        raise ValueError(f"others must have the structure of model, got one without {dotted(path)}") from None


def _is_auxiliary(model: Any, path: Path) -> bool:
    nodes = itertools.accumulate(path[:-1], _child, initial=model)
    return any(
        isinstance(node, eqx.Module) and step in getattr(node, "auxiliary", ())
        for node, step in zip(nodes, path, strict=False)
    )
