"""Arrays that are computed from a model and read far more often than it changes, such as an RHVAE's metric."""

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from .. import internals, scope
from ..inputs.arrays import is_traced
from ..mutation.graph import Graph
from .arguments import Arguments
from .compiled import call_for_jax

Function = Callable[[Any], Sequence[Any]]


class _Request(NamedTuple):
    """A request for one of the results, for one of a call's models."""

    function: Function
    model: int
    position: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def fetch(self, arguments: Arguments, _: Any) -> jax.Array:
        if (key := self[:2]) not in arguments.derived:
            arguments.derived[key] = derived(self.function, arguments.models[self.model], ())
        return arguments.derived[key][self.position]


def derived(function: Function, model: Any, like: Sequence[Any]) -> Sequence[jax.Array]:
    """`function(model)`, which is kept until the model changes. It is `compiled`, and gives arrays shaped `like` these.

    Inside a program, the results for an argument that has not changed are inputs.
    """
    graph = Graph.of(model)
    arrays, recorder = graph.arrays(), scope.recorder()
    sources, results = graph.memo.get(function, ((), None))
    if results is not None and all(map(operator.is_, map(operator.call, sources), arrays)):
        return results
    if graph.trusted and all(isinstance(array, jax.Array) and not is_traced(array) for array in arrays):
        with internals.outside_traces(), scope.entered(scope.Scope(None)):
            results = call_for_jax(function, model)
        graph.memo[function] = list(map(weakref.ref, arrays)), results
        return results
    if graph.trusted and recorder and set(map(id, recorder.arrays)).issuperset(map(id, arrays)):
        for index in (index for index, given in enumerate(recorder.models) if given is model):
            return [recorder.late_input(_Request(function, index, i, a.shape, a.dtype)) for i, a in enumerate(like)]
    return call_for_jax(function, model)
