"""Our layers, models and rules as Julia's structs, or as named tuples where Julia has no type for them."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from .. import Flux
from .._core.mutation.ties import Tie, Transpose
from ..Flux.Optimisers.rules import AdamWRule
from ..Flux.outline import children
from . import _table
from ._format import Struct, Type
from ._layouts import LAYOUTS
from ._values import Boxed, Noted, group, julia_type, named_tuple, singleton, type_of

_COLON, _RNG = singleton("Base.Colon"), singleton("Random.TaskLocalRNG")
_BESIDE = "exact_dynamics", "given_for", "flux"
"""The fields of ours without which Julia's struct is still the same model."""
_FUNCTIONS = {"sigmoid": "σ", "hardsigmoid": "hardσ", "logsigmoid": "logσ", "log_sigmoid": "logσ"}
_FUNCTIONS |= {"leaky_relu": "leakyrelu", "silu": "swish"}


def function(name: str) -> Any:
    """The function of the table, under the name that Julia gives its type. JAX's activations become NNlib's."""
    package, _, short = name.partition(".#")
    if package not in ("NNlib", "jax"):
        return singleton(name)
    julia = singleton("Base.#tanh" if short == "tanh" else f"NNlib.#{_FUNCTIONS.get(short, short)}")
    return Noted(julia, group(name, {})) if package == "jax" else julia


def struct(name: str, value: Any, describe: Callable[[Mapping[str, Any]], dict[str, Any]]) -> Any:
    """Julia's value for an instance of the class `name`. `describe` gives those of its fields."""
    ours = group(name, describe(vars(value)))
    if isinstance(value, Tie):  # Each layer refers to the one dataset, which is how Julia ties an array.
        return Noted(ours.fields["value"], name)
    if isinstance(value, Transpose):
        parent = type_of(ours.fields["parent"])
        return Noted(Struct(julia_type("LinearAlgebra.Transpose", parent.parameters[0], parent), ours.fields), ours)
    if isinstance(value, AdamWRule):
        return Noted(describe({"rule": value.as_chain()})["rule"], ours)
    if not _has_struct(value, name):
        return Noted(named_tuple(ours.fields), ours)
    layout, changes = LAYOUTS[name], _changes(name, value)
    fields = describe({julia: changes.get(f, vars(value).get(f)) for f, julia in layout.fields.items()})
    kind = julia_type(layout.name, *(_parameter(parameter, value, fields) for parameter in layout.parameters))
    julia = Struct(kind, {f: v if f in layout.positions else _boxed(v) for f, v in fields.items()})
    return Noted(julia, ours) if changes or vars(value).keys() & _BESIDE else julia


def _has_struct(value: Any, name: str | None) -> bool:
    """Whether Julia has a type for it and for all its parts."""
    if name is None:
        return all(_has_struct(child, _table.name_of(child)) for child in (children(value) or {}).values())
    if name in _table.FUNCTIONS or isinstance(value, AdamWRule | Tie | Transpose):
        return True
    if name not in LAYOUTS:
        return False
    layout = LAYOUTS[name]
    others = (field for key, field in vars(value).items() if key not in (*layout.fields, *_BESIDE, "mode"))
    admitted = (type(vars(value)[field]).__name__ in names for field, names in layout.classes.items())
    return all(field is None for field in others) and all(admitted) and _has_struct(tuple(vars(value).values()), None)


def _changes(name: str, value: Any) -> dict[str, Any]:
    """The fields that Julia holds in another form."""
    match name:
        case "Flux.BatchNorm":
            return {"epsilon": np.float32(value.epsilon), "momentum": np.float32(value.momentum)}
        case "Flux.LayerNorm":
            return {"epsilon": np.float32(value.epsilon)} | ({} if value.affine else {"diag": _activation(value)})
        case "Flux.Dropout":
            return {"rng": _RNG, "dims": _COLON if value.dims is None else value.dims}
        case "Flux.AlphaDropout":
            return {"rng": _RNG}
        case "Optimisers.Leaf":
            return {"state": jax.tree.map(_wide, _chained(value.rule, value.state))}
        case "AutoEncoderToolkit.Reshape":
            return {"shape": tuple(_COLON if size == -1 else size for size in value.shape)}
        case "AutoEncoderToolkit.RHVAE":
            number = value.centroids_data.dtype.type
            return value.stored_metric()._asdict() | {"T": number(value.T), "lambda_": number(value.lambda_)}
    return {}


def _activation(layer: Flux.LayerNorm) -> Any:
    """What a LayerNorm without parameters applies in their place."""
    if layer.lambda_ is Flux.identity or not (name := _table.name_of(layer.lambda_)):
        return layer.lambda_
    fields = {"f": singleton("Base.Broadcast.#broadcast"), "x": function(name)}
    return Struct(julia_type("Base.Fix1", *map(type_of, fields.values())), fields)


def _chained(rule: Any, state: Any) -> Any:
    """The state of a rule in which each AdamW has become a chain."""
    if isinstance(rule, Flux.OptimiserChain):
        return tuple(map(_chained, rule.opts, state))
    return (state, None) if isinstance(rule, AdamWRule) else state


def _wide(leaf: Any) -> Any:
    """A counter as Julia's `Int`."""
    return leaf.item() if isinstance(leaf, np.integer | np.bool_) else leaf


def _boxed(field: Any) -> Any:
    return Boxed(field) if isinstance(field, Struct | Noted) else field


def _parameter(parameter: str, value: Any, fields: dict[str, Any]) -> Type | int | str:
    name, _, offset = parameter.lstrip("#@:").partition("+")
    match parameter[0]:
        case "#":
            return len(getattr(value, name)) + int(offset or 0)
        case "@":
            return type_of(fields[name]).parameters[0]
        case ":":
            return getattr(value, name)
    return type_of(fields[name.partition("|")[0]])
