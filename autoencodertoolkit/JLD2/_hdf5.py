"""HDF5's object headers, datatypes and data, as far as JLD2 uses them.

h5py cannot do this part. Its C library refuses JLD2's compressed arrays and empty strings, cannot convert the
lists of references that spell a Julia type, and trusts lengths that no checksum covers. Here each read is
checked against the size of the file, and there is no code that could open another file or a plugin.
Sections are those of the HDF5 File Format Specification, version 3.
"""

import bz2
import io
import math
import os
import threading
import zlib
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, BinaryIO

import numpy as np

from .._core.inputs.arrays import aligned_copy, aligned_empty
from ._format import HEADER_SIZE, JLD2Error

_DECOMPRESSORS: dict[int, Any] = {1: zlib.decompressobj, 307: bz2.BZ2Decompressor}
_BEST_COMPRESSION = 1032  # Deflate's limit.
_BLOCK_BYTES = 1 << 20


class _Message(IntEnum):
    DATASPACE = 1
    DATATYPE = 3
    EXTERNAL_FILES = 7
    LAYOUT = 8
    FILTERS = 11
    ATTRIBUTE = 12
    CONTINUATION = 16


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
        kind: `number`, `string`, `opaque`, `compound`, `reference`, or `sequence` and `text` in the heap.
        size: Its bytes in the file.
        dtype: That of a number.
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
        filter: The number of the filter that compressed them.
    """

    datatype: Datatype | None = None
    shape: tuple[int, ...] | None = None
    data: bytes | tuple[int, int] | None = None
    filter: int = 0
    attributes: dict[str, "Node"] = field(default_factory=dict)


class File:
    """The objects of an open file, by address.

    Attributes:
        lock: To hold while moving the position of the stream.
    """

    def __init__(self, stream: BinaryIO, pool: Executor) -> None:
        self._stream, self._pool = stream, pool
        self._pending: list[Future[None]] = []
        self._size = stream.seek(0, os.SEEK_END) - HEADER_SIZE
        self.lock = threading.Lock()
        self._nodes: dict[int, Node] = {}
        self._heaps: dict[int, dict[int, bytes]] = {}

    def node(self, address: int) -> Node:
        """The object whose header is at `address` (IV.A.2)."""
        if address not in self._nodes:
            node = Node()
            for kind, shared, body in self._messages(address):
                match kind:
                    case _Message.DATASPACE:
                        node.shape = _shape(body)
                    case _Message.DATATYPE:
                        node.datatype = self._committed(body) if shared else _datatype(body)
                    case _Message.LAYOUT:
                        node.data = _layout(body)
                    case _Message.FILTERS:
                        node.filter = _filter(body)
                    case _Message.ATTRIBUTE:
                        node.attributes.update([self._attribute(body)])
                    case _Message.EXTERNAL_FILES:
                        raise JLD2Error("its data is in another file, which is never opened")
            self._nodes[address] = node
        return self._nodes[address]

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
                heap.take(6)
                objects[number] = heap.take(size := heap.uint(8))
                heap.read(-size % 8)
            self._heaps[address] = objects
        return self._heaps[address][index]

    def contents(self, node: Node, size: int) -> bytes:
        """The data of a node, whose shape and type declare `size` bytes."""
        data = self._read(*node.data) if isinstance(node.data, tuple) else node.data or b""
        if node.filter and 0 < size <= _BEST_COMPRESSION * len(data):
            data = _DECOMPRESSORS[node.filter]().decompress(data, size)
        if len(data) < size:
            raise JLD2Error(f"the file is damaged: it declares a size of {size} bytes, and holds {len(data)}")
        return data[:size]

    def numbers(self, node: Node, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        """A column-major array of the file, as a row-major one that JAX can adopt without copying.

        Transposing takes longer than reading, so the pool fills a large array. See `wait`.
        """
        size = math.prod(shape) * dtype.itemsize
        if node.filter or size <= _BLOCK_BYTES or not isinstance(node.data, tuple) or node.data[1] != size:
            return aligned_copy(np.frombuffer(self.contents(node, size), dtype).reshape(shape, order="F"))
        address = node.data[0]
        self._check(address, size)
        result, column = aligned_empty(shape, dtype), size // shape[-1]
        step = max(128, _BLOCK_BYTES // column)

        def transpose(start: int) -> None:
            target = result[..., start : start + step]
            data = self._read(address + start * column, target.nbytes)
            block = np.frombuffer(data, dtype).reshape(target.shape[-1], -1)
            if column % 1024 == 0:  # Columns so far apart evict each other from the processor's cache.
                block = np.pad(block, ((0, 0), (0, 16)), "empty")[:, :-16]
            target[...] = block.reshape(target.shape[::-1]).T

        self._pending += [self._pool.submit(transpose, start) for start in range(0, shape[-1], step)]
        return result

    def wait(self) -> None:
        """Completes every array. A failure stays pending, so that no later entry gets an incomplete one."""
        for block in self._pending:
            block.result()
        self._pending.clear()

    def _check(self, address: int, size: int) -> None:
        if address + size > self._size:
            raise JLD2Error(f"the file is damaged: it declares a size of {size} bytes beyond its end")

    def _read(self, address: int, size: int) -> bytes:
        if size == 0:
            return b""
        self._check(address, size)
        with self.lock:
            self._stream.seek(HEADER_SIZE + address)
            return self._stream.read(size)

    def _messages(self, address: int) -> list[tuple[int, bool, Cursor]]:
        """For each message of a header: its kind, whether it is shared, and its body (IV.A.1.b)."""
        signature = self._read(address, 6)
        if signature[:5] != b"OHDR\x02":
            raise JLD2Error("the file is damaged: a reference leads nowhere")
        flags = signature[5]
        start, width = address + 6 + (16 if flags & 32 else 0) + (4 if flags & 16 else 0), 1 << (flags & 3)
        chunks = [(start + width, Cursor(self._read(start, width)).uint(width))]
        messages, order = [], 2 if flags & 4 else 0
        for place in chunks:
            chunk = Cursor(self._read(*place))
            while chunk.remaining() >= 4 + order:
                kind, size, shared = chunk.uint(1), chunk.uint(2), chunk.uint(1) & 2
                body = Cursor(chunk.take(order + size)[order:])
                if kind != _Message.CONTINUATION:
                    messages.append((kind, bool(shared), body))
                    continue
                # Without the signature in front and the checksum behind.
                chunks.append((body.uint(8) + 4, max(body.uint(8) - 8, 0)))
                if chunks[-1] in chunks[:-1]:
                    raise JLD2Error("the file is damaged: a header continues in a cycle")
        return messages

    def _committed(self, pointer: Cursor) -> Datatype:
        # Only the type: the attributes of `DataType` are of type `DataType`.
        pointer.take(2)
        address = pointer.uint(8)
        [datatype] = (_datatype(b) for kind, _, b in self._messages(address) if kind == _Message.DATATYPE)
        datatype.address = address
        return datatype

    def _attribute(self, body: Cursor) -> tuple[str, Node]:
        version, shared = body.uint(1), body.uint(1) & 1
        sizes = [body.uint(2) for _ in range(3)]
        body.take(version == 3)
        name, datatype, shape = (Cursor(body.take(n + (-n % 8 if version == 1 else 0))) for n in sizes)
        parse = self._committed if shared else _datatype
        return name.name(), Node(parse(datatype), _shape(shape), body.read())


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
                return Datatype("opaque", size)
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


def _layout(body: Cursor) -> bytes | tuple[int, int]:
    match tuple(body.take(2)):
        case (3 | 4, 0):
            return body.take(body.uint(2))
        case (3 | 4, 1):
            return body.uint(8), body.uint(8)
        case (4, 2):  # JLD2 compresses an array as one chunk.
            _, ndim, width = body.take(3)
            body.take(ndim * width)
            if body.uint(1) == 1:
                size, _, address = body.uint(8), body.uint(4), body.uint(8)
                return address, size
    raise JLD2Error("its declared size is spread over chunks or other files, which JLD2 does not write")


def _filter(body: Cursor) -> int:
    _, count, number = body.uint(1), body.uint(1), body.uint(2)
    if count != 1 or number not in _DECOMPRESSORS:
        raise JLD2Error(f"it is compressed by HDF5 filter {number}; only zlib and bzip2 are read")
    return number
