"""Julia's spellings of names, and the named tuples that answer to both spellings."""

import collections
import functools
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from .checks import describe, known_keywords

F = TypeVar("F", bound=Callable[..., Any])
Record = Any
"""A named tuple whose fields depend on the call that made it."""
Options = Mapping[str, Any] | tuple[Any, ...] | None
"""What stands for a NamedTuple of keywords: a dict or a named tuple."""

_WORDS = {"βo": "beta0", "λ": "lambda_", "lambda": "lambda_"}
_LETTERS = str.maketrans(
    {"μ": "mu", "σ": "sigma", "α": "alpha", "β": "beta", "γ": "gamma", "δ": "delta", "ε": "epsilon"}
    | {"η": "eta", "λ": "lambda", "ρ": "rho", "ω": "omega", "∇": "grad_", "!": "_"}
)


def ascii_name(name: str) -> str:
    """The Python spelling of a Julia name: `logσ` is `logsigma`, and `train!` is `train_`."""
    name = name if name.isascii() else unicodedata.normalize("NFKC", name)
    return _WORDS.get(name) or name.translate(_LETTERS)


def ascii_keys(mapping: Mapping[str, Any]) -> dict[str, Any]:
    """Respells every key, and refuses two spellings of one name."""
    respelt = {ascii_name(name): value for name, value in mapping.items()}
    if len(respelt) < len(mapping):
        raise TypeError(f"expected each name in one spelling only, got {list(mapping)}")
    return respelt


def julia_keywords(function: F) -> F:
    """Lets `function` take its keywords in Julia's spelling too."""

    @functools.wraps(function)
    def respelt(*args: Any, **kwargs: Any) -> Any:
        known_keywords(function, kwargs := ascii_keys(kwargs))
        return function(*args, **kwargs)

    return cast(F, respelt)


def options_of(owner: str) -> Callable[[F], F]:
    """Marks an inner function that users' keywords are passed on to. A misspelt one is blamed on `owner`."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            known_keywords(function, kwargs, owner)
            return function(*args, **kwargs)

        return cast(F, checked)

    return decorate


def keywords(options: Options, argument: str) -> dict[str, Any]:
    """A dict to splat into a call, with its keys normalised as Python normalises identifiers.

    The keys are not respelt: the callee may be a user's function with a parameter named `β`.
    """
    if options is None:
        return {}
    if hasattr(options, "_asdict"):
        return options._asdict()
    if not isinstance(options, Mapping):
        raise TypeError(f"{argument} must be a dict or a namedtuple, got {describe(options)}")
    return {unicodedata.normalize("NFKC", name): value for name, value in options.items()}


class _Aliases:
    """What a record adds to a named tuple: Julia's spellings, access by key, and `**record`."""

    __slots__ = ()
    _keys: tuple[str, ...]

    def keys(self) -> tuple[str, ...]:
        return self._keys

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._keys, cast(tuple, self), strict=True))

    def __getitem__(self, key: Any) -> Any:
        return tuple.__getitem__(cast(tuple, self), key) if not isinstance(key, str) else self._find(key, KeyError)

    def __getattr__(self, name: str) -> Any:
        return self._find(name, AttributeError)

    def _find(self, name: str, error: type[Exception]) -> Any:
        if (key := ascii_name(name)) not in self._keys:
            raise error(f"no field {name!r} among {self._keys}")
        return self[self._keys.index(key)]

    def __reduce__(self) -> tuple[Any, ...]:
        return record_from, (self._asdict(),)


@functools.cache
def _record_type(keys: tuple[str, ...]) -> Any:
    fields = collections.namedtuple("Record", keys, rename=True)  # type: ignore[misc]
    return type("Record", (_Aliases, fields), {"__slots__": (), "_keys": keys})


def record(**fields: Any) -> Record:
    """The named tuple that stands for a Julia NamedTuple: `record(mu=1).µ == 1`."""
    return record_from(fields)


def record_from(fields: Options, argument: str = "fields") -> Record:
    """A record from a dict or any named tuple, in either spelling."""
    if isinstance(fields, _Aliases):
        return fields
    respelt = ascii_keys(keywords(fields, argument))
    return _record_type(tuple(respelt))(*respelt.values())
