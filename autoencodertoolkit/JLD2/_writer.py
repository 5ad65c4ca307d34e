"""From Julia's values to the objects of a file.

JLD2 reads a field from a reference as readily as from the struct itself. So only numbers and strings lie inside
their struct here, and every other value is an object of its own, which keeps its identity.
"""

from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from ._format import SIGNATURE, VERSION, Struct, Type, link_name
from ._hdf5 import encoding
from ._hdf5.encoding import OPAQUE, REFERENCE, REFERENCES, TEXT, Data, Datatype, reference
from ._values import STRING, Boxed, Elements, Noted, group, is_long_tuple, julia_type, symbol, tuple_of, type_of

_HEADER = SIGNATURE + b"0.2.0\0 (autoencodertoolkit)\0"
_DATATYPE = encoding.compound({"name": TEXT, "parameters": REFERENCES})
_WRITTEN_AS = {"Base.Dict": julia_type("JLD2.SerializedDict"), "Base.GMP.BigInt": STRING}


def write(stream: BinaryIO, entries: Mapping[str, Any]) -> None:
    """Writes a whole file. A slash in a name makes a folder."""
    output = encoding.Output(stream)
    writer, root = _Writer(output), dict[str, Any]()
    for key, value in entries.items():
        *folders, name = key.split("/")
        folder = root
        for part in folders:
            folder = folder.setdefault(part, {})
        folder[name] = writer.address(value)
    root["_types"] = {f"{index:08}": address for index, address in enumerate(writer.types, 1)}

    def links(folder: dict[str, Any]) -> dict[str, int]:
        return {name: output.group(links(at), {}) if isinstance(at, dict) else at for name, at in folder.items()}

    output.finish(_HEADER, output.group(links(root), {"format_version": _number(VERSION)}))


