"""Tells whether two traces are the same computation but for their values, and turns those values into inputs.

The values of a jaxpr are its scalar literals, those inside its control flow, and its callbacks.
"""

import hashlib
import itertools
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import internals
from ..internals import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var
from ..mutation.structure import Structure

_RULES = frozenset({"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"})
_CALLBACKS = frozenset({"debug_callback", "pure_callback", "io_callback"})
_CALLBACKS_KEPT = 1024  # far more than can wait in calls that have not finished
_callbacks: dict[int, Callable[..., Any]] = {}
_tickets = itertools.count()
_nested: "weakref.WeakKeyDictionary[Any, dict[int, Structure]]" = weakref.WeakKeyDictionary()


def fingerprint(jaxpr: Jaxpr, *, derivatives: int) -> tuple[Hashable, list[Any]]:
    """A key for the computation, and the values that it leaves out.

    A custom derivative rule is Python that the trace never ran. The key covers so many orders of `derivatives`.
    """
    values: list[Any] = []
    return _describe(jaxpr, values, derivatives), values


def as_inputs(jaxpr: Jaxpr, chosen: Iterable[bool]) -> Jaxpr:
    """The jaxpr with the chosen ones of its values appended to its inputs."""
    inputs, outputs, equations = _extract(jaxpr, iter(chosen))
    return internals.rewritten(jaxpr, [*jaxpr.invars, *inputs], outputs, equations)


def packed(values: Iterable[Any]) -> list[np.ndarray]:
    """Values as one vector for each dtype, which costs a dispatch far less than an argument each."""
    groups: dict[np.dtype, list[Any]] = {}
    for value in values:
        number, dtype = (value.val, value.aval.dtype) if type(value) is Literal else (_ticket(value), _TICKET.dtype)
        groups.setdefault(dtype, []).append(number)
    return [np.array(numbers, dtype) for dtype, numbers in groups.items()]


def unpacked(vectors: Sequence[jax.Array], inputs: Sequence[Var]) -> list[jax.Array]:
    """The inverse of `packed`, for the inputs that `as_inputs` added."""
    streams = {vector.dtype: iter(jnp.unstack(vector)) for vector in vectors}
    return [next(streams[var.aval.dtype]) for var in inputs]


def is_same(value: Any, other: Any) -> bool:
    """Whether two values, or two constant arrays, are the same."""
    if type(value) is Literal:
        value, other = value.val, other.val
    return value is other or (value == other if callable(value) else _digest(value) == _digest(other))


def _is_scalar(atom: Any) -> bool:
    return type(atom) is Literal and not atom.aval.shape and getattr(atom.aval.dtype, "kind", "") in ("f", "i", "u")


def _describe(jaxpr: Jaxpr, values: list[Any] | None, derivatives: int) -> Hashable:
    """The key of a jaxpr. Without a list for its values, they are part of the key."""
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    numbering = {var: index for index, var in enumerate(inputs)}

    def atom_key(atom: Any) -> Hashable:
        if type(atom) is not Literal:
            return numbering[atom]
        if values is not None and _is_scalar(atom):
            values.append(atom)
            return atom.aval
        return atom.aval, _digest(atom.val)

    key: list[Hashable] = [tuple([var.aval for var in inputs])]
    for eqn in jaxpr.eqns:
        key += eqn.primitive, tuple([atom_key(atom) for atom in eqn.invars])
        params = dict(eqn.params)
        if values is not None and (bodies := internals.bodies(eqn)):
            del params[internals.BODIES[eqn.primitive.name]]
            key += [_describe(body, values, derivatives) for body in bodies]
        elif values is not None and _has_callback(eqn):
            values.append(params.pop("callback"))
        key += [_parameter(value, derivatives) for name, value in params.items() if name not in _RULES]
        if derivatives and not _RULES.isdisjoint(params):
            key.append(_rule(eqn, derivatives))
        for var in eqn.outvars:
            numbering[var] = len(numbering)
    return *key, tuple([atom_key(atom) for atom in jaxpr.outvars])


def _parameter(value: Any, derivatives: int) -> Hashable:
    if isinstance(value, Jaxpr | ClosedJaxpr):
        # JAX keeps the trace of a `jit` and of its rules, so one look at it is enough.
        if derivatives not in (known := _nested.setdefault(value, {})):
            key = _describe(getattr(value, "jaxpr", value), None, derivatives)
            known[derivatives] = Structure.of((key, tuple(map(_digest, getattr(value, "consts", ())))))
        return known[derivatives]
    if isinstance(value, tuple) and value and isinstance(value[0], Jaxpr | ClosedJaxpr):
        return tuple(_parameter(jaxpr, derivatives) for jaxpr in value)
    return value


def _rule(eqn: JaxprEqn, derivatives: int) -> Hashable:
    """The key of what an equation's custom rule computes now."""
    if internals.has_library_rule(eqn):
        return None
    inputs = [Var(atom.aval) for atom in eqn.invars]
    outputs = [Var(var.aval) for var in eqn.outvars]
    alone = internals.rewritten(eqn.params["call_jaxpr"].jaxpr, inputs, outputs, [eqn.replace(inputs, outputs)])

    def derivative(constants: list[Any], arguments: list[Any]) -> Any:
        results, pullback = jax.vjp(lambda *args: internals.evaluate(alone, *constants, *args), *arguments)
        return results, pullback(results)

    avals, n = [var.aval for var in inputs], eqn.params["num_consts"]
    try:
        return _parameter(jax.make_jaxpr(derivative)(avals[:n], avals[n:]), derivatives - 1)
    except Exception:  # It may not be needed. Nothing is known of it, so it equals no other.
        return object()


def _digest(array: Any) -> Hashable:
    if jnp.issubdtype(jnp.result_type(array), jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return hashlib.blake2b(np.asarray(array).tobytes()).digest()


def _extract(jaxpr: Jaxpr, chosen: Iterator[bool]) -> tuple[list[Var], list[Any], list[JaxprEqn]]:
    """The new inputs, the outputs and the equations. The values come in the order of `_describe`."""
    inputs: list[Var] = []

    def added(aval: Any) -> Var:
        inputs.append(Var(aval))
        return inputs[-1]

    def lifted(atoms: Sequence[Any]) -> list[Any]:
        return [added(atom.aval) if _is_scalar(atom) and next(chosen) else atom for atom in atoms]

    equations = []
    for eqn in jaxpr.eqns:
        eqn = eqn.replace(lifted(eqn.invars))
        if bodies := internals.bodies(eqn):
            parts = [_extract(body, chosen) for body in bodies]
            if extra := [var for part in parts for var in part[0]]:
                eqn = internals.with_operands(eqn, [added(var.aval) for var in extra], extra, parts)
        elif _has_callback(eqn) and next(chosen):
            eqn = eqn.replace([added(_TICKET), *eqn.invars], params=eqn.params | {"callback": _call_back})
        equations.append(eqn)
    return inputs, lifted(jaxpr.outvars), equations


_TICKET = jax.core.ShapedArray((), np.dtype(np.int32))


def _has_callback(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in _CALLBACKS and eqn.params["callback"] is not _call_back


def _ticket(callback: Callable[..., Any]) -> int:
    """A number that stands for a callback in one run of a program."""
    ticket = next(_tickets) % _CALLBACKS_KEPT
    _callbacks[ticket] = callback
    return ticket


def _call_back(ticket: Any, *args: Any) -> Any:
    return _callbacks[np.ravel(ticket)[0].item()](*args)
