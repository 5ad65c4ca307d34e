"""`compiled`: makes a function on models and arrays run as one cached program."""

import dataclasses
import functools
import inspect
import itertools
import threading
from collections.abc import Callable, Hashable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from ..._cpu import xla
from .. import internals, noise, scope
from ..inputs.arrays import as_condition, as_float, float_type
from ..inputs.names import respelt
from ..internals import is_eager
from ..mutation.graph import Graph
from ..mutation.structure import ARRAY, MODULE, keywords_for, tag_of
from ..user_code.call_sites import CallSite, SiteTrace
from . import executables, padding
from .arguments import Arguments
from .program import Program, Uncompiled, build_program

BUDGET = 100_000
"""The equations of all the traces that are kept. One takes about as much memory as 2 kB of constants."""
_FLOAT32 = np.dtype(np.float32)
_FIXED_NUMBERS = object()
_lock = threading.Lock()
_clock = itertools.count()
_cache: dict[Hashable, "_Entry"] = {}
"""Leads from a call's structure to its `Program`, through one `CallSite` for each user's function to trace."""


@dataclasses.dataclass(slots=True)
class _Entry:
    value: Any
    cost: int
    last_use: int


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Runs `function` as one program, compiled once for each structure of its arguments. It counts as `pure`.

    Inside, arrays and floats are traced, models may be assigned to, and noise may be drawn: from the keyword `key`,
    if the function has one and it is given. Positional arrays and lists are data: they arrive in the dtype of the
    first model. The keyword `condition` arrives as an array of its own kind. Unless some data is JAX's, the
    results are NumPy's. Keywords may be spelt as in Julia.
    """
    is_forward, body = function.__name__ == "__call__", _keyed(function)

    @functools.wraps(body)
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            kwargs = respelt(body, kwargs)
        elif is_forward and len(args) == 2 and type(args[1]) is np.ndarray and is_eager():
            return _forward(body, args[0], args[1])
        return _call(body, args, kwargs, numpy=True)

    return cast(F, call)


def _keyed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Draws all of a function's noise from its `key`, which its body then sees as None."""
    if "key" not in inspect.signature(function).parameters:
        return function

    @functools.wraps(function)
    def keyed(*args: Any, key: Any = None, **kwargs: Any) -> Any:
        with noise.using(key):
            return function(*args, **kwargs)

    return keyed


def call_for_jax(function: Any, *args: Any) -> Any:
    """The result of a `compiled` function as JAX arrays."""
    return _call(function.__wrapped__, args, {}, numpy=False)


def prepare(function: Any, *args: Any, **kwargs: Any) -> tuple[Any, Arguments, list[SiteTrace]]:
    """Everything that a call of a `compiled` function needs, without making the call."""
    return _prepare(function.__wrapped__, args, kwargs)


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], *, numpy: bool) -> Any:
    if is_eager():
        program, arguments, traces = _prepare(function, args, kwargs, may_pad=True)
        return program.run(arguments, traces, numpy=numpy)
    if scope.here().retraced:
        program, arguments, traces = _prepare(function, args, kwargs)
        return program.splice(arguments, traces)
    data, kwargs, _ = _with_data(function, args, kwargs)
    with xla.full_precision():
        return function(*(jnp.array(x) if type(x) is np.ndarray else x for x in data), **kwargs)


def _forward(function: Callable[..., Any], model: Any, x: np.ndarray) -> Any:
    """`model(x)`. Encoding one sample takes microseconds, so a repeat of the model's last call skips the cache."""
    graph, signature = Graph.of(model), (function, x.shape, x.dtype)
    known, shortcut = graph.memo.get(_forward, (None, None))
    if shortcut and known == signature:
        return shortcut(x)
    program, arguments, traces = _prepare(function, (model, x), {}, may_pad=True)
    if graph.dtype is not None and known != signature and type(program) is Program and scope.tracking.value:
        graph.memo[_forward] = signature, (shortcut := program.shortcut(graph))
        if shortcut:
            return shortcut(x)
    return program.run(arguments, traces, numpy=True)


