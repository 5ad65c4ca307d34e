"""The only classes and functions that a file can name."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from .. import Flux
from .._core.mutation.module import Module
from ..Flux.layers.activations import ELEMENTWISE
from ..Flux.Optimisers.rules import AbstractRule

_JAX_ACTIVATIONS = "celu elu gelu leaky_relu log_sigmoid mish relu relu6 selu sigmoid silu softplus"

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Base.#identity": Flux.identity,
    "Base.#tanh": Flux.tanh,
    "Base.#vcat": Flux.vcat,
    "Base.#hcat": Flux.hcat,
    "Base.#+": operator.add,
    "Base.#-": operator.sub,
    "Base.#*": operator.mul,
    "Base.#abs2": jnp.square,
    **{f"Base.#{name}": getattr(jnp, name) for name in ("abs", "cos", "exp", "log", "sin", "sqrt")},
    **{f"NNlib.#{name}": function for name, function in ELEMENTWISE.items()},
    "NNlib.#σ": Flux.sigmoid,
    "NNlib.#hardσ": Flux.hardsigmoid,
    "NNlib.#logσ": Flux.logsigmoid,
    "NNlib.#gelu_tanh": Flux.gelu,
    "NNlib.#softmax": Flux.softmax,
    "NNlib.#logsoftmax": Flux.logsoftmax,
    "Flux.#flatten": Flux.flatten,
    "MLUtils.#flatten": Flux.flatten,
    "Flux.#normalise": Flux.normalise,
    **{f"jax.#{name}": getattr(jax.nn, name) for name in [*_JAX_ACTIVATIONS.split(), "tanh"]},
}


@functools.cache
def classes() -> dict[str, type[Module]]:
    """This package's public layers, models and rules, by their Julia package and name."""
    return {f"{package}.{cls.__name__}": cls for cls in _below(Module) if (package := _package(cls))}


def name_of(value: Any) -> str | None:
    """The name in the table of a module's class, or of a function."""
    wanted, table = (type(value), classes()) if isinstance(value, Module) else (value, FUNCTIONS)
    return next((name for name, known in table.items() if known is wanted), None)


def _below(cls: type[Module]) -> Iterator[type[Module]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _below(subclass)


def _package(cls: type[Module]) -> str | None:
    if cls.__module__.startswith(Flux.__name__):
        exported = vars(Flux).get(cls.__name__) is cls
        return ("Optimisers" if issubclass(cls, AbstractRule) else "Flux") if exported else None
    ours = cls.__module__.startswith("autoencodertoolkit.") and "._" not in f"{cls.__module__}.{cls.__name__}"
    return "AutoEncoderToolkit" if ours and not cls.__name__.startswith("Abstract") else None
