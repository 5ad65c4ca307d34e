"""Tells whether two traces are the same computation, apart from their constants."""

import hashlib
import os
import weakref
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from .structure import Structure
from .tracing import rewritten

_RULES = frozenset({"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"})
_LIBRARIES = (os.path.dirname(jax.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)
_nested: "weakref.WeakKeyDictionary[Any, tuple[Structure, bool]]" = weakref.WeakKeyDictionary()


def fingerprint(jaxpr: core.Jaxpr) -> tuple[Hashable, list[Any]]:
    """A key for the computation, and the scalars that it leaves out, in the order of `with_scalars`."""
    scalars: list[Any] = []
    key, custom = _describe(jaxpr, scalars)
    if custom:
        # A user's own derivative rule is Python that the forward trace never ran.
        key = key, _parameter(_derivative(jaxpr))[0]
    return key, scalars


def with_scalars(jaxpr: core.Jaxpr) -> tuple[core.Jaxpr, list[np.dtype]]:
    """The jaxpr with its scalar literals appended to its inputs, and the dtype of each."""
    hoisted: list[core.Var] = []

    def hoist(atom: Any) -> Any:
        if not _is_scalar(atom):
            return atom
        hoisted.append(core.Var(atom.aval))
        return hoisted[-1]

    equations = [eqn.replace(invars=[hoist(atom) for atom in eqn.invars]) for eqn in jaxpr.eqns]
    outputs = [hoist(atom) for atom in jaxpr.outvars]
    jaxpr = rewritten(jaxpr, [*jaxpr.invars, *hoisted], outputs, equations)
    return jaxpr, [var.aval.dtype for var in hoisted]  # type: ignore[attr-defined]


def _is_scalar(atom: Any) -> bool:
    """Whether an atom is a literal that can travel in a vector of floats."""
    if type(atom) is not core.Literal or atom.aval.shape:  # type: ignore[attr-defined]
        return False
    kind = atom.aval.dtype.kind  # type: ignore[attr-defined]
    return kind == "f" or (kind == "i" and abs(int(atom.val)) <= 2**24)


def _describe(jaxpr: core.Jaxpr, scalars: list[Any] | None) -> tuple[Hashable, bool]:
    """The key of a jaxpr, and whether it has a user's derivative rule."""
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    numbering = {var: index for index, var in enumerate(inputs)}

    def atom_key(atom: Any) -> Hashable:
        if type(atom) is not core.Literal:
            return numbering[atom]
        if scalars is not None and _is_scalar(atom):
            scalars.append(atom.val)
            return atom.aval
        return atom.aval, _digest(atom.val)

    key: list[Hashable] = [tuple([var.aval for var in inputs])]
    custom = False
    for eqn in jaxpr.eqns:
        key += eqn.primitive, tuple([atom_key(atom) for atom in eqn.invars])
        for name, value in eqn.params.items():
            described, has_rule = (None, _is_users(eqn)) if name in _RULES else _parameter(value)
            key.append(described)
            custom |= has_rule
        for var in eqn.outvars:
            numbering[var] = len(numbering)
    return (*key, tuple([atom_key(atom) for atom in jaxpr.outvars])), custom


def _parameter(value: Any) -> tuple[Hashable, bool]:
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        if (known := _nested.get(value)) is None:
            key, custom = _describe(value.jaxpr if isinstance(value, core.ClosedJaxpr) else value, None)
            constants = tuple(map(_digest, getattr(value, "consts", ())))
            known = _nested[value] = Structure.of((key, constants)), custom
        return known
    if isinstance(value, tuple) and value and isinstance(value[0], core.Jaxpr | core.ClosedJaxpr):
        keys, customs = zip(*map(_parameter, value), strict=True)
        return keys, any(customs)
    return value, False


def _digest(array: Any) -> bytes:
    if jnp.issubdtype(jnp.result_type(array), jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return hashlib.blake2b(np.asarray(array).tobytes()).digest()


def _is_users(eqn: core.JaxprEqn) -> bool:
    return not (eqn.params["call_jaxpr"].jaxpr.debug_info.func_filename or "").startswith(_LIBRARIES)


def _derivative(jaxpr: core.Jaxpr) -> core.ClosedJaxpr:
    def total(inputs: list[Any]) -> Any:
        outputs = jax.core.eval_jaxpr(jaxpr, (), *inputs)
        return sum((jnp.sum(y) for y in outputs if jnp.issubdtype(jnp.result_type(y), jnp.floating)), 0.0)

    return jax.make_jaxpr(jax.grad(total, allow_int=True))([var.aval for var in jaxpr.invars])
