"""Machine code for jaxprs, in bounded memory, and shared between those that differ only in their values."""

import collections
import dataclasses
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax

from ..._cpu import xla
from .. import internals
from ..internals import Jaxpr
from ..mutation.structure import Structure
from ..user_code import fingerprint

BUDGET = 30_000
"""The equations of all the compiled code that is kept. Each takes about half a memory map, and Linux allows 65,530."""

_lock = threading.Lock()
_compiled: collections.deque[tuple["weakref.ref[Any]", int]] = collections.deque()
_latest: "weakref.WeakValueDictionary[Hashable, Executable]" = weakref.WeakValueDictionary()


def size_of(jaxpr: Jaxpr) -> int:
    """The number of equations in a jaxpr and in those inside it."""
    return sum(1 + sum(map(size_of, internals.subjaxprs(eqn.params))) for eqn in jaxpr.eqns)


def bounded_jit(function: Callable[..., Any], jaxpr: Jaxpr, **options: Any) -> Callable[..., Any]:
    """`jax.jit` of a function that runs `jaxpr`. Beyond the `BUDGET` the oldest code is freed until its next use."""

    def counted(*args: Any) -> Any:
        with _lock:
            _compiled.append((reference, size + 10))
            while len(_compiled) > 1 and sum(cost for _, cost in _compiled) > BUDGET:
                if (oldest := _compiled.popleft()[0]()) is not None:
                    oldest.clear_cache()
        return function(*args)

    counted.__name__ = getattr(function, "__name__", "program")
    jitted = jax.jit(counted, compiler_options=xla.options(jaxpr), **options)
    reference, size = weakref.ref(jitted), size_of(jaxpr)
    return jitted


class Executable:
    """The code for one computation. Values and constants are compiled in until they have been seen to change.

    Args:
        jaxpr: The computation, whose first inputs are the `constants`.
        values: Those of its fingerprint.
        constants: Arrays.
        variable: For each value and then each constant, whether it is an input of the code.
        donated: How many arrays, whose memory the results may take, come before all other inputs.
        name: What a profile calls it.
    """

    def __init__(
        self, jaxpr: Jaxpr, values: list[Any], constants: list[Any], variable: list[bool], donated: int, name: str
    ) -> None:
        self.values, self.variable = [*values, *constants], variable
        n_inputs, passed = len(jaxpr.invars), variable[len(values) :]
        lifted = fingerprint.as_inputs(jaxpr, variable) if any(variable) else jaxpr

        def evaluate(*args: Any) -> list[Any]:
            given = iter(args[n_inputs - len(constants) :])
            arrays = [next(given) if is_input else array for array, is_input in zip(constants, passed, strict=True)]
            scalars = fingerprint.unpacked(list(given), lifted.invars[n_inputs:])
            return internals.evaluate(lifted, *arrays, *args[: n_inputs - len(constants)], *scalars)

        def run(*args: Any) -> list[Any]:
            return xla.fused_if_tiny(evaluate, lifted)(*args[donated:])

        run.__name__ = name
        self.evaluate, self.jaxpr = evaluate, lifted
        self.run = bounded_jit(run, lifted, donate_argnums=range(donated), keep_unused=True)


def executable(jaxpr: Jaxpr, constants: list[Any], donated: int, name: str) -> "Bound":
    """Runs `jaxpr` on `constants` and its arguments, which follow so many `donated` ones."""
    computation, values = fingerprint.fingerprint(jaxpr, derivatives=0)
    key, everything = Structure.of((computation, len(constants), donated)), [*values, *constants]
    if (code := _latest.get(key)) is None:
        variable = [False] * len(everything)
    else:
        triples = zip(code.variable, code.values, everything, strict=True)
        variable = [known or not fingerprint.is_same(old, new) for known, old, new in triples]
    if code is None or code.variable != variable:
        code = _latest[key] = Executable(jaxpr, values, constants, variable, donated, name)
    return Bound(code, _chosen(values, variable), _chosen(constants, variable[len(values) :]))


@dataclasses.dataclass(frozen=True)
class Bound:
    """An executable with those values and constants of one jaxpr that are its inputs."""

    code: Executable
    values: list[Any]
    constants: list[Any]

    def extra_inputs(self) -> list[Any]:
        """What the code takes after the jaxpr's own inputs."""
        return [*self.constants, *fingerprint.packed(self.values)]

    def function(self) -> Callable[..., list[Any]]:
        """The quickest way to call this."""
        return self if self.values or self.constants else self.code.run

    def __call__(self, *inputs: Any) -> list[Any]:
        return self.code.run(*inputs, *self.extra_inputs()) if self.values or self.constants else self.code.run(*inputs)


def _chosen(items: Sequence[Any], flags: Sequence[bool]) -> list[Any]:
    return [item for item, flag in zip(items, flags, strict=False) if flag]
