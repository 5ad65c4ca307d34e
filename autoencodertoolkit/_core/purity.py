"""Which functions are known to depend on their arguments alone."""

import functools
import types
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import equinox as eqx

from . import checks

F = TypeVar("F", bound=Callable[..., Any])

_TRUSTED = frozenset({"autoencodertoolkit", "jax", "jaxlib", "equinox", "optax", "_operator"})
_PLAIN = (int, float, str, bool, type(None))


class Pure:
    """A function that its author declared pure. Equal tokens mean equal behaviour."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.token = _token(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def pure(function: F) -> F:
    """Declares that `function` depends on its arguments alone.

    A plain function is traced again on every call, so that a changed global or closure variable takes
    effect at once. A pure one is traced once, and then costs nothing.
    """
    checks.function(function, "function")
    # A module is pure already, and wrapping it would hide its parameters.
    return cast(F, function if isinstance(function, Pure | eqx.Module) else Pure(function))


def is_trusted(function: Any) -> bool:
    """Whether `function` is ours or a JAX library's."""
    # `functools.wraps` copies `__module__`, so a function must also have been written in a trusted one.
    modules = [getattr(function, "__module__", None)]
    if type(function) is types.FunctionType:
        modules.append(function.__globals__.get("__name__"))
    return type(function) is not Pure and all(str(module).partition(".")[0] in _TRUSTED for module in modules)


def _token(function: Callable[..., Any]) -> Hashable:
    """Makes a fresh but equal lambda equal, without keeping alive anything that it closes over."""
    if isinstance(function, types.FunctionType) and not function.__kwdefaults__:
        try:
            captured = [cell.cell_contents for cell in function.__closure__ or ()]
        except ValueError:  # a variable of the enclosing scope that is not bound yet
            return object()
        captured += function.__defaults__ or ()
        if all(type(value) in _PLAIN or isinstance(value, types.ModuleType) for value in captured):
            return function.__code__, id(function.__globals__), repr(captured)
    return object()
