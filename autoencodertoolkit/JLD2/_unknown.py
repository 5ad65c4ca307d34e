"""What stands for a Julia struct or function that has no counterpart here."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from .._core.inputs.names import Record, ascii_name, record_from
from ._format import JLD2Error


@dataclass(frozen=True, eq=False)
class MissingFunction:
    """A Julia function, of which a file holds only the name. Calling it says how to supply it.

    Attributes:
        name: That of its Julia type, such as `Main.#3#4` for a closure.
        captured: The variables that the closure captured.
    """

    name: str
    captured: dict[str, Any]

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        values = (f"{key} = {' '.join(str(value).split()):.40}" for key, value in self.captured.items())
        captured = f", which captured {', '.join(values)}," if self.captured else ""
        example = f"lambda {', '.join(['x', *self.captured])}: ..."
        raise JLD2Error(
            f"the Julia function {self.name}{captured} is missing, because a file holds no code: "
            f'supply it with JLD2.load(path, functions={{"{self.name}": {example}}})'
        )


class BackReference:
    """Stands for a struct that holds it, such as a node's parent, because a tuple cannot contain itself.

    Attributes:
        target: That struct, whose fields can be read here too.
    """

    target: Any = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # or it would pass for a named tuple, and a walk would never end
            raise AttributeError(name)
        return getattr(self.target, name)

    def __repr__(self) -> str:
        return f"BackReference({type(self.target).__name__})"


def supplied(function: Callable[..., Any], fields: Mapping[str, Any]) -> Callable[..., Any]:
    """A user's function, given those of a closure's or struct's fields that it has parameters for."""
    try:
        parameters = list(inspect.signature(function).parameters)[1:]
    except ValueError:  # a built-in function
        return function
    by_name = {ascii_name(name): value for name, value in fields.items()}
    wanted = {name: by_name[ascii_name(name)] for name in parameters if ascii_name(name) in by_name}
    return functools.partial(function, **wanted) if wanted else function


def struct(name: str, fields: Mapping[str, Any]) -> Record:
    """A record whose class has the struct's name, and its full name as `julia_type`."""
    respelt: dict[str, Any] = {}
    for field, value in fields.items():
        key = ascii_name(field)
        while key in respelt:  # Julia tells μ from mu.
            key += "_"
        respelt[key] = value
    record_type: Any = type(record_from(respelt))
    return _class(name, record_type)(*respelt.values())


@functools.cache
def _class(name: str, record_type: type) -> type:
    members = {"__slots__": (), "julia_type": name, "__reduce__": lambda self: (struct, (name, self._asdict()))}
    return type(name.rpartition(".")[2], (record_type,), members)
