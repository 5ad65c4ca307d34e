"""The settings of a run as named texts, to tell whether two runs, or two epochs, are doing the same thing."""

import argparse
import dis
import functools
import hashlib
import numbers
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .._core.mutation.graph import Graph, dotted
from .._core.mutation.module import entries, walk
from .._core.user_code import trust
from ..Flux.Optimisers.rules import AbstractRule
from ..Flux.Optimisers.state import OptimiserState
from ..Flux.Optimisers.store import Parameter
from ..Flux.outline import find

Settings = dict[str, str]

_NAMESPACES = types.SimpleNamespace, argparse.Namespace
_DEPTH, _ITEMS, _ELEMENTS = 8, 64, 4096
"""How much is looked at of what a user's function captures, which may be all of a script."""


def differences(old: Settings, new: Settings) -> dict[str, str]:
    """For each setting that both have and that differs, the difference in words."""
    return {name: f"{name} was {old[name]} and is {text}" for name, text in new.items() if old.get(name, text) != text}


def of_keywords(options: Mapping[str, Any]) -> Settings:
    """Those of a loss's keywords. A key or seed changes the noise, not the loss."""
    options = {key: value for key, value in options.items() if key not in ("key", "seed")}
    return {"the list of loss_kwargs": str(sorted(options))} | of_value(options, "loss_kwargs")


def of_value(value: Any, name: str) -> Settings:
    """Those of a function, with what it captures, or of anything else."""
    return dict(_describe(value, name, ()))


def of_model(model: Any) -> Settings:
    """All of a model but its arrays: its fields, and the methods that a user wrote."""
    graph = Graph.of(model)
    if not graph.trusted or of_model not in graph.memo:
        graph.memo[of_model] = dict(_fields(model))
    return graph.memo[of_model]


def of_optimiser(opt: OptimiserState) -> Settings:
    """The rule of each array, and whether it is frozen."""
    store, values, found = opt._store, opt._store.values().tolist(), {}
    paths = {marker: f"opt.{dotted(path)}" for path, marker in find(opt._mirror, Parameter)}
    for rule, parameters, _ in store.groups:
        if isinstance(rule, AbstractRule):
            found[paths[parameters]] = jax.tree.map(values.__getitem__, rule).summary()
        else:
            found |= of_value(rule.update, "opt")
    return found | {f"{path}.frozen": str(marker.index in store.frozen) for marker, path in paths.items()}


def digest(arrays: Iterable[Any]) -> str:
    """A short text that depends on every element."""
    hashed = hashlib.sha1(usedforsecurity=False)
    for array in arrays:
        hashed.update(np.ascontiguousarray(array).ravel().view(np.uint8).data)
    return hashed.hexdigest()[:12]


def _fields(model: Any) -> Iterator[tuple[str, str]]:
    for path, node in walk(model):
        name = f"model.{dotted(path)}" if path else "model"
        if isinstance(node, eqx.Module):
            yield name, type(node).__name__
            for member, code in trust.untrusted_members(type(node)).items():
                yield from _describe(code, f"{name}.{member}", ())
        elif entries(node) is None and not eqx.is_array(node):
            yield from _describe(node, name, ())


def _describe(value: Any, name: str, enclosing: tuple[int, ...]) -> Iterator[tuple[str, str]]:
    if len(enclosing) == _DEPTH or id(value) in enclosing or isinstance(value, types.ModuleType):
        return
    value = value.function if isinstance(value, trust.Pure) else value
    text, parts = _parts(value)
    if text is not None:
        yield name, text
    if isinstance(value, types.FunctionType) and _is_users(value):
        yield f"the code of {name} in Python {sys.version_info[0]}.{sys.version_info[1]}", _code_digest(value.__code__)
    for label, part in parts:
        yield from _describe(part, f"{name}{label}", (*enclosing, id(value)))


def _parts(value: Any) -> tuple[str | None, list[tuple[str, Any]]]:
    """What can be said of a value itself, and the values inside it."""
    if eqx.is_array(value) and isinstance(value.dtype, np.dtype) and value.dtype.kind in "biuf":
        if value.ndim:
            return f"an array {value.shape} {digest([np.asarray(value).flat[:: value.size // _ELEMENTS + 1]])}", []
        value = value.item()
    if value is None or isinstance(value, str | bool):
        return repr(value), []
    if isinstance(value, numbers.Real):
        return f"{float(value):.7g}", []
    if isinstance(value, tuple | list):
        return None, [(f"[{index}]", item) for index, item in enumerate(value[:_ITEMS])]
    if isinstance(value, Mapping):
        return None, [(f"[{key!r}]", item) for key, item in list(value.items())[:_ITEMS] if isinstance(key, str | int)]
    if isinstance(value, functools.partial):
        return None, [("", value.func), (".args", value.args), (".keywords", value.keywords)]
    if isinstance(value, types.MethodType):
        return None, [("", value.__func__), (".self", value.__self__)]
    if isinstance(value, types.FunctionType):
        read = [*trust.captured(value), *trust.globals_read(value)] if _is_users(value) else []
        if value.__globals__.get("__name__", "").startswith("optax."):
            return value.__qualname__, [(f"'s {label}", part) for label, part in trust.captured(value)]
        return value.__name__, [(f"'s {label}", part) for label, part in read]
    inside = not isinstance(value, eqx.Module) and _is_users(value if isinstance(value, type) else type(value))
    fields = getattr(value, "__dict__", {}) if inside or isinstance(value, _NAMESPACES) else {}
    text = getattr(value, "__name__", None) if callable(value) else None
    parts = [(f".{label}", part) for label, part in fields.items() if not label.startswith("_")]
    return text or type(value).__name__, parts[:_ITEMS]


def _is_users(code: Any) -> bool:
    """Whether to look inside: the state of an installed library, such as a logger's, is no setting."""
    file = getattr(sys.modules.get(code.__module__), "__file__", None) or ""
    standard = str(code.__module__).partition(".")[0] in sys.stdlib_module_names
    return code.__module__ == "__main__" or not (standard or "-packages" in file or trust.is_trusted(code))


def _code_digest(code: types.CodeType) -> str:
    """What the code does, wherever it stands in its file."""
    words = [
        (op.opname, _code_digest(op.argval) if isinstance(op.argval, types.CodeType) else _sorted(op.argval))
        for op in dis.get_instructions(code)
    ]
    return digest([np.frombuffer(repr(words).encode(), np.uint8)])


def _sorted(constant: Any) -> Any:
    """The order of a set differs between processes."""
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
