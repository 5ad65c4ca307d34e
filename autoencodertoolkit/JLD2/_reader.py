"""From the groups and datasets of a file to stored values: numbers, strings, arrays and `Struct`s."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import h5py
import numpy as np

from ._format import VERSION, JLD2Error, Struct, Type, checked_count, field_name
from ._hdf5 import Datatype, File, Node

_UNFINISHED = object()


class Reader:
    """Reads each object once, so that what the file shares stays shared.

    h5py lists the links of groups, whose structures all carry checksums. `File` reads the rest.
    """

    def __init__(self, file: File, groups: h5py.File) -> None:
        self._file = file
        self._groups = groups
        self._values: dict[int, Any] = {}
        self._root = h5py.h5o.get_info(groups["/"].id).addr
        version = self._attribute(self._file.node(self._root), "format_version")
        self.from_julia = version is None
        if version is not None and version > VERSION:
            raise JLD2Error(
                f"it has format version {version}, which is newer than this package's {VERSION}. "
                "Upgrade autoencodertoolkit"
            )

    def entries(self, path: str = "") -> Iterator[tuple[str, int | None]]:
        """The path and address of each entry at or below `path`. Groups without a type are only folders."""
        pending, seen = [(path, self._find(path))], set()
        while pending:
            path, address = pending.pop()
            if address is None or not self._is_folder(address):
                yield path, address
                continue
            if address in seen:
                raise JLD2Error("the file is damaged: its groups form a cycle")
            seen.add(address)
            links = {f"{path}/{name}".lstrip("/"): address for name, address in self._links(path).items()}
            pending += reversed([link for link in links.items() if link[0] != "_types"])

    def entry(self, path: str, address: int | None) -> Any:
        """The stored value of one of `entries`."""
        value = self._value(address, path)
        self._file.wait()
        return value

    def _value(self, address: int | None, path: str | None = None) -> Any:
        if address is None:
            raise JLD2Error("it is a link to another file or name, which is never followed")
        if address not in self._values:
            self._values[address] = _UNFINISHED
            try:
                self._values[address] = self._read(address, path)
            except BaseException:
                del self._values[address]
                raise
        if self._values[address] is _UNFINISHED:
            raise JLD2Error("it holds a cycle of references")
        return self._values[address]

    def _find(self, path: str) -> int | None:
        address: int | None = self._root
        names = path.split("/") if path else []
        for depth, name in enumerate(names):
            is_group = address is not None and self._file.node(address).datatype is None
            links = self._links("/".join(names[:depth])) if is_group else {}
            if name not in links:
                raise MissingEntry(f"no entry {path!r}; there are {[k for k in links if k != '_types']}")
            address = links[name]
        return address

    def _is_folder(self, address: int) -> bool:
        try:
            node = self._file.node(address)
        except Exception:
            return False  # It fails again when it is read, and as one entry only.
        return node.datatype is None and "type" not in node.attributes

    def _links(self, path: str) -> dict[str, int | None]:
        """The addresses in a group, in the order of writing. `None` stands for a soft or external link."""
        links = []

        def note(name: bytes, link: h5py.h5l.LinkInfo) -> None:
            address = link.u if link.type == h5py.h5l.TYPE_HARD else None
            links.append((link.corder if link.corder_valid else 0, name.decode(), address))

        with self._file.lock:
            self._groups.id.links.iterate(note, info=True, obj_name=f"/{path}".encode())
        return {name: address for _, name, address in sorted(links)}

    def _read(self, address: int, path: str | None) -> Any:
        node = self._file.node(address)
        tag = self._attribute(node, "type")
        if node.datatype is None:
            if path is None or tag is None:
                raise JLD2Error("the file is damaged: a group stands where a value should")
            links = self._links(path).items()
            return Struct(Type(tag), {field_name(k): self._value(a, f"{path}/{k}") for k, a in links})
        if node.data is None:
            return self._attribute(node, "julia_type")
        return self._data(node) if tag is None else Struct(Type(tag), {"value": self._data(node)})

    def _attribute(self, node: Node, name: str, default: Any = None) -> Any:
        return self._data(node.attributes[name]) if name in node.attributes else default

    def _data(self, node: Node) -> Any:
        """A scalar, an array of numbers, or an array of other stored values."""
        datatype, shape = node.datatype, node.shape
        assert datatype is not None
        is_array = bool(shape) or "dimensions" in node.attributes
        if "dimensions" in node.attributes:  # HDF5 has no such shape, or the elements take no room.
            shape = tuple(self._attribute(node, "dimensions").tolist())[::-1]
        if node.shape is None:
            empty = Struct(self._value(datatype.address), {}) if datatype.address else None
            return _objects([empty] * checked_count(math.prod(shape)), shape) if shape is not None else empty
        assert shape is not None
        if is_array and datatype.kind == "number":
            return self._file.numbers(node, datatype.dtype, shape)
        size, count = datatype.size, math.prod(shape)
        data, decode = self._file.contents(node, size * count), self._decoder(datatype)
        if not is_array:
            return decode(data)
        return _objects([decode(data[i : i + size]) for i in range(0, len(data), size)], shape)

    def _decoder(self, datatype: Datatype, address: int = 0) -> Callable[[bytes], Any]:
        """Maps an element's bytes to its value. `address` is where a field's type is committed."""
        address = address or datatype.address
        if list(datatype.members) == ["name", "parameters"] and _is_sequence(datatype, "parameters"):
            name, parameters = (self._member(datatype, key) for key in datatype.members)
            return lambda data: Type(name(data), tuple(parameters(data)))
        if not address and datatype.kind == "opaque":
            return lambda data: Struct(Type(f"Int{8 * len(data)}"), {})
        if not address:
            return lambda data: self._plain(datatype, data)
        julia_type = self._value(address)
        if datatype.kind != "compound":
            return lambda data: Struct(julia_type, {"value": self._plain(datatype, data)})
        node = self._file.node(address)
        names = list(self._attribute(node, "field_names", datatype.members))
        # Before JLD2 0.4.54 the attribute had another name.
        types = node.attributes.get("field_types") or node.attributes.get("field_datatypes")
        addresses = _addresses(self._file.contents(types, 8 * len(names))) if types else [0] * len(names)
        fields = {name: self._member(datatype, name, at) for name, at in zip(names, addresses, strict=True)}
        return lambda data: Struct(julia_type, {name: decode(data) for name, decode in fields.items()})

    def _member(self, compound: Datatype, name: str, address: int = 0) -> Callable[[bytes], Any]:
        if name not in compound.members:  # Its type says everything, as that of `relu` does.
            empty = Struct(self._value(address), {})
            return lambda data: empty
        offset, datatype = compound.members[name]
        decode = self._decoder(datatype, address)
        return lambda data: decode(data[offset : offset + datatype.size])

    def _plain(self, datatype: Datatype, data: bytes) -> Any:
        match datatype.kind:
            case "number":
                [number] = np.frombuffer(data, datatype.dtype)
                return number.item() if isinstance(number, np.int64 | np.float64 | np.bool_) else number
            case "string" | "text":
                text = data if datatype.kind == "string" else self._file.heap_object(data)
                return text.decode(errors="surrogateescape")
            case "reference":
                [address] = _addresses(data)
                return self._value(address) if address else None  # Julia's `#undef`.
            case "sequence":
                return [self._value(address) for address in _addresses(self._file.heap_object(data))]
            case "compound":
                fields = {name: self._member(datatype, name)(data) for name in datatype.members}
                return Struct(Type("Core.NamedTuple"), fields)
        return data


class MissingEntry(KeyError):
    """A key that the file lacks, as opposed to one that damage has removed from some table."""


def _is_sequence(compound: Datatype, name: str) -> bool:
    return compound.members[name][1].kind == "sequence"


def _addresses(data: bytes) -> list[int]:
    return np.frombuffer(data, "<u8").tolist()


def _objects(items: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape, order="F")
