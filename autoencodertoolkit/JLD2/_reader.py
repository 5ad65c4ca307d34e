"""From the groups and datasets of a file to stored values: numbers, strings, arrays and `Struct`s."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ._format import VERSION, Cycle, JLD2Error, Struct, Type, checked_count, field_name
from ._hdf5.parsing import Datatype, File, Node

_UNFINISHED = object()


class Reader:
    """Reads each object once, so that what the file shares stays shared."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._values: dict[int, Any] = {}
        self._decoders: dict[int, Callable[[bytes], Any]] = {}
        self._version = version = self._attribute(file.node(file.root), "format_version")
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
            links = {f"{path}/{name}".lstrip("/"): target for name, target in self._file.links(address, path).items()}
            pending += reversed([link for link in links.items() if link[0] != "_types"])

    def entry(self, path: str, address: int | None) -> Any:
        """The stored value of one of `entries`."""
        return self._value(address, path)

    def is_from_julia(self, address: int | None) -> bool:
        """Whether Julia wrote the entry. Our root group comes last, so what follows it was appended."""
        return self._version is None or (self._version > 1 and (address or 0) > self._file.root)

    def has(self, name: str) -> bool:
        """Whether the root group has this link."""
        return name in self._file.links(self._file.root, "")

    def types(self) -> Iterator[Any]:
        """The types of Julia's structs in the file, as far as they can be read."""
        for address in self._file.links(self._find("_types") or 0, "_types").values() if self.has("_types") else ():
            with suppress(JLD2Error):
                yield self._value(address)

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
            node = self._file.node(address)
            if node.shape != () or not node.datatype or node.datatype.kind != "compound":
                raise JLD2Error("it holds a cycle of references")
            return Cycle(lambda: self._value(address))
        return self._values[address]

    def _find(self, path: str) -> int | None:
        address: int | None = self._file.root
        names = path.split("/") if path else []
        for depth, name in enumerate(names):
            links = {} if address is None else self._file.links(address, "/".join(names[:depth]))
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

    def _read(self, address: int, path: str | None) -> Any:
        node = self._file.node(address)
        tag = self._attribute(node, "type")
        if node.datatype is None:
            if tag is None or (path is None and node.indexed):
                raise JLD2Error("the file is damaged: a group stands where a value should")
            links = self._file.links(address, path or "").items()
            fields = {field_name(name): self._value(at, path and f"{path}/{name}") for name, at in links}
            return Struct(Type(tag), fields, for_python=True)
        if node.data is None:
            return self._attribute(node, "julia_type")
        value = self._data(node)  # even if Python has its own, so that no damage goes unnoticed
        if "python" in node.attributes:
            return self._attribute(node, "python")
        return value if tag is None else Struct(Type(tag), {"value": value}, for_python=True)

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
        if is_array and (part := self._part_of_complex(datatype)) is not None:
            pairs = self._file.numbers(node, np.dtype([("re", part), ("im", part)]), shape)
            return pairs.view(f"c{datatype.size}") if part in ("f4", "f8") else pairs["re"] + 1j * pairs["im"]
        size, count = datatype.size, math.prod(shape)
        data, decode = self._file.contents(node, size * count), self._decoder(datatype)
        if not is_array:
            return decode(data)
        return _objects([decode(data[i : i + size]) for i in range(0, len(data), size)], shape)

    def _part_of_complex(self, datatype: Datatype) -> np.dtype | None:
        """The type of the two parts, if it is a complex number of plain ones."""
        kinds = [member.kind for _, member in datatype.members.values()]
        if kinds == ["number"] * 2 and datatype.address and self._value(datatype.address).name == "Base.Complex":
            return datatype.members["re"][1].dtype
        return None

    def _decoder(self, datatype: Datatype, address: int = 0) -> Callable[[bytes], Any]:
        """Maps an element's bytes to its value. `address` is where a field's type is committed."""
        if not (address := address or datatype.address):
            return self._new_decoder(datatype, 0)
        if address not in self._decoders:
            self._decoders[address] = self._new_decoder(datatype, address)
        return self._decoders[address]

    def _new_decoder(self, datatype: Datatype, address: int) -> Callable[[bytes], Any]:
        if list(datatype.members) == ["name", "parameters"] and _is_sequence(datatype, "parameters"):
            name, parameters = (self._member(datatype, key) for key in datatype.members)
            return lambda data: Type(name(data), tuple(parameters(data)))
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
            case "integer":
                return int.from_bytes(data, "little", signed=datatype.dtype.kind == "i")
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
