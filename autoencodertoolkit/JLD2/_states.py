"""The records of `Flux.state` and of an optimiser's tree, as Julia has them.

Such a record does not know the class that it outlines, so its keys tell.
"""

import operator
from typing import Any

import numpy as np

from .._core.inputs.names import record, record_from
from .._core.mutation.module import Module
from ._layouts import LAYOUTS

_SPELLINGS = {
    tuple(layout.fields): tuple(layout.fields.values())
    for name, layout in LAYOUTS.items()
    if name.startswith(("Flux.", "AutoEncoderToolkit."))
}
_CLOSED = [("k", "pad", "stride"), ("out",), ("mode", "scale", "size")]
"""The keys of the layers that Flux 0.14 does not look into."""


def for_julia(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of a record. Those of a layer or a model get Julia's names."""
    if tuple(fields) in (("p", "dims", "active"), ("p", "active")):  # The kinds of dropout hold a generator there.
        return fields | ({"dims": ()} if fields.get("dims", 0) is None else {}) | {"rng": ()}
    keys = _SPELLINGS.get(tuple(fields))
    if not keys or not any(isinstance(value, tuple | Module) for value in fields.values()):
        return fields  # A user's `record(mu=x, sigma=y)` is no decoder.
    fields = {key: np.float32(value) if type(value) is float else value for key, value in fields.items()}
    if fields.get("affine") is False and "diag" in fields:
        fields = fields | {"diag": record(f=(), x=())}  # Julia holds `Fix1(broadcast, λ)` there.
    if keys == ("layers",) or keys == ("connection", "layers"):
        return fields | {"layers": _layers(fields["layers"])}
    return dict(zip(keys, map(_layer, fields.values()), strict=True))


def _layers(layers: Any) -> Any:
    if not isinstance(layers, tuple) or all(map(operator.is_, changed := tuple(map(_layer, layers)), layers)):
        return layers
    return record_from(dict(zip(layers._asdict(), changed, strict=True))) if hasattr(layers, "_asdict") else changed


def _layer(layer: Any) -> Any:
    keys = getattr(layer, "_fields", None) if isinstance(layer, tuple) else None
    if keys == ("shape",) and isinstance(layer.shape, tuple):
        return record(shape=tuple(() if isinstance(size, int) and size == -1 else size for size in layer.shape))
    return () if keys in _CLOSED else layer