class _Writer:
    """Writes each value and each type once.

    Attributes:
        types: The addresses of the committed types.
    """

    def __init__(self, output: encoding.Output) -> None:
        self._output = output
        # Each table keeps the objects alive whose `id` it uses.
        self._addresses: dict[int, tuple[Any, int]] = {}
        self._ghosts: dict[int, tuple[Any, bool]] = {}
        self._committed: dict[tuple[Type, Datatype], int] = {}
        self._texts: dict[str, bytes] = {}
        # The type of types is its own type, so it has to know its address.
        itself = self._text("Core.DataType") + bytes(REFERENCES.size)
        self._type_of_types = encoding.committed(output.end, _DATATYPE.size)
        self.types = [output.commit(_DATATYPE, {"julia_type": Data(self._type_of_types, (), itself)})]

    def address(self, value: Any) -> int:
        if isinstance(value, Boxed):
            return self.address(value.value)
        if id(value) not in self._addresses:
            self._addresses[id(value)] = value, self._object(value)
        return self._addresses[id(value)][1]

    def _object(self, value: Any) -> int:
        attributes: dict[str, Data] = {}
        if isinstance(value := self._with_notes(value), Noted):
            note = value.python
            attributes = {"type": self._element(note)} if isinstance(note, str) else {"python": self._pointer(note)}
        while isinstance(value, Noted):
            value = value.value
        if isinstance(value, Struct) and value.for_python:
            links = {link_name(name): self.address(field) for name, field in value.fields.items()}
            return self._output.group(links, {"type": self._element(value.type.name)})
        if isinstance(value, Elements) and not _is_text(value):
            attributes["julia_type"] = self._pointer(value.element_type)
        return self._output.dataset(self._data(value), attributes)

    def _with_notes(self, value: Any) -> Any:
        """A field without data is left out, and its note with it. Then Python gets all the fields in a group."""
        fields = value.fields if isinstance(value, Struct) and not value.for_python else {}
        if any(self._is_ghost(field) and _has_notes(field) for field in fields.values()):
            return Noted(value, group(value.type.name, fields))
        return value

    def _data(self, value: Any) -> Data:
        match value:
            case Type():
                parameters = b"".join(reference(self.address(_parameter(p))) for p in value.parameters)
                listed = self._output.in_heap(parameters, len(value.parameters)) if parameters else bytes(16)
                return Data(self._type_of_types, (), self._text(value.name) + listed)
            case Struct():
                return self._struct(value)
            case Elements():
                datatype, element = (TEXT, self._element) if _is_text(value) else (REFERENCE, self._pointer)
                contents = b"".join(bytes(element(item).contents) for item in value.items)
                items = np.frombuffer(contents, f"V{datatype.size}")
                return Data(datatype, value.shape, items.reshape(value.shape, order="F"))
            case np.ndarray() if value.dtype.kind == "c":
                part = encoding.number(value.real.dtype)
                datatype = encoding.compound({"re": part, "im": part})
                address = self._commit(type_of(value).parameters[0], datatype, {})
                return Data(encoding.committed(address, datatype.size), value.shape, value)
            case np.ndarray():
                return Data(encoding.number(value.dtype), value.shape, value)
        return self._element(value)

    def _struct(self, struct: Struct) -> Data:
        members = {name: self._element(field) for name, field in struct.fields.items() if not self._is_ghost(field)}
        if not members:
            return Data(encoding.committed(self._commit(struct.type, OPAQUE, struct.fields), OPAQUE.size), None, b"")
        datatype = encoding.compound({name: member.datatype for name, member in members.items()})
        if struct.type.name in ("Core.Symbol", "Base.GMP.BigInt") or is_long_tuple(struct.type):
            datatype = members["value"].datatype
        address = self._commit(struct.type, datatype, struct.fields)
        contents = b"".join(bytes(member.contents) for member in members.values())
        return Data(encoding.committed(address, datatype.size), (), contents)

    def _element(self, value: Any) -> Data:
        if isinstance(value, str):
            return Data(TEXT, (), self._text(value))
        return _number(value) if isinstance(value, int | float | np.generic) else self._pointer(value)

    def _pointer(self, value: Any) -> Data:
        return Data(REFERENCE, (), reference(self.address(value)))

    def _text(self, text: str) -> bytes:
        if text not in self._texts:
            encoded = text.encode(errors="surrogateescape")
            self._texts[text] = self._output.in_heap(encoded, len(encoded))
        return self._texts[text]

    def _commit(self, kind: Type, datatype: Datatype, fields: Mapping[str, Any]) -> int:
        """The address at which JLD2 finds the Julia type of a datatype."""
        if (kind, datatype) not in self._committed:
            attributes = {"julia_type": self._data(kind)}
            written = type_of(fields["value"]) if is_long_tuple(kind) else _WRITTEN_AS.get(kind.name)
            if written:
                attributes["written_type"] = self._data(written)
            if datatype is OPAQUE:
                attributes["empty"] = _number(np.uint8(1))
            elif any(map(self._is_ghost, fields.values())):
                types = (self._commit(type_of(f), OPAQUE, {}) if self._is_ghost(f) else 0 for f in fields.values())
                attributes["field_types"] = Data(REFERENCE, (len(fields),), b"".join(map(reference, types)))
                attributes["field_names"] = Data(TEXT, (len(fields),), b"".join(map(self._text, fields)))
            self._committed[kind, datatype] = self._output.commit(datatype, attributes)
            self.types.append(self._committed[kind, datatype])
        return self._committed[kind, datatype]

    def _is_ghost(self, value: Any) -> bool:
        """Whether its type says everything, as that of `relu` does."""
        if not isinstance(value, Struct):
            return isinstance(value, Noted) and self._is_ghost(value.value)
        if id(value) not in self._ghosts:
            self._ghosts[id(value)] = value, all(map(self._is_ghost, value.fields.values()))
        return self._ghosts[id(value)][1]


def _is_text(elements: Elements) -> bool:
    return elements.element_type is STRING and not any(isinstance(item, Noted) for item in elements.items)


def _has_notes(ghost: Any) -> bool:
    return isinstance(ghost, Noted) or any(map(_has_notes, ghost.fields.values()))


def _number(value: Any) -> Data:
    number = np.asarray(value)
    return Data(encoding.number(number.dtype), (), number.tobytes())


def _parameter(parameter: Any) -> Any:
    if isinstance(parameter, tuple):
        return tuple_of(list(map(symbol, parameter)))
    return symbol(parameter) if isinstance(parameter, str) else parameter
