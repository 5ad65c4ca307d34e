"""Which code is known to depend on its arguments alone: ours, and what `pure` marks. Nothing else is."""

import dataclasses
import enum
import functools
import operator
import sys
import types
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np
import optax

from ..inputs import checks
from ..mutation.module import Edits, field_names

CONSTANTS = (int, str, bytes, type(None), type, np.generic, np.dtype, enum.Enum, range, types.EllipsisType)
_PACKAGE = __name__.partition(".")[0]
_LIBRARIES = tuple(map(vars, (jax.nn, jax.numpy, jax.lax, eqx.nn, operator)))
"""We vouch for the functions and layers that these export. They keep no state."""
_pure_classes: "weakref.WeakSet[type]" = weakref.WeakSet()


class Pure:
    """A function that its author declared pure. Equal tokens mean equal behaviour."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.token = _token(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        """Under the decorator this has taken the function's name, so it is pickled by that name."""
        path = getattr(self, "__qualname__", "")
        home = sys.modules.get(self.__module__)
        named = functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), home)
        return path if named is self else (Pure, (self.function,))


def pure[T](code: T) -> T:
    """Declares that a function, a module class's methods or an optax rule depend on their arguments alone.

    Other code of yours is traced again on every call, so that a changed global, closure variable or attribute
    takes effect at once. Pure code is traced once, and then costs nothing. A subclass needs a mark of its own,
    and an instance of a module is returned as it is: mark its class.
    """
    marked: Any = code
    if isinstance(code, type) and issubclass(code, eqx.Module):
        _pure_classes.add(code)
        Edits.latest = object()
    elif isinstance(code, optax.GradientTransformation):
        marked = code._replace(update=pure(code.update))
    elif not isinstance(code, Pure | eqx.Module):
        checks.function(code, "code")
        marked = Pure(marked)
    return marked


def is_trusted(code: Any) -> bool:
    """Whether a function or class is ours, or a class that `pure` marked.

    A name only says where to look: what counts is that the object is found there, which a wrapper is not.
    """
    if isinstance(code, type):
        return code in _pure_classes or is_exported(code)
    return is_exported(code) or _is_closed(code, frozenset())


def is_plain(function: Any) -> bool:
    """Whether `function` must be traced again on every call."""
    return callable(function) and not isinstance(function, Pure | eqx.Module) and not is_trusted(function)


def untrusted_classes(cls: type) -> list[type]:
    """The classes from which a module inherits code that may change. `pure` covers all that a class inherits."""
    covered = {base for known in cls.__mro__ if is_trusted(known) for base in known.__mro__}
    return [base for base in cls.__mro__ if base not in covered and base not in eqx.Module.__mro__]


def untrusted_members(cls: type) -> dict[str, Any]:
    """The methods and properties of a module class that may change."""
    untrusted, members = untrusted_classes(cls), {}
    for base in reversed(cls.__mro__) if untrusted else ():
        for name, member in vars(base).items():
            code = (callable(member) or hasattr(member, "__get__")) and not isinstance(member, type | Pure)
            ordinary = name == "__call__" or not (name.startswith("__") or name in field_names(cls))
            members[name] = member if base in untrusted and code and ordinary else None
    return {name: member for name, member in members.items() if member is not None}


def is_constant(value: Any, enclosing: frozenset[int] = frozenset()) -> bool:
    """Whether `value` can never change, nor behave otherwise than it does now."""
    if isinstance(value, (*CONSTANTS, float, complex, types.ModuleType)) or id(value) in enclosing:
        return True
    if callable(value):
        return is_exported(value) or _is_closed(value, enclosing)
    if isinstance(value, tuple | frozenset):
        return all(is_constant(item, enclosing) for item in value)
    frozen = dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen  # type: ignore[union-attr]
    return frozen and all(is_constant(getattr(value, field.name), enclosing) for field in dataclasses.fields(value))


def captured(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """The values in a function's closure and its defaults, by name."""
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # a variable of the enclosing scope that is not bound yet
            yield name, cell
    yield from zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()


def globals_read(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """The globals that a function, or one defined inside it, may read."""
    pending = [function.__code__]
    for code in pending:
        pending += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
        yield from ((name, function.__globals__[name]) for name in code.co_names if name in function.__globals__)


def is_exported(code: Any) -> bool:
    """Whether this very function or class stands in one of our modules, or of the libraries that we vouch for."""
    name, home = getattr(code, "__name__", None), str(getattr(code, "__module__", None))
    ours = home.partition(".")[0] == _PACKAGE and home in sys.modules
    namespaces = (vars(sys.modules[home]),) if ours else _LIBRARIES
    return isinstance(name, str) and any(namespace.get(name) is code for namespace in namespaces)


def _is_closed(function: Any, enclosing: frozenset[int]) -> bool:
    """Whether we or optax wrote `function`, and all that it captured is constant or pure, as a schedule may not be."""
    if type(function) is not types.FunctionType:
        return False
    home = str(function.__globals__.get("__name__"))
    written_there = getattr(sys.modules.get(home), "__dict__", None) is function.__globals__
    return (
        written_there
        and home.partition(".")[0] in (_PACKAGE, "optax")
        and all(
            isinstance(value, Pure | jax.Array) or is_constant(value, enclosing | {id(function)})
            for _, value in captured(function)
        )
    )


def _token(function: Callable[..., Any]) -> Hashable:
    """Makes a fresh but equal lambda equal, without keeping alive anything large that it closes over."""
    if isinstance(function, types.FunctionType):
        values = [value for _, value in (*captured(function), *globals_read(function))]
        if all(map(is_constant, values)):
            return function.__code__, *((type(value), value) for value in values)
    return object()
