"""New batch sizes without new programs.

A script that encodes a table group by group would compile for each group. So a call that treats each sample on its
own runs on a batch that is padded to one of a few sizes. Its first size, and any that it uses often, stay exact.
"""

import collections
import inspect
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .. import noise, scope
from ..inputs.arrays import beside
from ..mutation.graph import Graph
from ..mutation.module import entries, walk
from ..user_code.trust import is_exported
from .arguments import Arguments

SAMPLEWISE: set[Any] = {operator.add, operator.sub, operator.mul, jnp.abs, jnp.exp, jnp.log, jnp.square, jnp.tanh}
"""The functions that may stand in a model whose batch is padded."""
SAMPLEWISE |= {jax.nn.elu, jax.nn.gelu, jax.nn.leaky_relu, jax.nn.relu, jax.nn.sigmoid, jax.nn.silu, jax.nn.softplus}

_PATIENCE = 8192  # samples of padding, about the price of a compilation, after which a size gets its own program
_wasted: dict[Hashable, collections.Counter[int]] = {}


def by_sample[F: Callable[..., Any]](**least_ndim: int) -> Callable[[F], F]:
    """Declares that a function treats the samples of these arguments apart, provided that its models do.

    Each argument, or each array inside it, is a batch if it has at least so many axes.
    """

    def declare(function: F) -> F:
        names = list(inspect.signature(function).parameters)
        function.batched = {names.index(name): ndim for name, ndim in least_ndim.items()}  # type: ignore[attr-defined]
        return function

    return declare


class Padded(NamedTuple):
    """What stands for the program of a call with `n` samples: that for `size` samples, with its arguments."""

    program: Any
    arguments: Arguments
    n: int
    size: int

    def run(self, arguments: Arguments, traces: Sequence[Any], *, numpy: bool = False) -> Any:
        """As `Program.run`."""
        fresh = noise.source()

        def padded_noise(request: noise.Draw) -> np.ndarray:
            """Exactly the draws of the call as it was made. Several for each sample lie side by side."""
            *leading, columns = request.shape
            drawn = fresh(request._replace(shape=(*leading, columns // self.size * self.n)))
            return _pad(drawn.reshape(*leading, -1, self.n), self.size).reshape(request.shape)

        with scope.entered(scope.here(), noise=padded_noise):
            result = jax.tree.map(
                lambda array: array[..., : self.n].copy(), self.program.run(self.arguments, (), numpy=True)
            )
        on_device = [array for i in arguments.data() if isinstance(array := arguments.arrays[i], jax.Array)]
        if numpy and not on_device:
            return result
        return jax.tree.map(lambda array: beside(array, next(iter(on_device), None)), result)


def plan(function: Any, args: Sequence[Any], kwargs: dict[str, Any], prepare: Callable[..., Any]) -> Padded | None:
    """The padded form of a call that has no program yet, or None if it is to be compiled as it is."""
    batched = getattr(function, "batched", {1: 2} if function.__name__ == "__call__" and len(args) == 2 else {})
    *features, n = _batch_shape(args, batched) or (0,)
    others, condition = [arg for i, arg in enumerate(args) if i not in batched], kwargs.get("condition", 0)
    # A layer may take a batch of one for a single sample.
    if n < 2 or (size := _size_for(n)) == n or np.shape(condition)[-1:] not in ((), (1,), (n,)):
        return None
    plain = all(name == "condition" or isinstance(value, int | float | str | None) for name, value in kwargs.items())
    if not plain or not all(map(_is_samplewise, others)):
        return None
    structures = (Graph.of(arg).structure for arg in others if isinstance(arg, eqx.Module))
    if not _is_worth_it((function, *features, *map(id, structures)), n, size):
        return None
    wider = [jax.tree.map(lambda array: _pad(array, size), arg) if i in batched else arg for i, arg in enumerate(args)]
    kwargs = kwargs | ({"condition": _pad(condition, size)} if np.shape(condition)[-1:] == (n,) else {})
    try:
        program, arguments, traces = prepare(function, wider, kwargs)
    except TypeError, ValueError:  # the call as it was made words its error better
        return None
    return Padded(program, arguments, n, size) if not traces and _can_be_cut(program, size) else None


def _batch_shape(args: Sequence[Any], batched: dict[int, int]) -> tuple[int, ...]:
    """The shape of the first batch, if all are arrays on one device with the same number of samples."""
    arrays = [(leaf, ndim) for i, ndim in batched.items() for leaf in jax.tree.leaves(args[i : i + 1])]
    if not all(eqx.is_array(leaf) and leaf.ndim >= ndim and _is_local(leaf) for leaf, ndim in arrays):
        return ()
    return arrays[0][0].shape if len({leaf.shape[-1] for leaf, _ in arrays}) == 1 else ()


def _can_be_cut(program: Any, size: int) -> bool:
    """Whether a program changes nothing, and all its results and its noise have `size` samples on their last axis."""
    traced = program.traced
    outputs = [program.jaxpr.outvars[index].aval for index in traced.loose_results]
    draws = [request for request in traced.requests if type(request) is noise.Draw]
    return (
        not traced.changed
        and all(aval.shape[-1:] == (size,) for aval in outputs)
        and all(draw.kind in ("normal", "uniform") and draw.shape and draw.shape[-1] % size == 0 for draw in draws)
    )


def _size_for(n: int) -> int:
    """Few sizes where a call is quick, and little waste where it is not."""
    if n <= 512:
        return 64 if n <= 64 else 512
    step = 2 ** (int(math.log2(n - 1)) - 2 * (n > 4096))
    return -(-n // step) * step


def _is_worth_it(call: Hashable, n: int, size: int) -> bool:
    if len(_wasted) > 1024:
        _wasted.clear()
    wasted = _wasted.setdefault(call, collections.Counter({n: _PATIENCE}))
    if wasted[n] >= _PATIENCE:
        return False
    wasted[n] += min(max(size - n, 256), _PATIENCE // 2)
    return True


def _is_samplewise(value: Any) -> bool:
    """Whether all of a model is the package's own, and known not to let one sample affect another."""
    if not isinstance(value, eqx.Module):
        return not any(callable(node) for _, node in walk(value))
    if (known := (memo := Graph.of(value).memo).get(_is_samplewise)) is None:
        known = memo[_is_samplewise] = _keeps_samples_apart(value)
    return known and not scope.training.value


def _keeps_samples_apart(node: Any) -> bool:
    if isinstance(node, eqx.Module):
        if not (is_exported(type(node)) and getattr(node, "samplewise", False)):
            return False
    elif callable(node):
        return any(node is function for function in SAMPLEWISE)
    parts = node.parts_in_doubt() if hasattr(type(node), "parts_in_doubt") else (entries(node) or {}).values()
    return all(map(_keeps_samples_apart, parts))


def _is_local(array: Any) -> bool:
    return isinstance(array, np.ndarray) or len(array.devices()) == 1


def _pad(array: Any, size: int) -> np.ndarray:
    """Repeats the last sample, which passes every check that the batch passes."""
    array = np.asarray(array)
    padded = np.empty((*array.shape[:-1], size), array.dtype)
    padded[..., : array.shape[-1]], padded[..., array.shape[-1] :] = array, array[..., -1:]
    return padded
