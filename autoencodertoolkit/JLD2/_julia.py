"""Where a struct that Julia stored differs from ours: in its name, and in what its type holds."""

from typing import Any

from ._format import Struct, Type, checked_count

# A field without data, such as an activation, is a parameter of its struct's type. JLD2 leaves it out if no
# field has data, and always did before version 0.4.54.
_PARAMETER_OF_FIELD = {
    "Flux.Chain": {"layers": 0},
    "Flux.Dense": {"σ": 0},
    "Flux.Scale": {"σ": 0},
    "Flux.Conv": {"σ": 2},
    "Flux.ConvTranspose": {"σ": 2},
    "Flux.SkipConnection": {"layers": 0, "connection": 1},
    "Flux.Parallel": {"connection": 0, "layers": 1},
    "Flux.BatchNorm": {"λ": 0, "β": 1, "γ": 1, "μ": 3, "σ²": 3},
    "Flux.LayerNorm": {"λ": 0},
    "Flux.Dropout": {"dims": 1},
    "Flux.Upsample": {"scale": 1, "size": 2},
    "Optimisers.Leaf": {"state": 1},
}


def short_name(julia_type: Type) -> str:
    """A type's package and name, without the modules between them."""
    package, *inner = julia_type.name.split(".")
    return "Core.Tuple" if package in ("Tuple", "NTuple") else ".".join([package, *inner[-1:]])


def full_name(julia_type: Any, depth: int = 2) -> str:
    """A type as Julia prints it, shortened for a message."""
    if not isinstance(julia_type, Type):
        return str(julia_type) if isinstance(julia_type, int) else "…"
    inner = [full_name(p, depth - 1) for p in julia_type.parameters[:8]] if depth else []
    return julia_type.name + (f"{{{', '.join(inner)}}}" if inner else "")


def fields_of(struct: Struct) -> dict[str, Any]:
    """The stored fields of a struct, completed and trimmed to those of its Python counterpart."""
    name, parameters, fields = short_name(struct.type), struct.type.parameters, struct.fields
    implied = _PARAMETER_OF_FIELD.get(name, {})
    fields = {field: Struct(parameters[position], {}) for field, position in implied.items()} | fields
    match name:
        case "Core.Tuple" if "value" not in fields:
            types = enumerate(_element_types(struct.type), 1)
            return {str(position): Struct(element, {}) for position, element in types} | fields
        case "Core.NamedTuple" if parameters:
            named = zip(_symbols(parameters[0]), _element_types(parameters[1]), strict=True)
            return {field: Struct(element, {}) for field, element in named} | fields
        case "Base.ReshapedArray":
            fields.pop("mi", None)
        case "Base.PermutedDimsArray":
            fields["perm"] = parameters[2]
        case "Flux.Upsample":
            fields["mode"] = parameters[0]
        case "Flux.LayerNorm" if not fields["affine"]:
            fields["diag"] = None
        case "Flux.ConvTranspose":  # Older versions of Flux lack the field.
            fields.setdefault("outpad", (0,) * len(fields["stride"].fields))
        case "Flux.Dropout":
            fields.pop("rng", None)
            fields["dims"] = None if _is_colon(fields["dims"]) else fields["dims"]
        case "AutoEncoderToolkit.HVAE" | "AutoEncoderToolkit.RHVAE":
            fields["exact_dynamics"] = False
        case "AutoEncoderToolkit.Reshape":
            fields["shape"] = tuple(-1 if _is_colon(n) else n for n in fields_of(fields["shape"]).values())
    return fields


def _element_types(julia_type: Type) -> tuple[Any, ...]:
    if julia_type.name != "NTuple":
        return julia_type.parameters
    count, element = julia_type.parameters
    return (element,) * checked_count(count, limit=1 << 10)  # A longer tuple is stored as a vector.


def _symbols(names: Struct) -> list[str]:
    return [symbol.fields["value"] for symbol in names.fields.get("value", names.fields.values())]


def _is_colon(stored: Any) -> bool:
    return isinstance(stored, Struct) and stored.type.name == "Base.Colon"
