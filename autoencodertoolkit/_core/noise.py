"""The random stream.

Noise is drawn on the host and enters a compiled program as an argument. So one program serves the stream
and `Random.replay`, and a run is the same on any number of devices.
"""

import contextlib
import contextvars
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Int, PRNGKeyArray

from .._cpu import lanes, xla
from ..typing import Data, Key
from . import scope
from .inputs import checks
from .inputs.arrays import numbers
from .stream.generator import Stream

_global = Stream(None)
_current = contextvars.ContextVar("stream", default=_global)
_forks = [0]
_replayed: contextvars.ContextVar[Iterator[np.ndarray] | None] = contextvars.ContextVar("replayed", default=None)
_REPLAYED = {"normal": "normal", "permutation": "permutation", "shuffle": "permutation"}
_REPEATS = (
    "cannot draw from the global random stream under your own jit, vmap, scan or grad, "
    "where every run would repeat the same noise: pass key=jax.random.key(...)"
)


class Draw(NamedTuple):
    """A request for noise: `getattr(stream, kind)(shape, *arguments)`, which arrives in `dtype`."""

    kind: Literal["normal", "uniform", "integers", "subset", "permutation", "shuffle", "words", "restart"]
    shape: tuple[int, ...]
    dtype: np.dtype
    arguments: tuple[Any, ...] = ()

    def fetch(self, *_: Any) -> Any:
        return draw(self)


def seed(value: int | None, julia: str) -> None:
    """Restarts the current stream. Inside a trace that happens on each run, in its turn among the draws."""
    if not scope.is_eager():
        draw(Draw("restart", (0,), np.dtype(np.uint32), (value, julia)))
        return
    _current.get().seed(value, julia)
    if _current.get() is _global:
        _forks[0] = 0


def _count_fork() -> None:
    _forks[0] += 1


def _branch_off() -> None:
    """Gives a forked process streams of its own, which a seed in its parent still fixes."""
    for stream in {_global, _current.get()}:
        stream.lock = threading.Lock()  # a thread that did not come along may hold it
        stream.seed(int.from_bytes(stream.position().tobytes()) << 64 | _forks[0], stream.julia)
    _forks[0] = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork, after_in_child=_branch_off)


@contextlib.contextmanager
def aside(stream: Stream | None = None) -> Iterator[None]:
    """Gives the block a stream of its own, by default the same each time. The outer one and a replay stand still."""
    tokens = _current.set(stream or Stream(0)), _replayed.set(None)
    try:
        yield
    finally:
        _current.reset(tokens[0])
        _replayed.reset(tokens[1])


@contextlib.contextmanager
def remembered(draws: list[Any]) -> Iterator[None]:
    """Inside a trace, hands out `draws` again, and appends to them those that the block takes beyond."""
    fresh, known = source(), iter(draws.copy())

    def again(request: Draw) -> Any:
        if (value := next(known, None)) is None:
            draws.append(value := fresh(request))
        return value

    with scope.entered(scope.here(), noise=again):
        yield


def position() -> np.ndarray:
    """Where the current stream stands, for `resume`."""
    return _current.get().position()


def resume(position: np.ndarray) -> None:
    """Returns the current stream to a `position`."""
    _current.get().resume(position)


def generator(key: Key = None) -> Stream:
    """A stream for work on the host: the current one, or one seeded by `key`."""
    if key is not None:
        return Stream(int.from_bytes(np.asarray(jax.random.key_data(_checked(key))).tobytes(), "little"))
    if not scope.is_eager():
        raise RuntimeError(_REPEATS)
    return _current.get()


@contextlib.contextmanager
def replay(draws: Iterable[Data]) -> Iterator[None]:
    """Hands out `draws` as the next normal draws and permutations, in order.

    This fixes the noise of a test, or repeats a run whose draws came from elsewhere, such as Julia on a GPU.
    A draw of another shape, or one too many, is an error.
    """
    token = _replayed.set(iter([np.array(numbers(draw, "each of draws")) for draw in draws]))
    try:
        yield
    finally:
        _replayed.reset(token)


@contextlib.contextmanager
def using(key: Key) -> Iterator[None]:
    """Derives the draws inside the block from `key`, unless it is None."""
    if key is None:
        yield
        return
    root, count = _checked(key), itertools.count()
    with scope.entered(scope.here(), noise=lambda request: _keyed(request, root, next(count))):
        yield


def draw(request: Draw) -> Any:
    """Fresh noise, from the source that the current scope has."""
    return source()(request)


def source() -> Callable[[Draw], Any]:
    """What answers a request for noise here."""
    if (found := scope.noise()) is None and not scope.is_eager():
        raise RuntimeError(_REPEATS)
    return found or _from_stream


