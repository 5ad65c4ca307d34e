"""What the code that is running now may do: draw noise, update statistics, or raise an error later.

Those are side effects, and JAX traces a function once however often it then runs. So they are allowed only
outside every transformation, or directly inside one of ours, which carries them out on each call.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Bool

from .inputs.arrays import is_traced
from .inputs.checks import scalar
from .internals import is_eager, trace_state

training = jax.make_user_context(default_value=False)
"""True under `train_` and `Flux.gradient`. It is local to a thread, and part of every `jit`'s cache key."""
tracking = jax.make_user_context(default_value=True)
"""False where running statistics stand still: in validation, and inside our own loops and derivatives."""


class Check(NamedTuple):
    """A condition on traced values, and the error to raise once it turns out false."""

    holds: Bool[Array, ""]
    error: tuple[type[Exception], str]


@dataclasses.dataclass(frozen=True)
class Scope:
    """The side effects that one trace allows.

    Attributes:
        state: The JAX trace to which this applies.
        noise: Answers a request for noise. With None, drawing is an error.
        checks: Collects deferred checks. With None, they are dropped.
        terms: Collects the named terms of a loss. With None, nobody asks for them.
        writable: The ids of the holders of the arrays whose changes this trace reports. With None it reports none.
        enclosing: Those that an enclosing trace reports, and this one cannot.
        retraced: Whether this code is traced again on every call, so that tracing must be quick.
        recorder: Records the calls of users' code in the program that is being traced, if there is one.
        compiled: Whether this is inside a compiled call.
        finite: The arrays that have been checked for NaN and Inf, by `id`.
    """

    state: Any
    noise: Callable[[Any], Any] | None = None
    checks: list[Check] | None = None
    terms: dict[str, Any] | None = None
    writable: frozenset[int] | None = None
    enclosing: frozenset[int] = frozenset()
    retraced: bool = False
    recorder: Any = None
    compiled: bool = False
    finite: dict[int, Any] = dataclasses.field(default_factory=dict)


_scope = contextvars.ContextVar("scope", default=Scope(None))  # noqa: B039 (frozen)


def here() -> Scope:
    """The current scope. A user's own transformation allows no side effects."""
    scope, state = _scope.get(), trace_state()
    if scope.state == state:
        return scope
    return Scope(state, retraced=scope.retraced, recorder=scope.recorder, compiled=scope.compiled)


def noise() -> Callable[[Any], Any] | None:
    """`here().noise`, which is asked for at every draw."""
    scope = _scope.get()
    return scope.noise if scope.noise and scope.state == trace_state() else None


def recorder() -> Any:
    """`here().recorder`, which is the same under any transformation."""
    return _scope.get().recorder


@contextlib.contextmanager
def entered(scope: Scope, **changes: Any) -> Iterator[None]:
    """Extends `scope`, with changes, to the current trace."""
    token = _scope.set(dataclasses.replace(scope, state=trace_state(), **changes))
    try:
        yield
    finally:
        _scope.reset(token)


def repeated(function: Callable[..., Any]) -> Callable[..., Any]:
    """Prepares `function` for `scan`, `vmap` or `grad` in a loss: its runs share noise, and keep no statistics."""
    outer = here()

    def inner(*args: Any) -> Any:
        with entered(outer, checks=None, terms=None, writable=None), tracking(False):
            return function(*args)

    return inner


def is_training() -> bool:
    """Whether this is a training step or `Flux.gradient`, as opposed to validation or inference."""
    return training.value


def report(**terms: Any) -> None:
    """Names scalar terms of the running loss: `fit` records the mean of each in `history.metrics`.

    Only `fit` reads them, and it cannot see those that are reported under your own `jit`, `vmap` or `grad`.
    """
    if (collected := here().terms) is not None:
        collected.update(
            {name: jax.lax.stop_gradient(scalar(term, f"the term {name}")) for name, term in terms.items()}
        )


@contextlib.contextmanager
def collecting() -> Iterator[dict[str, Any]]:
    """Yields the dict that gets the terms which the block reports."""
    terms: dict[str, Any] = {}
    with entered(here(), terms=terms):
        yield terms


def require(holds: Any, error: type[Exception], message: str) -> None:
    """Raises `error(message)` unless `holds`. If that is traced, the compiled call raises before a model changes."""
    if not is_traced(holds):
        if not holds:
            raise error(message)
    elif (checks := here().checks) is not None:
        checks.append(Check(holds, (error, message)))


def require_assignable(holder: Any, name: str, *, anywhere: bool = False) -> None:
    """Refuses an assignment that a compiled call would lose, or with `anywhere` that any transformation would."""
    if not (anywhere or _scope.get().compiled) or is_eager():
        return
    if (scope := here()).writable is None:
        raise RuntimeError(
            f"{name} cannot change under jit, vmap, checkpoint, scan or grad, nor inside a flow or a geodesic, "
            "where the change would be lost. Call the layer outside the transformation, or give a BatchNorm "
            "track_stats=False or Flux.testmode_"
        )
    if id(holder) in scope.enclosing:
        raise closed_over(name)


def closed_over(name: str) -> RuntimeError:
    """The error for a change to a model that the running transformation was not given."""
    return RuntimeError(
        f"{name} cannot be assigned inside a JAX transformation that closes over it, where the change would be lost. "
        "Pass its model to Flux.withgradient too, or keep its BatchNorm layers still with Flux.testmode_"
    )


def require_eager(name: str) -> None:
    """Refuses to change a model from inside a transformation, where it would be left holding tracers."""
    if not is_eager():
        raise RuntimeError(f"{name} works on state that changes in place, so it cannot run under jit, vmap or grad")
