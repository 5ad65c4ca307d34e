"""Turns a function that changes models and draws noise into a pure jaxpr.

What it draws becomes an input, and what it assigns to a model becomes an output.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.extend.linear_util import wrap_init
from jax.interpreters.partial_eval import trace_to_jaxpr_dynamic

from . import scope, structure
from .arguments import Arguments
from .graph import assign, assign_traced, holders
from .structure import Node

# Stands for an input that is discovered while tracing. `trace` turns each into an input of the jaxpr.
_input_p = core.Primitive("late_input")
_input_p.def_abstract_eval(lambda *, shape, dtype, index: jax.core.ShapedArray(shape, dtype))

Request = Any
"""Names a late input, and has its `shape` and `dtype`."""


@dataclasses.dataclass(frozen=True)
class Traced:
    """A pure function `(constants, late inputs, arrays) -> (new arrays, results, status)`.

    Attributes:
        jaxpr: Its inputs are those three, in that order.
        requests: What each late input is.
        changed: The indices of the arrays that it replaces.
        result: The structure of its result.
        result_numbers: How many of its results were Python floats.
        result_guests: The functions in its result.
        errors: What to raise for each status but zero. With none, there is no status.
        witness: Whether its first result is a float that any error turns into NaN. Reading an array takes a
            tenth of a tiny step, so the status is then read only after a NaN.
    """

    jaxpr: core.Jaxpr
    constants: list[Any]
    requests: tuple[Request, ...]
    changed: tuple[int, ...]
    result: Node
    result_numbers: int
    result_guests: list[Any]
    errors: tuple[tuple[type[Exception], str], ...]
    witness: bool

    @property
    def arrays(self) -> Sequence[core.Var]:
        """The inputs that stand for the arrays among its arguments."""
        return self.jaxpr.invars[len(self.constants) + len(self.requests) :]

    @functools.cached_property
    def builder(self) -> Callable[[Sequence[Any]], Any] | None:
        """Makes the result from its arrays, if that is all it takes."""
        return structure.builder(self.result)

    def finish(self, arguments: Arguments, outputs: Sequence[Any], guests: Sequence[Any], eager: bool = True) -> Any:
        """Carries out a run's side effects: raises its error, or else changes the models."""
        passed = eager and self.witness and not math.isnan(np.asarray(outputs[len(self.changed)]))
        if self.errors and not passed:
            self.check(outputs[-1], eager)
        if changed := self.changed:
            slots = list(map(arguments.slots.__getitem__, changed))
            (assign if eager else assign_traced)(slots, outputs[: len(changed)])
        results = outputs[len(changed) : -1 if self.errors else None]
        if self.builder:
            return self.builder(results)
        return structure.build(self.result, results, guests, results[len(results) - self.result_numbers :])

    def check(self, status: Any, eager: bool = True) -> None:
        """Raises the error of a status, or defers that to the enclosing program."""
        if not eager:
            for index, error in enumerate(self.errors, 1):
                scope.require(status != index, *error)
        elif failed := np.asarray(status).item():
            error_type, message = self.errors[failed - 1]
            raise error_type(message)


def trace(
    function: Callable[..., Any],
    avals: Sequence[jax.core.ShapedArray],
    rebuild: Callable[[Sequence[Any], Callable[[Request], Any]], tuple[Any, ...]],
    *,
    retraced: bool,
) -> Traced:
    """Traces a call of `function`.

    Args:
        function: What to call.
        avals: The types of the arrays among its arguments.
        rebuild: Makes its `(*args, kwargs)` from the traced arrays and a function that adds a late input.
        retraced: Whether this trace is repeated on every call.
    """
    requests: list[Request] = []
    found: dict[str, Any] = {}

    def flat(*arrays: Any) -> list[Any]:
        with core.take_current_trace() as root:
            pass

        def late_input(request: Request) -> Any:
            requests.append(request)
            with core.set_current_trace(root):
                return _input_p.bind(shape=request.shape, dtype=request.dtype, index=len(requests) - 1)

        checks: list[scope.Check] = []
        *args, kwargs = rebuild(arrays, late_input)
        before = Arguments((*args, kwargs))
        with scope.entered(scope.Scope(None, late_input, checks, holders(before.slots), retraced)), _full_precision():
            result = Arguments([function(*args, **kwargs)])
        position = {id(array): index for index, array in enumerate(arrays)}
        changed = {
            position[id(old)]: slot.holder[slot.key]
            for slot, old in zip(before.slots, before.arrays, strict=True)
            if slot and slot.holder[slot.key] is not old
        }
        found.update(changed=tuple(changed), errors=tuple(check.error for check in checks))
        found.update(result=result.node[2][0], result_numbers=len(result.numbers), result_guests=result.guests)
        status, first = _status(checks), result.arrays[:1]
        found["witness"] = bool(status and first) and not first[0].ndim and jnp.issubdtype(first[0].dtype, jnp.floating)
        if found["witness"]:
            result.arrays[0] = jnp.where(status[0] == 0, first[0], jnp.nan)
        return [*changed.values(), *result.arrays, *result.numbers, *status]

    # `jax.make_jaxpr` would do the same, after setting up a `jit` that takes longer than a small trace.
    jaxpr, _, constants = trace_to_jaxpr_dynamic(wrap_init(flat, debug_info=_debug_info(function)), avals)
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    inputs[len(constants) : len(constants)] = [eqn.outvars[0] for eqn in jaxpr.eqns if eqn.primitive is _input_p]
    equations = [eqn for eqn in jaxpr.eqns if eqn.primitive is not _input_p]
    return Traced(rewritten(jaxpr, inputs, jaxpr.outvars, equations), constants, tuple(requests), **found)


def rewritten(jaxpr: core.Jaxpr, inputs: Sequence[Any], outputs: Sequence[Any], equations: Sequence[Any]) -> core.Jaxpr:
    """A jaxpr like the given one, in which constants are inputs like any other."""
    return core.Jaxpr([], inputs, outputs, equations, jaxpr.effects, jaxpr.debug_info.with_unknown_names())


def _debug_info(function: Any) -> core.DebugInfo:
    return core.DebugInfo("a compiled call", getattr(function, "__name__", "function"), None, None)


def _status(checks: list[scope.Check]) -> list[Any]:
    """The number of the first check that fails, or zero."""
    status: Any = np.int32(0)
    for index, check in reversed(list(enumerate(checks, 1))):
        status = jnp.where(check.holds, status, np.int32(index))
    return [status] if checks else []


def _full_precision() -> contextlib.AbstractContextManager[Any]:
    """Keeps an accelerator from rounding matrix products below float32, unless the user asked it to."""
    if jax.default_backend() == "cpu" or jax.config.jax_default_matmul_precision:  # type: ignore[attr-defined]
        return contextlib.nullcontext()
    return jax.default_matmul_precision("highest")
