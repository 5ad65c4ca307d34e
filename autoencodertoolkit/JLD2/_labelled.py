"""Julia's tables and labelled arrays, each from its rebuilt fields, as those of pandas and xarray."""

import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.inputs import checks
from ._format import checked_count
from ._unknown import struct

Dimension = tuple[str, Any]
"""A dimension's name and its lookup."""


def _data_frame(columns: list[Any], colindex: Any, **_: Any) -> Any:
    import pandas as pd

    return pd.DataFrame(dict(zip(colindex["names"], map(_column, columns), strict=True)))


def _column(values: Any) -> Any:
    """Numbers keep their type beside `missing`, and NaN stays different from it."""
    import pandas as pd

    if isinstance(values, np.ndarray):
        return values
    checks.instance(values, list, "a column")
    kind, *others = {type(value) for value in values} - {type(None)} or {object}
    if others or not issubclass(kind, int | float | np.integer | np.float32):
        return pd.Series(values, dtype=None if kind is str and not others else object)
    missing = np.array([value is None for value in values])
    filled = np.array([kind(0) if value is None else value for value in values])
    masked = {"b": pd.arrays.BooleanArray, "f": pd.arrays.FloatingArray}.get(filled.dtype.kind, pd.arrays.IntegerArray)
    if filled.dtype == object:  # huge integers
        return pd.Series(values, dtype=object)
    return masked(filled, missing) if missing.any() else filled


def _rows(parent: Any, colindex: Any, rows: Any) -> Any:
    columns = np.asarray(colindex["cols"]) - 1 if "cols" in colindex._fields else slice(None)
    return parent.iloc[np.asarray(rows) - 1, columns].reset_index(drop=True)


def _with_sentinel(data: Any, sentinel: Any, value: Any) -> list[Any]:
    """One pattern of bits stands for `missing`. For floats that is one particular NaN."""
    if not isinstance(data, np.ndarray):
        return [value if item == sentinel else item for item in data]
    bits = f"V{data.itemsize}"
    marks = data.view(bits) == np.asarray(sentinel, data.dtype).view(bits)
    return [value if marked else item for item, marked in zip(data, marks, strict=True)]


def _pooled(refs: np.ndarray, pool: Any, **_: Any) -> Any:
    """Positions in the pool count from 1, and 0 is no value."""
    levels = getattr(pool, "levels", pool)
    if isinstance(levels, np.ndarray) and refs.all():
        return levels[refs - 1]
    values = np.fromiter([None, *levels], object, len(levels) + 1)[refs]
    return values.tolist() if values.ndim == 1 else values


def _chained(arrays: list[Any], **_: Any) -> Any:
    if arrays and all(isinstance(part, np.ndarray) for part in arrays):
        return np.concatenate(arrays)
    return [item for part in arrays for item in part]


def _inline_string(value: bytes) -> str:
    """Its length, then its bytes from the last place to the first."""
    return (value if len(value) == 1 else value[:0:-1][: value[0]]).decode(errors="surrogateescape")


def _lookup(lookup: Any) -> Any:
    name = getattr(lookup, "julia_type", "")
    if name.endswith("NoLookup"):
        return None
    values = lookup["data"] if name.startswith("DimensionalData.") else lookup
    if isinstance(values, list) and not all(isinstance(value, str) for value in values):
        return np.fromiter(values, object, len(values))
    return np.asarray(values)


def _dim_array(data: Any, dims: tuple[Dimension, ...], refdims: tuple[Dimension, ...], name: Any, metadata: Any) -> Any:
    lookups, name = {dim: _lookup(lookup) for dim, lookup in dims}, name if isinstance(name, str) and name else None
    data = np.fromiter(data, object, len(data)) if isinstance(data, list) else data
    if not _has_xarray():
        fields = {"data": data, "dims": tuple(lookups), "lookups": tuple(lookups.values()), "name": name}
        return struct("DimensionalData.DimArray", fields | _notes(refdims, metadata))
    import xarray

    notes = _notes(refdims, metadata)
    coords = notes["refdims"] | {dim: (dim, lookup) for dim, lookup in lookups.items() if lookup is not None}
    return xarray.DataArray(data, coords, tuple(lookups), name, notes["metadata"])


def _dim_stack(
    data: dict[str, Any], dims: tuple[Dimension, ...], refdims: tuple[Dimension, ...], layerdims: dict[str, Any],
    metadata: Any, layermetadata: dict[str, Any],
) -> Any:  # fmt: skip
    lookups = dict(dims)
    layers = {
        name: _dim_array(array, tuple((d, lookups[d]) for d, _ in layerdims[name]), refdims, name, layermetadata[name])
        for name, array in data.items()
    }
    if not _has_xarray():
        fields = {"layers": layers, "dims": tuple(lookups), "lookups": tuple(map(_lookup, lookups.values()))}
        return struct("DimensionalData.DimStack", {"data": data} | fields | _notes(refdims, metadata))
    import xarray

    # A dataset has one namespace for layers, dimensions and coordinates.
    renamed = {name: f"{name}_dim" for name in layers}
    for name, layer in layers.items():
        layers[name] = layer.rename({key: new for key, new in renamed.items() if key in (*layer.dims, *layer.coords)})
    return xarray.Dataset(layers, attrs=_notes((), metadata)["metadata"])


def _notes(refdims: tuple[Dimension, ...], metadata: Any) -> dict[str, Any]:
    """Where a slice was taken, and what the user attached."""
    places = {dim: values[0] for dim, lookup in refdims if (values := _lookup(lookup)) is not None and len(values) == 1}
    metadata = metadata["val"] if getattr(metadata, "julia_type", "").endswith(".Metadata") else metadata
    metadata = metadata._asdict() if hasattr(metadata, "_asdict") else metadata
    return {"refdims": places, "metadata": metadata if isinstance(metadata, dict) else {}}


def _has_xarray() -> bool:
    return importlib.util.find_spec("xarray") is not None


LABELLED: dict[str, Callable[..., Any]] = {
    "DataFrames.DataFrame": _data_frame,
    "DataFrames.SubDataFrame": _rows,
    "DataFrames.DataFrameRow": lambda df, colindex, dfrow, **_: _rows(df, colindex, [dfrow]).iloc[0],
    "SentinelArrays.SentinelArray": _with_sentinel,
    "SentinelArrays.MissingVector": lambda len: [None] * checked_count(len, limit=1 << 24),
    "SentinelArrays.ChainedVector": _chained,
    "PooledArrays.PooledArray": _pooled,
    "CategoricalArrays.CategoricalArray": _pooled,
    "CategoricalArrays.CategoricalValue": lambda pool, ref: pool["levels"][ref - 1],
    **{f"InlineStrings.String{2**bits - 1}": _inline_string for bits in range(1, 9)},
    "DimensionalData.DimArray": _dim_array,
    "DimensionalData.DimStack": _dim_stack,
}
