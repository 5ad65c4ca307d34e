"""The random stream.

Noise is drawn on the host and enters a compiled program as an argument. So one program serves the stream
and `Random.replay`, and a run is the same on any number of devices.
"""

import contextlib
import contextvars
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Int, PRNGKeyArray

from . import scope
from .inputs import checks
from .inputs.arrays import Data, numbers

Key = PRNGKeyArray | None

_stream = np.random.default_rng()
_forks = [0]
_current = contextvars.ContextVar("stream", default=_stream)
_replayed: contextvars.ContextVar[Iterator[np.ndarray] | None] = contextvars.ContextVar("replayed", default=None)
_REPEATS = (
    "cannot draw from the global random stream under your own jit, vmap, scan or grad, "
    "where every run would repeat the same noise: pass key=jax.random.key(...)"
)


class Draw(NamedTuple):
    """A request for noise."""

    kind: Literal["normal", "uniform", "permutation", "bits"]
    shape: tuple[int, ...]
    dtype: np.dtype

    def fetch(self, *_: Any) -> Any:
        return draw(self)


def seed(value: int | list[int] | None) -> None:
    """Restarts the stream."""
    _stream.bit_generator.state = np.random.PCG64(value).state
    _forks[0] = 0


def _count_fork() -> None:
    _forks[0] += 1


def _branch_off() -> None:
    """Gives a forked process a stream of its own, which a seed in its parent still fixes."""
    seed([*position().tolist(), *_forks])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork, after_in_child=_branch_off)


@contextlib.contextmanager
def aside() -> Iterator[None]:
    """Gives the block the same draws each time, and leaves the stream and a replay where they are."""
    tokens = _current.set(np.random.default_rng(0)), _replayed.set(None)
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
    """Where the stream stands, for `resume`."""
    state = _stream.bit_generator.state
    numbers = (*state["state"].values(), state["has_uint32"], state["uinteger"])
    return np.frombuffer(b"".join(number.to_bytes(16, "little") for number in numbers), np.uint8)


def resume(position: np.ndarray) -> None:
    """Returns the stream to a `position`."""
    state, inc, has_uint32, uinteger = (int.from_bytes(row.tobytes(), "little") for row in position.reshape(4, 16))
    fields = {"state": {"state": state, "inc": inc}, "has_uint32": has_uint32, "uinteger": uinteger}
    _stream.bit_generator.state = {"bit_generator": "PCG64", **fields}


def generator(key: Key = None) -> np.random.Generator:
    """A generator for work on the host: the stream itself, or one seeded by `key`."""
    if key is not None:
        return np.random.default_rng(np.asarray(jax.random.key_data(_checked(key))))
    if not scope.is_eager():
        raise RuntimeError(_REPEATS)
    return _current.get()


@contextlib.contextmanager
def replay(draws: Iterable[Data]) -> Iterator[None]:
    """Hands out `draws` as the next normal draws and permutations, in order.

    This is how to compare a run with Julia's, whose generator gives other numbers for the same seed.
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
    if (found := scope.here().noise) is None and not scope.is_eager():
        raise RuntimeError(_REPEATS)
    return found or _from_stream


def _from_stream(request: Draw) -> np.ndarray:
    if (replayed := _replayed.get()) is not None and request.kind in ("normal", "permutation"):
        return _next_replayed(request, replayed)
    stream = _current.get()
    match request.kind:
        case "normal":
            return stream.standard_normal(request.shape, request.dtype)
        case "uniform":
            return stream.random(request.shape, request.dtype)
        case "permutation":
            return stream.permutation(request.shape[0]).astype(request.dtype)
        case "bits":
            return stream.integers(2**32, size=request.shape, dtype=request.dtype)


def normal(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Standard normal noise."""
    return draw(Draw("normal", shape, np.dtype(dtype)))


def permutation(n: int) -> Int[Array, " n"]:
    """A random order of `range(n)`."""
    return draw(Draw("permutation", (n,), np.dtype(np.int32)))


def fresh_key() -> PRNGKeyArray:
    """A key for noise that is too large to send from the host, such as a dropout mask."""
    return jax.random.wrap_key_data(draw(Draw("bits", (2,), np.dtype(np.uint32))), impl="threefry2x32")


def _checked(key: Any) -> PRNGKeyArray:
    checks.instance(key, jax.Array | np.ndarray, "key", "a JAX key, such as jax.random.key(0)")
    return key


def _keyed(request: Draw, key: PRNGKeyArray, index: int) -> Array:
    key = jax.random.fold_in(key, index) if index else key
    if request.kind == "permutation":
        return jax.random.permutation(key, jnp.arange(request.shape[0], dtype=request.dtype))
    sampler = {"normal": jax.random.normal, "uniform": jax.random.uniform, "bits": jax.random.bits}
    return sampler[request.kind](key, request.shape, request.dtype)  # type: ignore[operator]


def _next_replayed(request: Draw, replayed: Iterator[np.ndarray]) -> np.ndarray:
    given = next(replayed, None)
    expected = f"Random.replay: the next draw must be a {request.kind} of shape {request.shape}"
    if given is None or given.shape != request.shape:
        raise ValueError(f"{expected}, got {'no more draws' if given is None else checks.describe(given)}")
    if request.kind == "permutation" and not np.array_equal(np.sort(given), np.arange(given.size)):
        raise ValueError(f"{expected} that counts from 0, got {given}")
    return given.astype(request.dtype)
