"""Where a struct that Julia stored differs from ours: in its name, and in what its type holds."""

from collections.abc import Iterable
from typing import Any

from ._format import Struct, Type, checked_count, short_name
from ._layouts import LAYOUTS

_WRAPPED_FUNCTIONS = "Base.ComposedFunction", "Base.Fix", "Base.Fix1", "Base.Fix2", "Base.BroadcastFunction"
_FIELDS_KEPT = {
    "Base.ReshapedArray": ("parent", "dims"),
    "Base.SubArray": ("parent", "indices"),
    "CategoricalArrays.CategoricalPool": ("levels",),
    "DataFrames.DataFrame": ("columns", "colindex"),
    "PooledArrays.PooledArray": ("refs", "pool"),
    "Zygote.Params": ("order",),
}
"""The others only serve to look these up."""


def full_name(julia_type: Any, depth: int = 2) -> str:
    """A type's name with its parameters, down to `depth`."""
    if not isinstance(julia_type, Type):
        plain = isinstance(julia_type, Struct) and julia_type.type.name == "Core.Symbol"
        return f":{julia_type.fields['value']}" if plain else str(julia_type) if isinstance(julia_type, int) else "…"
    inner = [full_name(p, depth - 1) for p in julia_type.parameters[:8]] if depth else []
    return julia_type.name + (f"{{{', '.join(inner)}}}" if inner else "")


def function_name(julia_type: Type) -> str | None:
    """The name of a function's type, or None for any other."""
    if short_name(julia_type) in _WRAPPED_FUNCTIONS:
        return full_name(julia_type, depth=3)
    return julia_type.name if ".#" in julia_type.name else None


def flux_version(types: Iterable[Any]) -> str:
    """The Flux that a file's types show. Flux 0.15 came with Optimisers 0.4, and its states list a pool's fields."""
    for kind in (kind for kind in types if isinstance(kind, Type)):
        name, layout = short_name(kind), LAYOUTS.get(short_name(kind))
        has_new_parameters = name.startswith("Optimisers.") and layout and len(kind.parameters) > len(layout.parameters)
        has_pool = name == "Core.NamedTuple" and _symbols(kind.parameters[0]) == ["k", "pad", "stride"]
        if name == "Optimisers.AdamW" or has_new_parameters or has_pool:
            return "0.15"
    return "0.14"


def fields_of(struct: Struct) -> dict[str, Any]:
    """The stored fields of a struct, completed and trimmed to those of its Python counterpart."""
    name, parameters, fields = short_name(struct.type), struct.type.parameters, dict(struct.fields)
    if name in _FIELDS_KEPT:
        return {field: value for field, value in fields.items() if field in _FIELDS_KEPT[name]}
    # A field without data, such as an activation, is a parameter of its struct's type. JLD2 leaves it out if no
    # field has data, and always did before version 0.4.54.
    if name in LAYOUTS and len(parameters) == len(LAYOUTS[name].parameters):
        fields = {field: Struct(parameters[at], {}) for field, at in LAYOUTS[name].positions.items()} | fields
    match name:
        case "Core.Tuple" if "value" not in fields:
            types = enumerate(_element_types(struct.type), 1)
            return {str(position): Struct(element, {}) for position, element in types} | fields
        case "Core.NamedTuple" if parameters:
            named = zip(_symbols(parameters[0]), _element_types(parameters[1]), strict=True)
            return {field: Struct(element, {}) for field, element in named} | fields
        case "Base.Dict" | "Base.IdDict" if "value" in fields:  # as JLD2 0.3 wrote them
            return {"kvvec": fields["value"]}
        case "Core.Pair" | "Base.Pair":
            return {"first": Struct(parameters[0], {}), "second": Struct(parameters[1], {})} | fields
        case "Base.Set" | "Base.IdSet" if "dict" in fields:
            pairs = enumerate(fields_of(fields["dict"])["kvvec"])
            return {"dict": _python("list", {str(i): fields_of(pair)["first"] for i, pair in pairs})}
        case "Core.Union" | "Core.UnionAll":
            return {"name": fields.get("description") or _innermost(struct)}
        case "Base.Irrational":
            fields["name"] = parameters[0]
        case "StaticArraysCore.SArray" | "StaticArraysCore.MArray" | "StaticArrays.SArray" | "StaticArrays.MArray":
            fields["shape"] = _element_types(parameters[0])
        case "DimensionalData.DimArray" | "DimensionalData.DimStack":
            return _with_dimensions(fields)
        case "Base.PermutedDimsArray":
            fields["perm"] = parameters[2]
        case "Flux.Upsample":
            fields["mode"] = parameters[0]
        case "Flux.LayerNorm" if not fields.get("affine", True):
            fields["diag"] = None
        case "Flux.ConvTranspose" if "stride" in fields:  # Older versions of Flux lack the field.
            fields.setdefault("outpad", (0,) * len(fields["stride"].fields))
        case "Flux.AlphaDropout":
            fields.pop("rng", None)
        case "Flux.Dropout" if "dims" in fields:
            fields.pop("rng", None)
            fields["dims"] = None if _is_colon(fields["dims"]) else fields["dims"]
        case "AutoEncoderToolkit.HVAE" | "AutoEncoderToolkit.RHVAE":
            fields["exact_dynamics"] = False
        case "AutoEncoderToolkit.Reshape":
            fields["shape"] = tuple(-1 if _is_colon(n) else n for n in fields_of(fields["shape"]).values())
    return fields


def _with_dimensions(fields: dict[str, Any]) -> dict[str, Any]:
    """A dimension's name is in its type, and a layer's keeps its spelling."""

    def pairs(dims: Struct) -> Struct:
        named = ((_dimension_name(dim.type), dim.fields.get("val")) for dim in fields_of(dims).values())
        return _python("list", {str(i): _python("list", {"1": name, "2": val}) for i, (name, val) in enumerate(named)})

    fields |= {key: pairs(fields[key]) for key in ("dims", "refdims")}
    if "layerdims" in fields:
        fields |= {key: _python("dict", fields_of(fields[key])) for key in ("data", "layermetadata")}
        fields["layerdims"] = _python("dict", {k: pairs(dims) for k, dims in fields_of(fields["layerdims"]).items()})
    return fields


def _dimension_name(kind: Type) -> str:
    return kind.parameters[0].fields["value"] if kind.name.endswith(".Dim") else kind.name.rpartition(".")[2]


def _python(name: str, fields: dict[str, Any]) -> Struct:
    return Struct(Type(name), fields, for_python=True)


def _innermost(kind: Any) -> str:
    """The name of a type with open parameters."""
    while isinstance(kind, Struct) and "body" in kind.fields:
        kind = kind.fields["body"]
    return kind.name if isinstance(kind, Type) else kind.fields["description"]


def _element_types(julia_type: Type) -> tuple[Any, ...]:
    if julia_type.name != "NTuple":
        return julia_type.parameters
    count, element = julia_type.parameters
    return (element,) * checked_count(count, limit=1 << 10)  # A longer tuple is stored as a vector.


def _symbols(names: Struct) -> list[str]:
    return [symbol.fields["value"] for symbol in names.fields.get("value", names.fields.values())]


def _is_colon(stored: Any) -> bool:
    return isinstance(stored, Struct) and stored.type.name == "Base.Colon"
