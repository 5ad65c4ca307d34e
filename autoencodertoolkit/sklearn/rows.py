"""The rows of a table in batches of one shape, so that they compile once, and in bounded memory."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import Random
from .schema import Batch, Cells, Schema

FEATURES_AT_ONCE = 2**22


@dataclasses.dataclass
class Rows:
    """Batches for `fit`. The last is filled up with rows from the start, and there are at least two.

    Attributes:
        index: Which rows of `cells` to use.
    """

    schema: Schema
    cells: Cells
    index: np.ndarray
    batchsize: int
    shuffle: bool

    def __len__(self) -> int:
        return max(-(-len(self.index) // self.batchsize), 2)

    def __iter__(self) -> Iterator[Any]:
        index = self.index[Random.randperm(len(self.index))] if self.shuffle else self.index
        index, size = np.resize(index, len(self) * self.batchsize), self.batchsize
        step = max(FEATURES_AT_ONCE // (len(self.schema.columns) + self.schema.width) // size, 1) * size
        for first in range(0, len(index), step):
            x, condition, _ = self.schema.batch(self.cells[index[first : first + step]])
            for start in range(0, x.shape[1], size):
                batch = x[:, start : start + size]
                yield batch if condition is None else {"x": batch, "condition": condition[:, start : start + size]}


def in_batches(schema: Schema, cells: Cells, size: int) -> Iterator[tuple[slice, Batch]]:
    """Batches of exactly `size` rows, each with the rows that it stands for. The last repeats its last row."""
    for start in range(0, n := cells.shape[0], size):
        yield slice(start, min(start + size, n)), schema.batch(cells[np.minimum(np.arange(start, start + size), n - 1)])
