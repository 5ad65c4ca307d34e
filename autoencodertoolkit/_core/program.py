"""A traced call, compiled, and what it needs on each run."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from . import noise, recycling, structure, xla
from .arguments import Arguments
from .guests import Constant, Guest, Host, Site, Visit, number_vector, refer, resolve
from .module import Latest, hand_out
from .tracing import Traced, trace


class Numbers(NamedTuple):
    """A request for the vector of a call's floats."""

    shape: tuple[int]
    dtype: np.dtype


class Program:
    """One compiled computation, for every call of the same structure.

    Attributes:
        used: The indices of the arrays that it reads. An RHVAE's decoder is no input to its geodesics.
        evaluate: The pure function from the late inputs and those arrays to the outputs.
    """

    def __init__(self, traced: Traced, arguments: Arguments, name: str) -> None:
        jaxpr, slots = traced.jaxpr, arguments.slots
        outputs = {atom for atom in jaxpr.outvars if isinstance(atom, core.Var)}
        read = outputs | {atom for eqn in jaxpr.eqns for atom in eqn.invars if isinstance(atom, core.Var)}
        used = [i for i, var in enumerate(traced.arrays) if var in read]

        def evaluate(late: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
            given = dict(zip(used, arrays, strict=True))
            inputs = [given.get(i) for i in range(len(traced.arrays))]
            return jax.core.eval_jaxpr(jaxpr, (), *traced.constants, *late, *inputs)

        evaluate.__name__ = name
        self.used, self.evaluate = used, evaluate
        self.traced = dataclasses.replace(traced, result_guests=refer(traced.result_guests))

        # JAX reads NumPy memory after a call has returned, when the caller may be refilling it. A call that
        # waits for its status has finished by then.
        waits = traced.errors and outputs.isdisjoint(jaxpr.invars)
        self._borrowed = [] if waits else [n for n, i in enumerate(used) if not (slots[i] and slots[i].watched)]

        self._recycling = recycling.plan(arguments, traced.changed)

    @functools.cached_property
    def _executable(self) -> Callable[..., list[Any]]:
        return xla.compile_with_spares(self.evaluate, self.traced.jaxpr)

    @functools.cached_property
    def _nested(self) -> Callable[..., list[Any]]:
        return jax.jit(self.evaluate)

    def shortcut(self, arguments: Arguments) -> Callable[[list[Any]], Any] | None:
        """The call as a function of its arrays alone, if it has no other inputs and no side effects."""
        traced = self.traced
        if traced.requests or traced.changed or traced.errors or arguments.guests or not xla.on_cpu():
            return None
        if traced.builder is None or len(self.used) < len(arguments.arrays):
            return None
        builder, executable = traced.builder, self._executable
        return lambda arrays: builder(executable((), (), arrays))

    def late_inputs(self, arguments: Arguments, visits: Sequence[Visit]) -> list[Any]:
        """The floats, the constants of users' functions and fresh noise, for one run."""
        return [
            number_vector(arguments.numbers)
            if type(request) is Numbers
            else visits[request.visit].constants[request.position]
            if type(request) is Constant
            else noise.draw(request)
            for request in self.traced.requests
        ]

    def run(self, arguments: Arguments, visits: Sequence[Visit], eager: bool = True) -> Any:
        """Makes the call, or adds it to the enclosing trace."""
        traced, arrays = self.traced, arguments.arrays
        late = self.late_inputs(arguments, visits) if traced.requests else ()
        guests = resolve(traced.result_guests, arguments) if traced.result_guests else ()
        inputs = list(map(arrays.__getitem__, self.used))
        for n in self._borrowed:
            if type(inputs[n]) is np.ndarray:
                inputs[n] = inputs[n].copy()
        if not eager:
            hand_out(*inputs)  # the enclosing trace keeps them as its constants
            return traced.finish(arguments, self._nested(late, inputs), guests, eager=False)
        if (plan := self._recycling) is None:
            return traced.finish(arguments, self._executable((), late, inputs), guests)

        read, keeper = Latest.read, arguments.graphs[plan.keeper]
        spares, retired = recycling.take(keeper, [arrays[i] for i in plan.replaced], plan.kinds)
        outputs = self._executable(spares, late, inputs)
        recycled = recycling.Recycled(read, [outputs[n] for n in plan.made], retired, plan.kinds)
        result = traced.finish(arguments, outputs, guests)
        keeper.recycled = recycled if read is Latest.read else None
        return result


def build_program(
    function: Callable[..., Any], arguments: Arguments, visits: list[Visit], dtype: np.dtype, *, fixed_numbers: bool
) -> tuple[Program, list[Site]]:
    """Traces a call, and appends to `visits` those that it had to make.

    Args:
        function: What to call.
        arguments: Its positional arguments followed by the dict of its keywords.
        visits: The visits made so far.
        dtype: The type in which floats are traced.
        fixed_numbers: Whether floats are compiled in instead.
    """
    host = Host(arguments, visits)

    def rebuild(arrays: Sequence[Any], late_input: Callable[[Any], Any]) -> Any:
        host.late_input, host.arrays = late_input, arrays
        if arguments.numbers and not fixed_numbers:
            vector = number_vector(arguments.numbers)
            host.numbers = list(late_input(Numbers(vector.shape, vector.dtype)).astype(dtype))
        guests = (Guest(host, index) for index in range(len(arguments.guests)))
        return structure.build(arguments.node, arrays, guests, host.numbers or arguments.numbers)

    traced = trace(function, arguments.avals(), rebuild, retraced=False)
    sites = host.sites
    vars(host).clear()  # JAX's caches may keep a guest, which must not keep the caller's models
    return Program(traced, arguments, function.__name__), sites
