"""Users' plain code inside compiled programs, behaving as if it ran on every call.

While a program is traced, a `Proxy` stands for each of a user's functions and objects, and a subclass for each of
their module classes. Calling either records a `CallSite`: which function, with what shapes. Every later call
traces just that function again, passes the trace's values to the program as inputs, and compiles anew only if
the computation itself has changed.
"""

import dataclasses
import functools
import itertools
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .. import internals, noise, scope
from ..compilation.arguments import Arguments
from ..compilation.tracing import Request, Traced, trace
from ..inputs import checks
from ..inputs.arrays import is_traced
from ..mutation import structure
from ..mutation.structure import Node
from . import fingerprint
from .trust import Pure, untrusted_members

_EQUINOX: Any = type(eqx.Module)
_TRACED_NOTE = (
    "{} runs inside a compiled step and receives traced arrays: use jax.numpy in place of numpy, "
    "and jnp.where in place of an `if` on their values."
)


class SiteTrace(NamedTuple):
    """One trace of a call site. Its constants end with its packed values, of which there are `n_values`."""

    traced: Traced
    key: tuple[Any, ...]
    constants: list[Any]
    n_values: int


class Constant(NamedTuple):
    """A request for one of the constants of a site's trace."""

    site: int
    position: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def fetch(self, arguments: Arguments, traces: Sequence[SiteTrace]) -> Any:
        return traces[self.site].constants[self.position]


@dataclasses.dataclass(frozen=True)
class CallSite:
    """One call of a user's function inside a program.

    Attributes:
        function: Its index among the program's opaque values, or what calls a method of its first argument.
        node: The structure of its arguments.
        opaque: The functions and objects among its arguments: such indices, or our own closures.
        passed_on: Which of its arrays are values that the user passed, by their index in the program's numbers
            followed by its arrays. The function gets those values themselves, so that it can branch on them.
    """

    function: Any
    node: Node
    avals: list[jax.core.ShapedArray]
    opaque: list[Any]
    numbers: list[float]
    passed_on: dict[int, int]
    training: bool
    tracking: bool

    def trace(self, outer: Arguments) -> SiteTrace:
        """Traces the function as it is now."""
        function, *opaque = map(_concrete, resolve([self.function, *self.opaque], outer))

        def rebuild(arrays: Sequence[Any], _: Any) -> Any:
            given = {i: _concrete([*outer.numbers, *outer.arrays][index]) for i, index in self.passed_on.items()}
            values = (given.get(i, array) for i, array in enumerate(arrays))
            return structure.build(self.node, values, opaque, self.numbers)

        try:
            with scope.training(self.training), scope.tracking(self.tracking):
                traced = trace(function, self.avals, rebuild, originals=opaque)
        except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
            error.add_note(_TRACED_NOTE.format(checks.describe(function)))
            raise
        # An exact flow differentiates a decoder twice.
        computation, values = fingerprint.fingerprint(traced.jaxpr, derivatives=2)
        constants = [c if isinstance(c, jax.Array) else np.array(c) for c in traced.constants]
        key = computation, traced.requests, traced.changed, traced.result, traced.errors, traced.names
        return SiteTrace(traced, key, constants + fingerprint.packed(values), len(values))


class Proxy:
    """Stands for a user's function or object while a program is traced."""

    def __init__(self, recorder: "Recorder", index: int) -> None:
        self.recorder, self.index = recorder, index
        self.__name__ = checks.describe(recorder.arguments.opaque[index])
        self.is_function = callable(recorder.arguments.opaque[index])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function = self.recorder.arguments.opaque[self.index]
        checks.function(function, "what is called here")
        return function(*args, **kwargs) if type(function) is Pure else self.recorder.call(self.index, args, kwargs)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(self._refusal(repr(name)))

    def __bool__(self) -> bool:
        if not self.is_function:
            raise TypeError(self._refusal("the truth value"))
        return True

    def _refusal(self, what: str) -> str:
        return (
            f"a compiled or pure function cannot read {what} of {self.__name__}, as a change to it would go "
            "unseen: pass numbers, arrays, dicts, namedtuples or modules"
        )


