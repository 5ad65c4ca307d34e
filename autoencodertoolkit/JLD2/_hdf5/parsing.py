"""Reads HDF5's object headers, datatypes and data, and checks them."""

import io
import math
import os
import threading
import zlib
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from ..._core.inputs.arrays import aligned_copy, aligned_empty
from .._format import JLD2Error
from . import HEADER_SIZE, SUPERBLOCK, UNDEFINED, Message
from .checksums import column_blocks, lookup3
from .filters import Filter, known, undo

_BEST_COMPRESSION = 1032  # Deflate's limit.
_SPARE_BYTES = 1 << 28  # What all the arrays of a file together may declare beyond that.


class Cursor(io.BytesIO):
    """Bytes that are read from front to back, and never past their end."""

    def take(self, size: int) -> bytes:
        data = self.read(size)
        if len(data) != size:
            raise JLD2Error("the file is damaged: a record ends early")
        return data

    def uint(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def name(self) -> str:
        return b"".join(iter(lambda: self.take(1), b"\0")).decode()

    def remaining(self) -> int:
        return len(self.getvalue()) - self.tell()


@dataclass
class Datatype:
    """The layout of one element.

    Attributes:
        kind: `number`, a longer `integer`, `string`, `opaque`, `compound`, `reference`, or in the heap
            `sequence` and `text`.
        size: Its bytes in the file.
        dtype: That of a number, or of an integer's half.
        members: The offset and type of a compound's fields, or of a sequence's `item`.
        address: Where the type is committed, which is where JLD2 describes it. Zero if it is not.
    """

    kind: str
    size: int
    dtype: np.dtype = field(default_factory=lambda: np.dtype("V"))
    members: dict[str, tuple[int, "Datatype"]] = field(default_factory=dict)
    address: int = 0


@dataclass
class Node:
    """A dataset or an attribute. A group has no `datatype`, and a committed type has no `data`.

    Attributes:
        shape: In Julia's order, the reverse of HDF5's. `None` for a value without data.
        data: The bytes themselves, or their address and size.
        filters: What compressed them, in order.
        links: A group's addresses by name. `None` stands for a soft or external link.
        indexed: Whether the group keeps its links in a tree instead.
    """

    datatype: Datatype | None = None
    shape: tuple[int, ...] | None = None
    data: bytes | tuple[int, int] | None = None
    filters: list[Filter] = field(default_factory=list)
    attributes: dict[str, "Node"] = field(default_factory=dict)
    links: dict[str, int | None] = field(default_factory=dict)
    indexed: bool = False


class File:
    """The objects of an open file, by address.

    Attributes:
        root: The address of the root group.
    """

    def __init__(self, stream: BinaryIO, pool: Executor) -> None:
        self._stream, self._pool = stream, pool
        self._size = stream.seek(0, os.SEEK_END) - HEADER_SIZE
        self._lock = threading.Lock()
        self._nodes: dict[int, Node] = {}
        self._datatypes: dict[int, Datatype] = {}
        self._heaps: dict[int, dict[int, tuple[int, bytes]]] = {}
        self._spare = _SPARE_BYTES
        superblock = self._read(0, 48)
        if not superblock.startswith(SUPERBLOCK):
            raise JLD2Error("the file is damaged: its superblock is missing")
        _verify(superblock)
        end, self.root = np.frombuffer(superblock, "<u8", 2, 28).tolist()
        if end > HEADER_SIZE + self._size:
            raise JLD2Error(f"the file is truncated: it has {HEADER_SIZE + self._size} of {end} bytes")

    def node(self, address: int) -> Node:
        """The object whose header is at `address` (IV.A.2)."""
        if address not in self._nodes:
            messages, chunks = self._messages(address)
            node = self._parse(messages)
            if isinstance(node.data, tuple) and node.datatype and node.shape:
                self._check(node.data[0], node.data[1] if node.filters else node.datatype.size * math.prod(node.shape))
            for chunk in chunks:
                _verify(chunk)
            self._nodes[address] = node
        return self._nodes[address]

    def links(self, address: int, path: str) -> dict[str, int | None]:
        """The links of the group at `address` and `path`, in the order of writing.

        Only the HDF5 library puts them in a tree, as it did for format version 1, so h5py reads that.
        """
        node = self.node(address)
        if node.indexed:
            import h5py

            links = []

            def note(name: bytes, link: h5py.h5l.LinkInfo) -> None:
                target = link.u if link.type == h5py.h5l.TYPE_HARD else None
                links.append((link.corder if link.corder_valid else 0, name.decode(), target))

            with self._lock, h5py.File(self._stream, "r") as file:
                file.id.links.iterate(note, info=True, obj_name=f"/{path}".encode())
            node.links, node.indexed = {name: target for _, name, target in sorted(links)}, False
        return node.links

    def heap_object(self, element: bytes) -> bytes:
        """The contents of a `sequence` or `text` element (III.E)."""
        pointer = Cursor(element)
        length, address, index = pointer.uint(4), pointer.uint(8), pointer.uint(4)
        if length == 0:
            return b""
        if address not in self._heaps:
            start = Cursor(self._read(address, 16))
            if start.take(8)[:4] != b"GCOL":
                raise JLD2Error("the file is damaged: a heap is missing")
            heap, objects = Cursor(self._read(address, start.uint(8))[16:]), {}
            while heap.remaining() >= 16 and (number := heap.uint(2)):
                _, checksum, size = heap.uint(2), heap.uint(4), heap.uint(8)
                objects[number] = checksum, heap.take(size)
                heap.read(-size % 8)
            self._heaps[address] = objects
        checksum, contents = self._heaps[address][index]
        if checksum and checksum != zlib.crc32(contents, index):  # Other programs leave the field zero.
            raise _mismatch("a string or a type")
        return contents

    def contents(self, node: Node, size: int) -> bytes:
        """The data of a node, whose shape and type declare `size` bytes."""
        if "crc32" in node.attributes:
            return b"".join(self._block(node, index, columns) for index, columns in enumerate(self._blocks(node)))
        data = self._read(*node.data) if isinstance(node.data, tuple) else node.data or b""
        if node.filters and size:
            if (excess := max(0, size - _BEST_COMPRESSION * len(data))) > self._spare:
                raise JLD2Error(f"it declares a size of {size} bytes, too many to unpack from {len(data)}")
            self._spare -= excess
            data = undo(node.filters, data, size)
        if len(data) < size:
            raise JLD2Error(f"the file is damaged: it declares a size of {size} bytes, and holds {len(data)}")
        return data[:size]

    def numbers(self, node: Node, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        """A column-major array of the file, as a row-major one that JAX can adopt without copying.

        Transposing takes longer than reading, so the pool fills a large array.
        """
        size = math.prod(shape) * dtype.itemsize
        whole = isinstance(node.data, tuple) and node.data[1] == size and shape == node.shape and not node.filters
        if not (size and whole and len(blocks := self._blocks(node)) > 1):
            return aligned_copy(np.frombuffer(self.contents(node, size), dtype).reshape(shape, order="F"))
        result = aligned_empty(shape, dtype)

        def transpose(index: int, columns: range) -> None:
            target = result[..., columns.start : columns.stop]
            block = np.frombuffer(self._block(node, index, columns), dtype).reshape(-1, math.prod(shape[:-1]))
            if block.strides[0] % 1024 == 0:  # Columns so far apart evict each other from the processor's cache.
                block = np.pad(block, ((0, 0), (0, 16)), "empty")[:, :-16]
            target[...] = block.reshape(target.shape[::-1]).T

        list(self._pool.map(transpose, range(len(blocks)), blocks))
        return result

    def _blocks(self, node: Node) -> list[range]:
        assert node.shape and isinstance(node.data, tuple)
        return column_blocks(node.shape[-1], node.data[1], len(_checksums(node)) // 4 or None)

    def _block(self, node: Node, index: int, columns: range) -> bytes:
        assert node.shape and isinstance(node.data, tuple)
        address, column = node.data[0], node.data[1] // node.shape[-1]
        data, checksums = self._read(address + columns.start * column, len(columns) * column), _checksums(node)
        if checksums and zlib.crc32(data).to_bytes(4, "little") != checksums[4 * index : 4 * index + 4]:
            raise _mismatch("an array")
        return data

    def _check(self, address: int, size: int) -> None:
        if size and address + size > self._size:
            raise JLD2Error(f"the file is damaged: it declares a size of {size} bytes beyond its end")

    def _read(self, address: int, size: int) -> bytes:
        if size == 0:
            return b""
        self._check(address, size)
        with self._lock:
            self._stream.seek(HEADER_SIZE + address)
            return self._stream.read(size)

    def _messages(self, address: int) -> tuple[list[tuple[int, bool, Cursor]], list[bytes]]:
        """The kind of each message of a header, whether it is shared, and its body; and its chunks (IV.A.1.b)."""
        signature = self._read(address, 6)
        if signature[:5] != b"OHDR\x02":
            raise JLD2Error("the file is damaged: a reference leads nowhere")
        flags = signature[5]
        start, width = 6 + (16 if flags & 32 else 0) + (4 if flags & 16 else 0), 1 << (flags & 3)
        size = start + width + Cursor(self._read(address + start, width)).uint(width) + 4
        chunks, seen = [self._read(address, size)], {address}
        messages, order = [], 2 if flags & 4 else 0
        for chunk in chunks:
            rest = Cursor(chunk[start + width if chunk is chunks[0] else 4 : -4])
            while rest.remaining() >= 4 + order:
                kind, size, shared = rest.uint(1), rest.uint(2), rest.uint(1) & 2
                body = Cursor(rest.take(order + size)[order:])
                if kind != Message.CONTINUATION:
                    messages.append((kind, bool(shared), body))
                elif (address := body.uint(8)) in seen:
                    raise JLD2Error("the file is damaged: a header continues in a cycle")
                else:
                    seen.add(address)
                    chunks.append(self._read(address, body.uint(8)))
        return messages, chunks

    def _parse(self, messages: list[tuple[int, bool, Cursor]]) -> Node:
        node, links, skipped = Node(), [], 0
        for kind, shared, body in messages:
            match kind:
                case Message.DATASPACE:
                    node.shape = _shape(body)
                case Message.DATATYPE:
                    node.datatype = self._committed(body) if shared else _datatype(body)
                case Message.LAYOUT:
                    node.data, skipped = _layout(body)
                case Message.FILTERS:
                    node.filters = _filters(body)
                case Message.ATTRIBUTE:
                    node.attributes.update([self._attribute(body)])
                case Message.LINK:
                    links.append(_link(body))
                case Message.LINK_INFO:
                    body.take(8 * (body.take(2)[1] & 1))
                    node.indexed = body.uint(8) != UNDEFINED
                case Message.SYMBOL_TABLE:
                    node.indexed = True
                case Message.EXTERNAL_FILES:
                    raise JLD2Error("its data is in another file, which is never opened")
        node.filters = [used for position, used in enumerate(node.filters) if not skipped >> position & 1]
        node.links = {name: target for _, name, target in sorted(links, key=lambda link: link[0])}
        return node

    def _committed(self, pointer: Cursor) -> Datatype:
        # Only the type: the attributes of `DataType` are of type `DataType`.
        pointer.take(2)
        if (address := pointer.uint(8)) not in self._datatypes:
            messages, chunks = self._messages(address)
            _verify(chunks[0])
            [datatype] = (_datatype(body) for kind, _, body in messages if kind == Message.DATATYPE)
            datatype.address = address
            self._datatypes[address] = datatype
        return self._datatypes[address]

    def _attribute(self, body: Cursor) -> tuple[str, Node]:
        version, shared = body.uint(1), body.uint(1) & 1
        sizes = [body.uint(2) for _ in range(3)]
        body.take(version == 3)
        name, datatype, shape = (Cursor(body.take(n + (-n % 8 if version == 1 else 0))) for n in sizes)
        parse = self._committed if shared else _datatype
        return name.name(), Node(parse(datatype), _shape(shape), body.read())


def _mismatch(part: str) -> JLD2Error:
    return JLD2Error(f"the file is damaged: {part} does not match its checksum")


def _verify(chunk: bytes) -> None:
    if lookup3(chunk[:-4]).to_bytes(4, "little") != chunk[-4:]:
        raise _mismatch("a header")


def _checksums(node: Node) -> bytes:
    data = node.attributes["crc32"].data if "crc32" in node.attributes else b""
    assert isinstance(data, bytes)
    return data


def _link(body: Cursor) -> tuple[int, str, int | None]:
    """A link's place in the order of creation, its name and its address (IV.A.2.g)."""
    flags = body.take(2)[1]
    kind, order, _ = body.uint(flags >> 3 & 1), body.uint(8 * (flags >> 2 & 1)), body.take(flags >> 4 & 1)
    return order, body.take(body.uint(1 << (flags & 3))).decode(), None if kind else body.uint(8)


def _shape(body: Cursor) -> tuple[int, ...] | None:
    version, ndim, _, kind = body.take(4)
    body.take(4 if version == 1 else 0)
    return None if kind == 2 else tuple(body.uint(8) for _ in range(ndim))[::-1]


def _datatype(body: Cursor) -> Datatype:
    kind, bits, size = body.uint(1) & 15, body.uint(3), body.uint(4)
    match kind:
        case 0 | 1 | 4:
            body.take(12 if kind == 1 else 4)
            code = {0: "i" if bits & 8 else "u", 1: "f", 4: "b"}[kind]
            if size > 8:
                return Datatype("integer", size, np.dtype(f"{code}8"))
            return Datatype("number", size, np.dtype(f"{'<>'[bits & 1]}{code}{size}"))
        case 3:
            return Datatype("string", size)
        case 5:
            body.take(bits & 255)
            return Datatype("opaque", size)
        case 6:
            width = (size.bit_length() + 7) // 8
            members = {body.name(): (body.uint(width), _datatype(body)) for _ in range(bits & 0xFFFF)}
            return Datatype("compound", size, members=members)
        case 7:
            return Datatype("reference", size)
        case 9:
            return Datatype("text" if bits & 1 else "sequence", size, members={"item": (0, _datatype(body))})
    raise JLD2Error(f"it has an HDF5 datatype of class {kind}, which JLD2 does not write")


def _layout(body: Cursor) -> tuple[bytes | tuple[int, int], int]:
    """The data or its place, and a bit for each filter that was skipped."""
    match tuple(body.take(2)):
        case (3 | 4, 0):
            return body.take(body.uint(2)), 0
        case (3 | 4, 1):
            return (body.uint(8), body.uint(8)), 0
        case (4, 2):  # JLD2 compresses an array as one chunk.
            _, ndim, width = body.take(3)
            body.take(ndim * width)
            if body.uint(1) == 1:
                size, skipped, address = body.uint(8), body.uint(4), body.uint(8)
                return (address, size), skipped
    raise JLD2Error("its declared size is spread over chunks or other files, which JLD2 does not write")


def _filters(body: Cursor) -> list[Filter]:
    found = []
    for _ in range(body.take(2)[1]):
        number = known(body.uint(2))
        name_size, _, count = body.uint(2 * (number > 255)), body.take(2), body.uint(2)
        body.take(name_size)
        found.append((number, tuple(body.uint(4) for _ in range(count))))
    return found
