"""Turns a function that changes models and draws noise into a pure jaxpr.

What it draws becomes an input, and what it assigns to a model becomes an output.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import internals, scope
from ..internals import Jaxpr, Var
from ..mutation import structure
from ..mutation.graph import assign_traced
from ..mutation.structure import Node
from .arguments import Arguments
from .effects import carried_out

# Stands for an input that is discovered while tracing. `trace` turns each into an input of the jaxpr.
_input_p = internals.Primitive("late_input")
_input_p.def_abstract_eval(lambda *, shape, dtype, index: jax.core.ShapedArray(shape, dtype))

Request = Any
"""Names a late input. It has its `shape` and `dtype`, and a method `fetch(arguments, traces)` that gives it."""


class Floats(dict[str, Any]):
    """Named scalars that a compiled call returns as Python floats."""


@dataclasses.dataclass(frozen=True)
class Traced:
    """A pure function `(constants, late inputs, arrays) -> (new arrays, results, report)`.

    The report is all that the host waits for, in one vector: the number of the first check that failed or
    zero, and then the `Floats` or the reported terms. A function with none of these has no report.

    Attributes:
        jaxpr: Its inputs are those three, in that order.
        requests: What each late input is.
        changed: The indices of the arrays that it replaces.
        result: The structure of its result, or None if that is `Floats`.
        result_numbers: How many of its results were Python floats.
        loose_results: Which outputs are results that belong to no model.
        result_opaque: The functions in its result.
        errors: What to raise for each check.
        names: Those of the numbers in its report.
    """

    jaxpr: Jaxpr
    constants: list[Any]
    requests: tuple[Request, ...]
    changed: tuple[int, ...]
    result: Node | None
    result_numbers: int
    loose_results: list[int]
    result_opaque: list[Any]
    errors: tuple[tuple[type[Exception], str], ...]
    names: tuple[str, ...]

    @property
    def arrays(self) -> Sequence[Var]:
        """The inputs that stand for the arrays among its arguments."""
        return self.jaxpr.invars[len(self.constants) + len(self.requests) :]

    @property
    def reports(self) -> bool:
        """Whether its last output is a report."""
        return bool(self.errors or self.names)

    @functools.cached_property
    def builder(self) -> Callable[[Sequence[Any], Sequence[Any]], Any]:
        """Makes the result from the outputs and the functions in it."""
        assert self.result is not None
        node, numbers = self.result, self.result_numbers
        results = slice(len(self.changed), len(self.jaxpr.outvars) - self.reports)
        return lambda outputs, opaque: structure.build(
            node, outputs[results], opaque, outputs[results.stop - numbers :]
        )

    def splice(self, arguments: Arguments, outputs: Sequence[Any], opaque: Sequence[Any]) -> Any:
        """Hands the side effects of a run to the enclosing trace, and returns its result."""
        for index, error in enumerate(self.errors, 1):
            scope.require(outputs[-1][0] != index, *error)
        scope.report(**{name: outputs[-1][index] for index, name in enumerate(self.names, 1)})
        assign_traced([arguments.slots[index] for index in self.changed], outputs[: len(self.changed)])
        return self.builder(outputs, opaque)

    def error(self, status: float) -> Exception:
        """What a status other than zero stands for."""
        error_type, message = self.errors[int(status) - 1]
        return error_type(message)


def trace(
    function: Callable[..., Any],
    avals: Sequence[jax.core.ShapedArray],
    rebuild: Callable[[Sequence[Any], Callable[[Request], Any]], tuple[Any, ...]],
    *,
    recorder: Any = None,
    originals: Sequence[Any] = (),
) -> Traced:
    """Traces a call of `function`.

    Args:
        function: What to call.
        avals: The types of the arrays among its arguments.
        rebuild: Makes its `(*args, kwargs)` from the traced arrays and a function that adds a late input.
        recorder: That of a program, or None for a user's function, which is traced on every call.
        originals: The user's own objects among the arguments.
    """
    requests: list[Request] = []
    found: dict[str, Any] = {}

    def flat(*arrays: Any) -> list[Any]:
        at_root = internals.current_trace()

        def late_input(request: Request) -> Any:
            requests.append(request)
            with at_root():
                return _input_p.bind(shape=request.shape, dtype=request.dtype, index=len(requests) - 1)

        checks: list[scope.Check] = []
        terms: dict[str, Any] = {}
        allowed = scope.Scope(None, late_input, checks, terms, retraced=recorder is None, recorder=recorder)
        with scope.entered(allowed), recorder or contextlib.nullcontext():
            value, before, assigned = carried_out(function, rebuild(arrays, late_input), allowed, originals)
        floats = value if type(value) is Floats else None
        result = Arguments([None if floats else value])
        position = {id(array): index for index, array in enumerate(arrays)}
        changed = {position[id(before.arrays[index])]: array for index, array in assigned.items()}
        found.update(changed=tuple(changed), errors=tuple(check.error for check in checks))
        found.update(result_numbers=len(result.numbers), result_opaque=result.opaque)
        owners = enumerate([*result.slots, *[None] * len(result.numbers)], len(changed))
        found.update(loose_results=[index for index, slot in owners if slot is None])
        found.update(result=None if floats else result.node[2][0])
        found.update(names=tuple(named := floats or terms))
        report = [jnp.stack([_status(checks), *named.values()])] if checks or named else []
        return [*changed.values(), *result.arrays, *result.numbers, *report]

    jaxpr, constants = internals.to_jaxpr(flat, avals, getattr(function, "__name__", "function"))
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    inputs[len(constants) : len(constants)] = [eqn.outvars[0] for eqn in jaxpr.eqns if eqn.primitive is _input_p]
    equations = [eqn for eqn in jaxpr.eqns if eqn.primitive is not _input_p]
    return Traced(internals.rewritten(jaxpr, inputs, jaxpr.outvars, equations), constants, tuple(requests), **found)


def _status(checks: list[scope.Check]) -> Any:
    """The number of the first check that fails, or zero."""
    status: Any = np.float32(0)
    for index, check in reversed(list(enumerate(checks, 1))):
        status = jnp.where(check.holds, status, np.float32(index))
    return status
