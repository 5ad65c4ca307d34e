"""Julia's multiple dispatch, for a constructor that has several call forms."""

import functools
import inspect
import itertools
import numbers
import types
import typing
from collections.abc import Callable
from typing import Any, cast

from .names import respelt


def call_forms[F: Callable[..., Any]](stub: F) -> F:
    """Makes a method run the one of its `typing.overload`s that its arguments fit best.

    So each form is written once, with its body, for Python and for a type checker. `help` lists them all.
    """
    forms = typing.get_overloads(stub)

    @functools.wraps(forms[0])
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        ranked = [(_fit(form, (self, *args), kwargs), form) for form in forms]
        (_, binds), form = max(ranked, key=lambda pair: pair[0])
        kwargs = respelt(form, kwargs, type(self).__name__)
        if not binds:
            given = " and ".join([f"{len(args)} arguments", *kwargs])
            raise TypeError(f"{type(self).__name__} takes {' or '.join(map(_shown, forms))}, got {given}")
        return form(self, *args, **kwargs)

    call.__doc__ = "\n\n".join(f"`{_shown(form)}`: {inspect.getdoc(form)}" for form in forms)
    return cast(F, call)


_signature = functools.cache(inspect.signature)


def _fit(form: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[int, bool]:
    """How many of the leading arguments are of the kinds that `form` names, and whether it takes them all."""
    signature = _signature(form)
    kinds = (parameter.annotation for parameter in signature.parameters.values())
    count = len(list(itertools.takewhile(bool, map(_is_kind, args, kinds))))
    try:
        signature.bind(*args, **respelt(form, kwargs))
    except TypeError:
        return count, False
    return count, True


def _is_kind(value: Any, annotation: Any) -> bool:
    """Only roughly, as the form itself says best what is wrong with 2.5 as a size."""
    origin = typing.get_origin(annotation) or annotation
    if origin in (typing.Union, types.UnionType):
        return any(_is_kind(value, member) for member in typing.get_args(annotation))
    if origin in (int, float):
        return isinstance(value, numbers.Number) or getattr(value, "shape", None) == ()
    if hasattr(origin, "__array__") or hasattr(origin, "array_type"):
        return hasattr(value, "__array__") and len(getattr(value, "shape", "?")) > 0
    return origin in (Any, inspect.Parameter.empty) or not isinstance(origin, type) or isinstance(value, origin)


def _shown(form: Callable[..., Any]) -> str:
    parameters = [p for p in _signature(form).parameters.values() if p.kind is not p.KEYWORD_ONLY][1:]
    return f"({', '.join(p.name + '=...' * (p.default is not p.empty) for p in parameters)})"
