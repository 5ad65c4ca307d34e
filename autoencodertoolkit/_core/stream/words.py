"""A place in the generator's sequence, with a buffer of the words ahead."""

from collections.abc import Iterator

import numpy as np

from ..._cpu import stream as compiled
from . import xoshiro
from .ziggurat import Words

BLOCK = 2**16
"""The most words that are made at once."""
_WORTH_COMPILING = 2**13


class Sequence:
    """The words that follow a state. As an iterator it gives them one at a time.

    Attributes:
        spent: How many have been used. To add to it is to skip words that `peek` has shown.
    """

    def __init__(self, state: xoshiro.States) -> None:
        self._origin, self.spent = state, 0
        # The number of the buffer's first word, the buffer, and the state after it. Ctrl-C cannot part them.
        self._buffer = 0, np.empty(0, np.uint64), state

    def state(self) -> xoshiro.States:
        """The state that gives the next word."""
        return xoshiro.advanced(self._origin, self.spent)

    def peek(self, count: int) -> Words:
        """The next words, which stay unspent."""
        first, words, state = self._buffer
        if self.spent + count > first + len(words):
            first, blocks = self.spent, [words[self.spent - first :]]
            while (missing := count - sum(map(len, blocks))) > 0:
                # Blocks grow with use, so that a seed for a few draws costs little.
                size = min(max(missing, 2 * first, 256), BLOCK)
                fast = size >= _WORTH_COMPILING and compiled.is_available()
                block, state = compiled.block(state) if fast else xoshiro.run(state, size)
                blocks.append(block)
            self._buffer = first, (words := np.concatenate(blocks)), state
        return words[self.spent - first : self.spent - first + count]

    def take(self, count: int) -> Words:
        """The next words."""
        words = self.peek(count)
        self.spent += count
        return words

    def __iter__(self) -> Iterator[int]:
        return self

    def __next__(self) -> int:
        first, words, _ = self._buffer
        if (index := self.spent - first) >= len(words):
            return self.take(1).item()
        self.spent += 1
        return words.item(index)

    def fill(self, size: int) -> Iterator[Words]:
        """The words with which Julia fills `size` bytes, in blocks. All that this spends is spent at once."""
        steps, forking, remaining = layout(size)
        words = self.take(forking + remaining)

        def blocks() -> Iterator[Words]:
            states = xoshiro.forked(words[:forking]).T.copy() if steps else self._origin
            for done in range(0, steps, BLOCK // xoshiro.LANES):
                block, states = xoshiro.run(states, count := min(steps - done, BLOCK // xoshiro.LANES))
                yield block[: count * xoshiro.LANES]
            if remaining:
                yield words[forking:]

        return blocks()


def layout(size: int) -> tuple[int, int, int]:
    """How Julia fills `size` bytes: the steps of the lanes, the words that fork them, and the words for the rest."""
    steps, rest = divmod(size, 8 * xoshiro.LANES)
    return steps, xoshiro.FORK_WORDS if steps else 0, -(-rest // 8)
