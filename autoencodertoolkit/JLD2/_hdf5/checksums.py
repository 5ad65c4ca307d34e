"""HDF5's checksum of a header, and the blocks in which we take that of an array."""

import struct

_MASK = 0xFFFFFFFF
_BLOCK_BYTES, _LEAST_COLUMNS, _MOST_BLOCKS = 1 << 20, 128, 4096


def lookup3(data: bytes) -> int:
    """Bob Jenkins' hash of 2006, with seed zero."""
    a = b = c = (0xDEADBEEF + len(data)) & _MASK
    *blocks, last = struct.iter_unpack("<3I", data + bytes(-len(data) % 12))
    for x, y, z in blocks:
        a, b, c = a + x, b + y, (c + z) & _MASK
        for shift in 4, 6, 8, 16, 19, 4:
            a, b, c = b, c + b, ((a - c) ^ (c << shift | c >> 32 - shift)) & _MASK
    a, b, c = a + last[0], (b + last[1]) & _MASK, c + last[2]
    for shift in 14, 11, 25, 16, 4, 14, 24:
        a, b, c = b, ((c ^ b) - (b << shift | b >> 32 - shift)) & _MASK, a
    return b


def column_blocks(columns: int, size: int, count: int | None = None) -> list[range]:
    """Splits the last axis of an array of `size` bytes into `count` equal blocks, of which the last may be short.

    By default a block is wide enough to transpose quickly, and small enough to stay in the processor's cache.
    """
    if count is None:
        count = max(1, min(size // _BLOCK_BYTES, columns // _LEAST_COLUMNS, _MOST_BLOCKS))
    step = -(-columns // count)
    return [range(columns)[index * step : (index + 1) * step] for index in range(count)]
