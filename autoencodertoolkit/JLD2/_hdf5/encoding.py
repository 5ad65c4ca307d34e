"""Writes HDF5's objects one after another, with the very datatypes that JLD2 compares them to."""

import struct
import zlib
from collections.abc import Mapping
from typing import BinaryIO, NamedTuple

import numpy as np

from . import HEADER_SIZE, SUPERBLOCK, UNDEFINED, Message
from .checksums import column_blocks, lookup3

_SUPERBLOCK_SIZE, _LEAST_HEAP = 48, 4096
_FLOATS = {2: (10, 5), 4: (23, 8), 8: (52, 11)}  # the bits of the mantissa and of the exponent


class Datatype(NamedTuple):
    """The message that describes an element of `size` bytes, or that points to a `committed` description."""

    message: bytes
    size: int
    committed: bool = False


class Data(NamedTuple):
    """What a dataset or an attribute holds.

    Attributes:
        shape: In Julia's order, the reverse of HDF5's. `None` for a value without data.
        contents: Its bytes, or for a dataset an array with the same bytes in column-major order.
    """

    datatype: Datatype
    shape: tuple[int, ...] | None
    contents: bytes | np.ndarray


def _datatype(kind: int, bits: int, size: int, properties: bytes = b"") -> Datatype:
    return Datatype(struct.pack("<II", 0x30 | kind | bits << 8, size) + properties, size)


def number(dtype: np.dtype) -> Datatype:
    """The datatype of little-endian numbers (IV.A.2.d)."""
    size, precision = dtype.itemsize, struct.pack("<HH", 0, 8 * dtype.itemsize)
    if dtype.kind != "f":
        return _datatype(4 if dtype.kind == "b" else 0, 8 if dtype.kind == "i" else 0, size, precision)
    mantissa, exponent = _FLOATS[size]
    fields = struct.pack("<4BI", mantissa, exponent, 0, mantissa, 2 ** (exponent - 1) - 1)
    return _datatype(1, 0x20 | (8 * size - 1) << 8, size, precision + fields)


def compound(members: Mapping[str, Datatype]) -> Datatype:
    """The datatype of a struct without padding."""
    size, offset, properties = sum(member.size for member in members.values()), 0, list[bytes]()
    for name, member in members.items():
        properties += name.encode(), b"\0", offset.to_bytes(1 if size < 256 else 2, "little"), member.message
        offset += member.size
    return _datatype(6, len(members), size, b"".join(properties))


OPAQUE, REFERENCE = _datatype(5, 0, 1), _datatype(7, 0, 8)
TEXT = _datatype(9, 0x111, 16, number(np.dtype("u1")).message)
REFERENCES = _datatype(9, 0, 16, REFERENCE.message)


def reference(address: int) -> bytes:
    """An element of the datatype `REFERENCE`."""
    return address.to_bytes(8, "little")


def committed(address: int, size: int) -> Datatype:
    """The datatype that is described at `address`."""
    return Datatype(b"\x03\x02" + reference(address), size, True)


