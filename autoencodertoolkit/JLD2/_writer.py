"""From Python values to the bytes of a file: a dataset for each array, and a group for each container."""

import io
from collections.abc import Mapping
from typing import Any

import h5py
import jax
import numpy as np
from h5py import h5a, h5d, h5g, h5p, h5s, h5t

from ..Flux.Optimisers.state import Leaf, OptimiserState
from . import _table
from ._format import HEADER_SIZE, SIGNATURE, VERSION, link_name

_HEADER = SIGNATURE + b"0.2.0\0 (autoencodertoolkit)\0"
_COMPACT_BYTES = 8192  # Julia loses the shape of an empty array unless it is stored inside its header.
_ADVICE = "Save Flux.state of the model or optimiser instead, and restore it with Flux.loadmodel_"


def encode(entries: Mapping[str, Any]) -> memoryview:
    """A whole file. It is made in memory, because the HDF5 library does not recover from a failed write."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver=("v108", "v108"), userblock_size=HEADER_SIZE, track_order=True) as file:
        file.attrs["format_version"] = VERSION
        writer = _Writer(file["/"].id)
        for key, value in entries.items():
            *folders, _ = _names(key, entries)
            for depth in range(1, len(folders) + 1):
                if (folder := "/".join(folders[:depth])) not in file:
                    writer.group(folder)
            writer.write(key, value)
    contents = buffer.getbuffer()
    contents[: len(_HEADER)] = _HEADER
    return contents


def _names(key: Any, entries: Mapping[str, Any]) -> list[str]:
    if not isinstance(key, str):
        raise TypeError(f"the name of an entry must be a string, got {key!r}")
    names = key.split("/")
    if {"", "."} & set(names) or names[0] == "_types" or "\0" in key:
        raise ValueError(f"{key!r} cannot name an entry: expected a name such as 'loss' or 'run/loss'")
    if any("/".join(names[:depth]) in entries for depth in range(1, len(names))):
        raise ValueError(f"{key!r} cannot name an entry, because it lies inside another one")
    return names


class _Writer:
    """Writes each object once. Where it occurs again, the file links to it."""

    def __init__(self, root: h5g.GroupID) -> None:
        self._root = root
        self._written: dict[int, tuple[Any, str]] = {}  # Keeps each object alive, so that its `id` is unique.

    def write(self, path: str, value: Any) -> None:
        if id(value) in self._written:
            first = self._written[id(value)][1]
            if path.startswith(f"{first}/"):
                raise ValueError(f"cannot save {first!r}: it contains itself, at {path!r}")
            self._root.links.create_hard(path.encode(), self._root, first.encode())
            return
        self._written[id(value)] = value, path
        tag, contents = _described(value, path)
        target = self.group(path) if isinstance(contents, dict) else self._dataset(path, contents)
        if tag:
            datatype, data = _typed(tag)
            h5a.create(target, b"type", datatype, h5s.create(h5s.SCALAR)).write(data, datatype)
        if isinstance(contents, dict):
            for field, child in contents.items():
                self.write(f"{path}/{link_name(field)}", child)

    def group(self, path: str) -> h5g.GroupID:
        properties = h5p.create(h5p.GROUP_CREATE)
        properties.set_link_creation_order(h5p.CRT_ORDER_TRACKED)
        properties.set_obj_track_times(False)
        return h5g.create(self._root, path.encode(), gcpl=properties)

    def _dataset(self, path: str, contents: np.ndarray | str) -> h5d.DatasetID:
        datatype, data = _typed(contents)
        properties = h5p.create(h5p.DATASET_CREATE)
        properties.set_layout(h5d.COMPACT if data.nbytes < _COMPACT_BYTES else h5d.CONTIGUOUS)
        properties.set_obj_track_times(False)
        dataset = h5d.create(self._root, path.encode(), datatype, h5s.create_simple(data.shape), properties)
        dataset.write(h5s.ALL, h5s.ALL, data, None if data.dtype == object else datatype)
        return dataset


def _typed(contents: np.ndarray | str) -> tuple[h5t.TypeID, np.ndarray]:
    """The HDF5 type that JLD2 expects, and the data with its axes reversed."""
    if not isinstance(contents, str):
        datatype = h5t.STD_B8LE if contents.dtype == bool else h5t.py_create(contents.dtype)
        return datatype, np.asarray(contents.T, order="C")
    if not contents:  # A string of fixed length cannot be empty.
        return h5t.py_create(h5py.string_dtype(), logical=True), np.array("", h5py.string_dtype())
    text, datatype = contents.encode(errors="surrogateescape"), h5t.C_S1.copy()
    datatype.set_size(len(text))
    datatype.set_cset(h5t.CSET_UTF8)
    return datatype, np.array(text)


def _described(value: Any, path: str) -> tuple[str | None, dict[str, Any] | np.ndarray | str]:
    """The name by which `value` is rebuilt, if it needs one, and its fields or its data."""
    match value:
        case None:
            return "Core.Nothing", {}
        case str():
            return None, value
        case np.ndarray() | np.generic() | jax.Array():
            return _described_array(value, path)
        case int() if not -(2**63) <= value < 2**63:
            return "int", {"hex": hex(value)}
        case int() | float():
            return None, np.asarray(value)
        case complex():
            return "Base.Complex", {"re": value.real, "im": value.imag}
        case bytes():
            return "bytes", np.frombuffer(value, np.uint8)
        case range():
            return "range", {"start": value.start, "stop": value.stop, "step": value.step}
        case tuple() if hasattr(value, "_asdict"):
            return "Core.NamedTuple", value._asdict()
        case tuple():
            return "Core.Tuple", _numbered(value)
        case list():
            return _described_list(value)
        case set():
            return "Base.Set", {"dict": list(value)}
        case Mapping() if all(isinstance(key, str) for key in value):
            return "dict", dict(value)
        case Mapping():
            return "Base.Dict", {"kvvec": list(value.items())}
        case Leaf():
            return "Optimisers.Leaf", vars(value)
        case OptimiserState():
            try:
                return "Optimisers.State", {"tree": value.tree()}
            except TypeError:
                raise TypeError(f"cannot save {path!r}: it holds an optax transformation. {_ADVICE}") from None
    if name := _table.name_of(value):
        return name, {} if name in _table.FUNCTIONS else dict(vars(value))
    what = getattr(value, "__qualname__", None) or f"of type {type(value).__qualname__}"
    advice = "Save np.asarray of it instead" if hasattr(type(value), "__array__") else _ADVICE
    raise TypeError(f"cannot save {path!r} ({what}): a file holds no code, only the package's types. {advice}")


def _described_array(value: Any, path: str) -> tuple[str | None, dict[str, Any] | np.ndarray]:
    dtype = value.dtype
    kind = dtype.kind if isinstance(dtype, np.dtype) and not np.ma.isMaskedArray(value) else "?"
    if kind == "c":
        return "Base.Complex", {"re": np.real(value), "im": np.imag(value)}
    if kind == "U":
        return "numpy.strings", {"value": value.astype(object)}
    if kind == "O":
        return "numpy.objects", {"items": list(value.flat), "shape": value.shape}
    if kind not in "biuf" or dtype.itemsize > 8:
        raise TypeError(f"cannot save {path!r}: a file holds no {type(value).__name__} of dtype {dtype}")
    if isinstance(value, np.ndarray):
        return None if value.ndim else "numpy.array", np.asarray(value)
    return "jax.Array" if isinstance(value, jax.Array) else "numpy.scalar", np.asarray(value)


def _described_list(items: list[Any]) -> tuple[str, dict[str, Any] | np.ndarray]:
    """A long history of losses becomes one vector."""
    kind, *others = {type(item) for item in items} or {object}
    if kind in (bool, int, float, np.float32, np.float64, np.int32, np.int64) and not others:
        vector = np.array(items)
        if vector.dtype == kind:  # Not so for huge integers.
            return "numpy.scalars" if isinstance(items[0], np.generic) else "numbers", vector
    return "list", _numbered(items)


def _numbered(items: Any) -> dict[str, Any]:
    return {str(position): item for position, item in enumerate(items, 1)}
