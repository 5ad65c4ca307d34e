"""A traced call, compiled, and what it needs on each run."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._cpu import xla
from ..._cpu.forward import through_buffer
from ..._cpu.ownership import hand_out
from ..._cpu.recycling import Recycler
from .. import internals, noise, scope
from ..inputs.arrays import aligned_copy, number_vector, to_numpy
from ..mutation import structure
from ..mutation.graph import Graph, assign
from ..user_code.call_sites import CallSite, Proxy, Recorder, SiteTrace, refer, resolve
from . import effects, executables
from .arguments import Arguments, picker
from .tracing import Floats, Traced, trace

_LARGE = 2**18  # elements


class Numbers(NamedTuple):
    """A request for the vector of a call's floats."""

    shape: tuple[int]
    dtype: np.dtype

    def fetch(self, arguments: Arguments, _: Any) -> np.ndarray:
        return number_vector(arguments.numbers)


class _Call(internals.Primitive):
    """A run of a program by a user's function. That is traced on every call, and this is far quicker than a `jit`.

    Under any other trace it turns into the program's own operations, so it needs no rules.
    """

    multiple_results = True

    def bind(self, *inputs: Any, program: "Program") -> Any:  # type: ignore[override]
        if not (here := scope.here()).retraced:
            return program.evaluate(*inputs)
        return program.nested(*inputs) if here.checks is None else super().bind(*inputs, program=program)


_call_p = _Call("program")
_call_p.def_abstract_eval(lambda *_, program: [atom.aval for atom in program.jaxpr.outvars])


class Program:
    """One compiled computation, for every call of the same structure.

    Attributes:
        used: The indices of the arrays that it reads. An RHVAE's decoder is no input to its geodesics.
        jaxpr: From its constants, the late inputs and those arrays to the outputs.
    """

    def __init__(self, traced: Traced, arguments: Arguments, name: str) -> None:
        jaxpr, slots = traced.jaxpr, arguments.slots
        outputs = {atom for atom in jaxpr.outvars if isinstance(atom, internals.Var)}
        read = outputs | {atom for eqn in jaxpr.eqns for atom in eqn.invars if isinstance(atom, internals.Var)}
        self.used = [i for i, var in enumerate(traced.arrays) if var in read]
        inputs = jaxpr.invars[: len(traced.constants) + len(traced.requests)] + [traced.arrays[i] for i in self.used]
        self.jaxpr, self.name = internals.rewritten(jaxpr, inputs, jaxpr.outvars, jaxpr.eqns), name
        self.traced = dataclasses.replace(traced, result_opaque=refer(traced.result_opaque))

        # JAX reads NumPy memory after a call has returned, when the caller may be refilling it. A call that
        # waits for its report has finished by then.
        self._waits = bool(traced.errors) or traced.result is None
        waits = self._waits and outputs.isdisjoint(jaxpr.invars)
        sizes = {n: arguments.arrays[i].size for n, i in enumerate(self.used) if not _is_owned(slots[i])}
        self._borrowed = [] if waits else list(sizes)
        # JAX would copy large data too, into memory whose page faults take several times longer than NumPy's.
        self._large = [n for n, size in sizes.items() if size >= _LARGE and xla.on_cpu()]
        self._used, self._changed = picker(self.used), picker(traced.changed)
        self._data = arguments.data()
        # A GPU's allocator reuses memory itself.
        self._recycler = Recycler(arguments, traced.changed) if traced.changed and xla.on_cpu() else None

    @functools.cached_property
    def executable(self) -> executables.Bound:
        """The compiled form of `evaluate`."""
        donated = self._recycler.count if self._recycler else 0
        return executables.executable(self.jaxpr, self.traced.constants, donated, self.name)

    def evaluate(self, *inputs: Any) -> list[Any]:
        """The pure function from the late inputs and the used arrays to the outputs."""
        return internals.evaluate(self.jaxpr, *self.traced.constants, *inputs)

    @functools.cached_property
    def nested(self) -> Callable[..., list[Any]]:
        """`evaluate`, for use under a user's transformation."""
        return jax.jit(functools.partial(internals.evaluate, self.jaxpr, *self.traced.constants))

    def shortcut(self, graph: Graph) -> Callable[[Any], Any] | None:
        """The call `model(x)` as a function of a NumPy `x`, if it has no other inputs and no side effects."""
        traced = self.traced
        if traced.requests or traced.changed or traced.reports or not graph.trusted or not xla.on_cpu():
            return None
        build = structure.builder(traced.result) if traced.result else None
        if build is None or len(self.used) <= len(graph.slots) or self._large:
            return None
        if not all(atom.aval.ndim and isinstance(atom.aval.dtype, np.dtype) for atom in self.jaxpr.outvars):
            return None
        return through_buffer(self.executable.function(), graph.holders, graph.keys, graph.dtype, build)

    def late_inputs(self, arguments: Arguments, traces: Sequence[SiteTrace]) -> list[Any]:
        """The floats, the constants of users' functions and fresh noise, for one run."""
        return [request.fetch(arguments, traces) for request in self.traced.requests]

    def run(self, arguments: Arguments, traces: Sequence[SiteTrace], *, numpy: bool = False) -> Any:
        """Makes the call: raises its error, or else changes the models and returns its result.

        With `numpy`, the arrays of the result are NumPy's, unless they belong to a model or the data was JAX's.
        """
        traced, inputs = self.traced, self._inputs(arguments, traces)
        outputs = self._recycler.run(self.executable, inputs, arguments) if self._recycler else self.executable(*inputs)
        if self._waits:
            status, *floats = np.asarray(outputs[-1]).tolist()
            if status:
                raise traced.error(status)
        if traced.changed:
            assign(self._changed(arguments.slots), outputs)
        if traced.result is None:
            return dict(zip(traced.names, floats, strict=False))
        if numpy and all(type(arguments.arrays[i]) is np.ndarray for i in self._data):
            for index in traced.loose_results:
                outputs[index] = to_numpy(outputs[index])
        return traced.builder(outputs, resolve(traced.result_opaque, arguments))

    def splice(self, arguments: Arguments, traces: Sequence[SiteTrace]) -> Any:
        """Adds the call to the enclosing trace."""
        inputs = self._inputs(arguments, traces)
        hand_out(*inputs)  # the trace keeps them as its constants
        outputs = _call_p.bind(*inputs, program=self)
        return self.traced.splice(arguments, outputs, resolve(self.traced.result_opaque, arguments))

    def _inputs(self, arguments: Arguments, traces: Sequence[SiteTrace]) -> Sequence[Any]:
        arrays = self._used(arguments.arrays)
        if copied := self._borrowed or self._large:
            arrays = list(arrays)
            for n in copied:
                if type(array := arrays[n]) is not np.ndarray:
                    continue
                if n in self._large and array.strides[-1] == array.itemsize:
                    arrays[n] = aligned_copy(array)
                elif self._borrowed:
                    arrays[n] = array.copy("K")  # JAX transposes far faster than NumPy
        return (*self.late_inputs(arguments, traces), *arrays) if self.traced.requests else arrays