def for_steps(requests: Sequence[Draw], count: int) -> list[np.ndarray]:
    """The noise of `count` runs of a program, in their order: for each request, its draws along a first axis."""
    normals = all(request.kind == "normal" and request.arguments[0] == np.float32 for request in requests)
    if not normals or source() is not _from_stream or _replayed.get() is not None:
        return [np.stack(draws) for draws in zip(*(list(map(draw, requests)) for _ in range(count)), strict=True)]
    # Float32 normals follow each other whatever their shapes, so one draw serves all.
    ends = np.cumsum([0, *(math.prod(request.shape) for request in requests)])
    columns = _current.get().normal((int(ends[-1]) * count,), np.float32).reshape(count, ends[-1]).T
    return [
        np.moveaxis(columns[start:end].reshape(*request.shape, count, order="F"), -1, 0).astype(request.dtype, "C")
        for request, start, end in zip(requests, ends, ends[1:], strict=False)
    ]


def _from_stream(request: Draw) -> np.ndarray:
    kind, shape, dtype, arguments = request
    if (replayed := _replayed.get()) is not None and kind in _REPLAYED:
        return _next_replayed(request._replace(kind=_REPLAYED[kind]), replayed)  # type: ignore[arg-type]
    return getattr(_current.get(), kind)(shape, *arguments).astype(dtype, copy=False)


def normal(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Standard normal noise, as Julia's `randn(T, shape...)`."""
    return draw(Draw("normal", shape, np.dtype(dtype), (np.promote_types(dtype, np.float32),)))


def latent_normal(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """The noise of a Gaussian posterior, which Julia draws as Float32 for a model of any type."""
    return draw(Draw("normal", shape, np.dtype(dtype), (np.float32,)))


def uniform(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Inside a trace, uniform noise that may be as large as a layer's activations. It has at least 24 bits."""
    if (dtype := np.promote_types(dtype, np.float32)) == np.float32 and xla.on_cpu() and lanes.run_lanes and all(shape):
        return lanes.uniform(_words(lanes.words_for(shape)), shape)
    return draw(Draw("uniform", shape, dtype, (dtype,)))


def permutation(n: int) -> Int[Array, " n"]:
    """A random order of `range(n)`, as Julia's `randperm(n)`."""
    return draw(Draw("permutation", (n,), np.dtype(np.int32)))


def shuffle(n: int) -> Int[Array, " n"]:
    """A random order of `range(n)`, as Julia's `shuffle(1:n)`."""
    return draw(Draw("shuffle", (n,), np.dtype(np.int32)))


def fresh_key() -> PRNGKeyArray:
    """A key for JAX's own samplers. It takes one word of the stream."""
    return jax.random.wrap_key_data(_words(1)[0], impl="threefry2x32")


def _words(count: int) -> Array:
    return draw(Draw("words", (count, 2), np.dtype(np.uint32)))


def _checked(key: Any) -> PRNGKeyArray:
    checks.instance(key, jax.Array | np.ndarray, "key", "a JAX key, such as jax.random.key(0)")
    return key


def _keyed(request: Draw, key: PRNGKeyArray, index: int) -> Array:
    key = jax.random.fold_in(key, index) if index else key
    shape, dtype = request.shape, jax.dtypes.canonicalize_dtype(request.dtype)
    match request.kind, request.arguments:
        case "normal", _:
            return jax.random.normal(key, shape, dtype)
        case "uniform", _ if dtype.kind == "f":
            return jax.random.uniform(key, shape, dtype)
        case "uniform" | "words" | "restart", _:
            return jax.random.bits(key, shape, f"u{dtype.itemsize}").view(dtype)
        case "integers", (n,) if n <= 2**16:  # where a remainder is as good as uniform
            return (jax.random.bits(key, shape, jnp.uint32) % n).astype(dtype)
        case "integers", (n,):
            return jax.random.randint(key, shape, 0, n, dtype)
        case "subset", (n, ordered):
            chosen = jax.random.permutation(key, jnp.arange(n, dtype=dtype))[: math.prod(shape)]
            return (chosen.sort() if ordered else chosen).reshape(shape, order="F")
    return jax.random.permutation(key, jnp.arange(shape[0], dtype=dtype))


def _next_replayed(request: Draw, replayed: Iterator[np.ndarray]) -> np.ndarray:
    given = next(replayed, None)
    expected = f"Random.replay: the next draw must be a {request.kind} of shape {request.shape}"
    if given is None or given.shape != request.shape:
        raise ValueError(f"{expected}, got {'no more draws' if given is None else checks.describe(given)}")
    if request.kind == "permutation" and not np.array_equal(np.sort(given), np.arange(given.size)):
        raise ValueError(f"{expected} that counts from 0, got {given}")
    return given.astype(request.dtype)