def _prepare(
    function: Callable[..., Any], args: Any, kwargs: dict[str, Any], *, may_pad: bool = False
) -> tuple[Any, Arguments, list[SiteTrace]]:
    data, kwargs, dtype = _with_data(function, args, kwargs)
    data.append(kwargs and keywords_for(None, kwargs))
    arguments = Arguments(data)
    traces: list[SiteTrace] = []
    if internals.is_jit_disabled():
        return Uncompiled(function), arguments, traces
    mode = scope.training.value, scope.tracking.value, jax.enable_x64.value, jax.default_matmul_precision.value
    key: Hashable
    key = root = function, arguments.node, mode
    entry = _lookup(key)
    if fixed := entry is _FIXED_NUMBERS:
        entry = _lookup(key := (root, *arguments.numbers))
    while type(entry) is CallSite:
        traces.append(entry.trace(arguments))
        entry = _lookup(key := (key, traces[-1].key))
    if entry is not None:
        return entry, arguments, traces
    if may_pad and (padded := padding.plan(function, data[:-1], kwargs, _prepare)):
        return padded, arguments, traces

    try:
        program, sites = build_program(function, arguments, traces, dtype, fixed_numbers=fixed)
    except jax.errors.ConcretizationTypeError:
        if fixed or not arguments.numbers:
            raise
        # A pure function may branch on a float that it was passed, at the price of a trace for each value.
        fixed, traces = True, []
        program, sites = build_program(function, arguments, traces, dtype, fixed_numbers=True)
        _store(root, _FIXED_NUMBERS)
    key = (root, *arguments.numbers) if fixed else root
    for site, site_trace in zip(sites, traces, strict=True):
        _store(key, site)
        key = key, site_trace.key
    size = executables.size_of(program.jaxpr) + sum(array.nbytes for array in program.traced.constants) // 2048
    _store(key, program, size)
    return program, arguments, traces


def _with_data(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any], np.dtype]:
    """The arguments with their data in the working dtype, and that dtype."""
    models, data = _roles(*map(type, args))
    for position in models:
        if (dtype := Graph.of(args[position]).dtype) is not None:
            break
    else:
        dtype = max((float_type(args[position]) for position in data), default=_FLOAT32)
    converted = list(args)
    for position in data:
        if type(value := args[position]) is not np.ndarray or value.dtype is not dtype:
            names = _positional_names(function)
            converted[position] = as_float(value, dtype, names[min(position, len(names) - 1)], copy=False)
    if kwargs and (condition := kwargs.get("condition")) is not None:
        kwargs = kwargs | {"condition": as_condition(condition, dtype)}
    return converted, kwargs, dtype


@functools.lru_cache(maxsize=1024)
def _roles(*kinds: type) -> tuple[list[int], list[int]]:
    """The positions of the models among arguments of these types, and those of the data."""
    models = [position for position, kind in enumerate(kinds) if tag_of(kind) == MODULE]
    return models, [position for position, kind in enumerate(kinds) if _is_data(kind)]


def _is_data(kind: type) -> bool:
    return tag_of(kind) == ARRAY or kind is list or hasattr(kind, "toarray")


@functools.cache
def _positional_names(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind <= inspect.Parameter.VAR_POSITIONAL]


def _lookup(key: Hashable) -> Any:
    entry = _cache.get(key)
    if entry is not None:
        entry.last_use = next(_clock)
        return entry.value
    return None


def _store(key: Hashable, value: Any, size: int = 0) -> None:
    with _lock:
        _cache[key] = _Entry(value, size + 50, next(_clock))
        excess = sum(entry.cost for entry in _cache.values()) - BUDGET
        if excess > 0:
            for old, entry in sorted(_cache.items(), key=lambda item: item[1].last_use)[:-1]:
                if excess > 0:
                    excess -= entry.cost
                    del _cache[old]