class _Member:
    """Stands for a method or property of a user's module while a program is traced."""

    def __init__(self, name: str, *, is_method: bool) -> None:
        self.__name__, self.is_method = name, is_method

    def __get__(self, module: Any, owner: type) -> Any:
        if module is None:
            return self
        return types.MethodType(self, module) if self.is_method else self(module)

    def __call__(self, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if hasattr(type(module), "stands_for"):
            return scope.recorder().call(self, (module, *args), kwargs)
        member = object.__getattribute__(module, self.__name__)
        return member(*args, **kwargs) if self.is_method else member


class _Unannounced:
    """Keeps a class's `__init_subclass__` from hearing of its stand-in."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        pass


class Recorder:
    """Records the call sites of a program while it is traced.

    Args:
        arguments: Those of the call that is being compiled.
        traces: The traces that this call has made already, so that no function runs twice.

    Attributes:
        numbers: The traced counterparts of the floats of `arguments`. So are `arrays` and `models` of theirs.
    """

    def __init__(self, arguments: Arguments, traces: list[SiteTrace]) -> None:
        self.arguments, self.traces = arguments, traces
        self.sites: list[CallSite] = []
        self.numbers: list[Any] = []
        self.arrays: Sequence[Any] = ()
        self.models: Sequence[Any] = ()
        self.late_input: Callable[[Request], Any]

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: Any) -> None:
        """JAX's caches may keep a proxy, which must keep neither tracers nor the caller's models."""
        vars(self).clear()

    @staticmethod
    @functools.cache
    def stand_in(original: type, names: tuple[str, ...]) -> type:
        """The subclass of a user's module class in which the members `names` are call sites."""
        members = untrusted_members(original)
        namespace: dict[str, Any] = {"stands_for": original, "__qualname__": original.__qualname__}
        for name in names:
            is_method = callable(members[name]) or isinstance(members[name], classmethod | functools.partialmethod)
            namespace[name] = _Member(name, is_method=is_method)
        # Only Equinox's part of the metaclass runs. The rest may forbid subclasses, as distreqx's does.
        return _EQUINOX.__new__(type(original), original.__name__, (_Unannounced, original), namespace)

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Splices a call of a user's function into the current trace."""
        inner, position = Arguments((*args, kwargs)), len(self.sites)
        passed_on = self._passed_on(inner.arrays, len(inner.arrays) - structure.count_arrays(inner.node[2][-1]))
        mode = scope.training.value, scope.tracking.value
        site = CallSite(function, inner.node, inner.avals(), refer(inner.opaque), inner.numbers, passed_on, *mode)
        self.sites.append(site)
        if position == len(self.traces):
            self.traces.append(site.trace(self.arguments))
        traced, _, constants, n_values = self.traces[position]

        jaxpr = fingerprint.as_inputs(traced.jaxpr, itertools.repeat(True))
        late = [self.late_input(Constant(position, i, c.shape, c.dtype)) for i, c in enumerate(constants)]
        values = fingerprint.unpacked(late[len(traced.constants) :], jaxpr.invars[len(jaxpr.invars) - n_values :])
        drawn = [noise.draw(request) for request in traced.requests]
        outputs = internals.evaluate(jaxpr, *late[: len(traced.constants)], *drawn, *inner.arrays, *values)
        return traced.splice(inner, outputs, self._returned(traced.result_opaque, function))

    def _returned(self, values: list[Any], function: Any) -> list[Proxy]:
        """What a function returns beside arrays and constants, which can only be something that it was given."""
        indices = {id(value): index for index, value in enumerate(self.arguments.opaque)}
        if fresh := [value for value in values if id(value) not in indices]:
            name = checks.describe(resolve([function], self.arguments)[0])
            raise TypeError(
                f"{name} must return arrays, numbers or containers of them, got {checks.describe(fresh[0])}"
            )
        return [Proxy(self, indices[id(value)]) for value in values]

    def _passed_on(self, arrays: list[Any], n_positional: int) -> dict[int, int]:
        """Every float stays a float. An array stays concrete only as a keyword: positional ones are data."""
        numbers = {id(number): index for index, number in enumerate(self.numbers)}
        loose = enumerate(zip(self.arrays, self.arguments.slots, strict=True), len(self.arguments.numbers))
        either = numbers | {id(array): index for index, (array, slot) in loose if slot is None}
        found = {i: (numbers if i < n_positional else either).get(id(array)) for i, array in enumerate(arrays)}
        return {i: index for i, index in found.items() if index is not None}


def _concrete(value: Any) -> Any:
    """Inside a trace even a comparison of a JAX array is traced, so a JAX scalar becomes a Python one."""
    is_scalar = isinstance(value, jax.Array) and not is_traced(value) and not value.ndim
    return value.item() if is_scalar and jnp.issubdtype(value.dtype, jnp.number) else value


def refer(opaque: Sequence[Any]) -> list[Any]:
    """Replaces each `Proxy` by its index, which a cache can keep without keeping the function alive."""
    return [value.index if type(value) is Proxy else value for value in opaque]


def resolve(references: Sequence[Any], arguments: Arguments) -> list[Any]:
    """The inverse of `refer`, with the opaque values of the current call."""
    return [arguments.opaque[value] if type(value) is int else value for value in references]