class Output:
    """A file that grows at its end. Each method that writes an object returns its address."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        stream.write(bytes(HEADER_SIZE + _SUPERBLOCK_SIZE))
        self.end = _SUPERBLOCK_SIZE
        self._heap, self._heap_size, self._heap_count = 0, 0, 0
        self._heap_objects = bytearray()

    def dataset(self, data: Data, attributes: Mapping[str, Data]) -> int:
        """Writes one value inside its header, which has a checksum, or an array before it, with checksums of ours."""
        if isinstance(data.contents, bytes) or not data.contents.size:
            contents = bytes(data.contents)
            layout = struct.pack("<BBH", 4, 0, len(contents)) + contents
        else:
            layout = struct.pack("<BBQQ", 4, 1, self.end, data.contents.nbytes)
            checksums = np.array(self._array(data.contents), "<u4")
            attributes = {**attributes, "crc32": Data(number(checksums.dtype), checksums.shape, checksums.tobytes())}
        return self._header(
            attributes,
            _message(Message.FILL_VALUE, b"\x03\x09"),
            _message(Message.DATASPACE, _dataspace(data.shape)),
            _message(Message.DATATYPE, data.datatype.message, 3 if data.datatype.committed else 1),
            _message(Message.LAYOUT, layout),
        )

    def commit(self, datatype: Datatype, attributes: Mapping[str, Data]) -> int:
        """Writes a datatype as an object of its own."""
        return self._header(attributes, _message(Message.DATATYPE, datatype.message, 64))

    def group(self, links: Mapping[str, int], attributes: Mapping[str, Data]) -> int:
        """Writes a group, with room at its end for the continuation by which Julia appends to it."""
        names = ((name.encode(), address) for name, address in links.items())
        return self._header(
            attributes,
            _message(Message.LINK_INFO, struct.pack("<xxQQ", UNDEFINED, UNDEFINED)),
            _message(Message.GROUP_INFO, bytes(2)),
            *(_message(Message.LINK, struct.pack("<BBBH", 1, 0x11, 1, len(n)) + n + reference(a)) for n, a in names),
            last=_message(Message.NIL, bytes(16)),
        )

    def in_heap(self, contents: bytes, length: int) -> bytes:
        """An element of `TEXT` or `REFERENCES` for `length` items. The object's spare field gets a CRC-32 (III.E)."""
        padded = contents + bytes(-len(contents) % 8)
        needed = 16 + 16 + len(padded) + 16  # the headers of the heap, the object and the free space
        if len(self._heap_objects) + needed > self._heap_size:
            self._close_heap()
            self._heap_size, self._heap_count = max(needed, _LEAST_HEAP), 0
            self._heap = self._append(bytes(self._heap_size))
        self._heap_count += 1
        checksum = zlib.crc32(contents, self._heap_count)
        self._heap_objects += struct.pack("<HHIQ", self._heap_count, 1, checksum, len(contents)) + padded
        return struct.pack("<IQI", length, self._heap, self._heap_count)

    def finish(self, signature: bytes, root: int) -> None:
        """Writes the start of the file (II.A)."""
        self._close_heap()
        fields = struct.pack("<4B4Q", 2, 8, 8, 0, HEADER_SIZE, UNDEFINED, HEADER_SIZE + self.end, root)
        self._stream.seek(0)
        self._stream.write(signature.ljust(HEADER_SIZE, b"\0") + _sealed(SUPERBLOCK + fields))

    def _array(self, array: np.ndarray) -> list[int]:
        checksums = []
        for columns in column_blocks(array.shape[-1], array.nbytes):
            block = np.ascontiguousarray(array[..., columns.start : columns.stop].T).reshape(-1).view(np.uint8).data
            self._append(block)
            checksums.append(zlib.crc32(block))
        return checksums

    def _close_heap(self) -> None:
        if self._heap_objects:
            free = struct.pack("<8xQ", self._heap_size - 16 - len(self._heap_objects))
            self._stream.seek(HEADER_SIZE + self._heap)
            self._stream.write(struct.pack("<4sIQ", b"GCOL", 1, self._heap_size) + self._heap_objects + free)
            self._stream.seek(HEADER_SIZE + self.end)
            self._heap_objects.clear()

    def _header(self, attributes: Mapping[str, Data], *messages: bytes, last: bytes = b"") -> int:
        body = b"".join([*messages, *(_attribute(name, data) for name, data in attributes.items()), last])
        return self._append(_sealed(struct.pack("<4sBBI", b"OHDR", 2, 2, len(body)) + body))

    def _append(self, contents: bytes | memoryview) -> int:
        address, self.end = self.end, self.end + len(contents)
        self._stream.write(contents)
        return address


def _sealed(contents: bytes) -> bytes:
    return contents + lookup3(contents).to_bytes(4, "little")


def _message(kind: Message, body: bytes, flags: int = 0) -> bytes:
    return struct.pack("<BHB", kind, len(body), flags) + body


def _dataspace(shape: tuple[int, ...] | None) -> bytes:
    sizes = shape or ()
    return struct.pack(f"<4B{len(sizes)}Q", 2, len(sizes), 0, 2 if shape is None else bool(shape), *sizes[::-1])


def _attribute(name: str, data: Data) -> bytes:
    parts = f"{name}\0".encode(), data.datatype.message, _dataspace(data.shape)
    sizes = struct.pack("<BB3H", 2, data.datatype.committed, *map(len, parts))
    return _message(Message.ATTRIBUTE, b"".join([sizes, *parts, bytes(data.contents)]))
