"""Undoes the filters with which JLD2 compresses an array. None may give more bytes than the array declares."""

import bz2
import struct
import zlib
from collections.abc import Callable

import cramjam
import numpy as np

from .._format import JLD2Error

Filter = tuple[int, tuple[int, ...]]
"""A filter's registered number and its settings."""

_LZ4_FRAME = b"\x04\x22\x4d\x18"


def known(number: int) -> int:
    """The number of a filter, if we can undo it."""
    if number not in _INVERSES:
        raise JLD2Error(f"it has HDF5 filter {number}; only shuffle, zlib, bzip2, LZ4 and Zstandard are read")
    return number


def undo(filters: list[Filter], data: bytes, size: int) -> bytes:
    """The `size` bytes that `filters` turned into `data`."""
    for number, settings in reversed(filters):
        # A compressor may have enlarged what the next one took.
        data = _INVERSES[number](data, size + size // 64 + 1024, *settings)
    return data


def _unshuffle(data: bytes, limit: int, itemsize: int) -> bytes:
    whole = len(data) - len(data) % itemsize
    return np.frombuffer(data, np.uint8, whole).reshape(itemsize, -1).T.tobytes() + data[whole:]


def _bounded(decompress_into: Callable[..., int], data: bytes, limit: int) -> bytes:
    buffer = np.empty(limit, np.uint8)
    return buffer[: decompress_into(data, buffer)].tobytes()


def _lz4(data: bytes, limit: int, *_: int) -> bytes:
    """JLD2 0.6 writes the blocks of HDF5's plugin, and earlier versions one frame."""
    if data.startswith(_LZ4_FRAME):
        return _bounded(cramjam.lz4.decompress_into, data, limit)
    (size, step), position, blocks = struct.unpack_from(">QI", data), 12, []
    if size > limit:
        raise JLD2Error(f"the file is damaged: a compressed array declares a size of {size} bytes")
    for start in range(0, size, step):
        [stored], expected = struct.unpack_from(">I", data, position), min(step, size - start)
        block, position = data[position + 4 : position + 4 + stored], position + 4 + stored
        blocks.append(block if stored == expected else cramjam.lz4.decompress_block(block, output_len=expected))
    return b"".join(blocks)


_INVERSES: dict[int, Callable[..., bytes]] = {
    1: lambda data, limit, *_: zlib.decompressobj().decompress(data, limit),
    2: _unshuffle,
    307: lambda data, limit, *_: bz2.BZ2Decompressor().decompress(data, limit),
    32004: _lz4,
    32015: lambda data, limit, *_: _bounded(cramjam.zstd.decompress_into, data, limit),
}
