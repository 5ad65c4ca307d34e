"""Julia's spellings of names, and the named tuples that answer to both spellings."""

import collections
import difflib
import functools
import inspect
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any, cast

from ...typing import Options, Record
from .checks import describe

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
    named = {ascii_name(name): value for name, value in mapping.items()}
    if len(named) < len(mapping):
        raise TypeError(f"expected each name in one spelling only, got {list(mapping)}")
    return named


def respelt(function: Any, kwargs: dict[str, Any], owner: str = "") -> dict[str, Any]:
    """Keywords in either spelling, as `function` takes them. The error for any other lists those that exist."""
    kwargs, names = ascii_keys(kwargs), _keyword_names(function)
    if names is not None and (unknown := [name for name in kwargs if name not in names]):
        owner = owner or function.__qualname__.split(".<locals>.")[-1].split("._")[0]
        options = [name for name, optional in names.items() if optional]
        if len(options) > 12:
            options = [*dict.fromkeys(options[:8] + difflib.get_close_matches(unknown[0], options, 1)), "and others"]
        choices = ", ".join(options) or "none"
        raise TypeError(f"{owner} got an unexpected keyword argument {unknown[0]!r}: its options are {choices}")
    return kwargs


@functools.lru_cache(maxsize=1024)
def _keyword_names(function: Any) -> dict[str, bool] | None:
    """Whether each keyword is an option, or None if any keyword goes."""
    parameters = inspect.signature(function).parameters.values()
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        return None
    has_options = any(p.kind is p.KEYWORD_ONLY for p in parameters)
    return {p.name: p.kind is p.KEYWORD_ONLY or (p.default is not p.empty and not has_options) for p in parameters}


def julia_keywords[F: Callable[..., Any]](function: F) -> F:
    """Lets `function` take its keywords in Julia's spelling too."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **respelt(function, kwargs))

    return cast(F, call)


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


def as_record[T](declared: type[T]) -> type[T]:
    """Makes a `NamedTuple` class the type of all records with its fields, so that JAX sees one kind of tree."""
    cls = _record_type(declared._fields)  # type: ignore[attr-defined]
    cls.__doc__, cls.__new__.__annotations__ = declared.__doc__, declared.__annotations__
    return cls


def record(**fields: Any) -> Record:
    """The named tuple that stands for a Julia NamedTuple: `record(mu=1).µ == 1`."""
    return record_from(fields)


def record_from(fields: Options, argument: str = "fields") -> Record:
    """A record from a dict or any named tuple, in either spelling."""
    if isinstance(fields, _Aliases):
        return fields
    named = ascii_keys(keywords(fields, argument))
    return _record_type(tuple(named))(*named.values())
