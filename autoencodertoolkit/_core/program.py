"""A traced call, compiled: what it needs on each run, and the memory that it may reuse."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from . import noise, scope, structure, xla
from .arguments import Arguments
from .graph import share
from .guests import Constant, Guest, Host, Site, Visit, number_vector, refer, resolve
from .tracing import Traced, trace

_RECYCLED_BYTES = 32 * 1024


class Numbers(NamedTuple):
    """A request for the vector of a call's floats."""

    shape: tuple[int]
    dtype: np.dtype


class Program:
    """One compiled computation, for every call of the same structure.

    Attributes:
        used: The indices of the arrays that it reads. An RHVAE's decoder is no input to its geodesics.
        recycled: The indices of the large arrays that it replaces. It writes each into the memory of the
            array that it replaced a step earlier, unless anyone has seen that one. Fresh memory would cost
            page faults, and overwriting the current array would lose it to a failed or interrupted step.
    """

    def __init__(self, traced: Traced, name: str) -> None:
        jaxpr = traced.jaxpr
        read = {atom for eqn in jaxpr.eqns for atom in eqn.invars if isinstance(atom, core.Var)}
        read.update(atom for atom in jaxpr.outvars if isinstance(atom, core.Var))
        self.traced = dataclasses.replace(traced, result_guests=refer(traced.result_guests))
        self.used = [i for i, var in enumerate(jaxpr.invars) if var in read]
        self.recycled = [i for i in traced.changed if xla.on_cpu() and _bytes(jaxpr.invars[i]) >= _RECYCLED_BYTES]
        self.name = name

        def evaluate(late: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
            given = dict(zip(used, arrays, strict=True))
            inputs = [given.get(i) for i in range(len(jaxpr.invars))]
            return jax.core.eval_jaxpr(jaxpr, [*traced.constants, *late], *inputs)

        used, evaluate.__name__ = self.used, name
        self.evaluate = evaluate

    @functools.cached_property
    def _executable(self) -> Callable[..., list[Any]]:
        return xla.compile_with_spares(self.evaluate, self.traced.jaxpr)

    @functools.cached_property
    def _nested(self) -> Callable[..., list[Any]]:
        return jax.jit(self.evaluate)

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

    def run(self, arguments: Arguments, visits: Sequence[Visit]) -> Any:
        """Makes the call."""
        late, arrays = self.late_inputs(arguments, visits), arguments.arrays
        inputs, guests = [arrays[i] for i in self.used], self.traced.result_guests
        guests = resolve(guests, arguments) if guests else guests
        if not scope.is_eager():
            share(arguments.slots)  # the enclosing trace keeps them as its constants
            return self.traced.finish(arguments, self._nested(late, inputs), guests)
        if not self.recycled:
            return self.traced.finish(arguments, self._executable((), late, inputs), guests)

        slots: list[Any] = [(arguments.slots[i], arrays[i]) for i in self.recycled]
        claims = [slot.private.pop(slot.key, _UNCLAIMED) if slot.private else _UNCLAIMED for slot, _ in slots]
        spares = [
            jax.device_put(old, may_alias=False) if claim.spare is None else claim.spare
            for claim, (_, old) in zip(claims, slots, strict=True)
        ]
        result = self.traced.finish(arguments, self._executable(spares, late, inputs), guests)
        for claim, (slot, old) in zip(claims, slots, strict=True):
            if slot.private is not None:
                slot.private[slot.key] = _Claim(slot.holder[slot.key], old if claim.array is old else None)
        return result


class _Claim(NamedTuple):
    """An array that only its module holds, and memory for its successor."""

    array: Any
    spare: Any


_UNCLAIMED = _Claim(None, None)


def _bytes(var: Any) -> int:
    return math.prod(var.aval.shape) * var.aval.dtype.itemsize


def build_program(
    function: Callable[..., Any], arguments: Arguments, visits: list[Visit], dtype: np.dtype, *, fixed_numbers: bool
) -> tuple[Program, list[Site]]:
    """Traces a call, and appends to `visits` those that it had to make.

    Args:
        function: What to call.
        arguments: Its `(args, kwargs)`.
        visits: The visits made so far.
        dtype: The type in which floats are traced.
        fixed_numbers: Whether floats are compiled in instead.
    """
    host = Host(arguments, visits)

    def rebuild(arrays: Sequence[Any], late_input: Callable[[Any], Any]) -> Any:
        host.late_input = late_input
        if arguments.numbers and not fixed_numbers:
            vector = number_vector(arguments.numbers)
            host.numbers = list(late_input(Numbers(vector.shape, vector.dtype)).astype(dtype))
        guests = (Guest(host, index) for index in range(len(arguments.guests)))
        return structure.build(arguments.node, arrays, guests, iter(host.numbers or arguments.numbers))

    traced = trace(function, arguments.shapes(), rebuild, retraced=False)
    sites = host.sites
    vars(host).clear()  # JAX's caches may keep a guest, which must not keep the caller's models
    return Program(traced, function.__name__), sites