def _is_owned(slot: Any) -> bool:
    """Whether a slot can hold nothing but a JAX array."""
    return slot is not None and slot.recyclable


class Uncompiled(NamedTuple):
    """What stands for a program under `jax.disable_jit`: the function itself, on arrays with values."""

    function: Callable[..., Any]

    def run(self, arguments: Arguments, traces: Sequence[SiteTrace], *, numpy: bool = False) -> Any:
        """As `Program.run`."""
        copies = structure.build(arguments.node, map(jnp.array, arguments.arrays), arguments.opaque, arguments.numbers)
        value, _, changed = effects.carried_out(
            self.function, copies, scope.Scope(None, noise.source()), arguments.opaque
        )
        hand_out(*changed.values())
        assign([arguments.slots[index] for index in changed], changed.values())
        if type(value) is Floats:
            return {name: float(number) for name, number in value.items()}
        result = Arguments([value])
        if not numpy or any(type(arguments.arrays[i]) is not np.ndarray for i in arguments.data()):
            return value
        arrays = (array if slot else to_numpy(array) for array, slot in zip(result.arrays, result.slots, strict=True))
        return structure.build(result.node, arrays, result.opaque, result.numbers)[0]


def build_program(
    function: Callable[..., Any], arguments: Arguments, traces: list[SiteTrace], dtype: np.dtype, *, fixed_numbers: bool
) -> tuple[Program, list[CallSite]]:
    """Traces a call, and appends to `traces` those of users' functions that it had to make.

    Args:
        function: What to call.
        arguments: Its positional arguments followed by the dict of its keywords.
        traces: The traces made so far.
        dtype: The type in which floats are traced.
        fixed_numbers: Whether floats are compiled in instead.
    """
    recorder = Recorder(arguments, traces)

    def rebuild(arrays: Sequence[Any], late_input: Callable[[Any], Any]) -> Any:
        recorder.late_input, recorder.arrays = late_input, arrays
        if arguments.numbers and not fixed_numbers:
            vector = number_vector(arguments.numbers)
            recorder.numbers = list(late_input(Numbers(vector.shape, vector.dtype)).astype(dtype))
        proxies = (Proxy(recorder, index) for index in range(len(arguments.opaque)))
        rebuilt = structure.build(arguments.node, arrays, proxies, recorder.numbers or arguments.numbers)
        recorder.models = Arguments(rebuilt).models
        return rebuilt

    sites = recorder.sites
    traced = trace(function, arguments.avals(), rebuild, recorder=recorder)
    return Program(traced, arguments, function.__name__), sites
