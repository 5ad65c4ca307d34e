"""The words of xoshiro256++ (Blackman & Vigna 2021, "Scrambled linear pseudorandom number generators").

Each word needs the state before it, which would keep NumPy to one word at a time. But the transition is linear
over GF(2), so a table jumps far ahead, and many segments of one sequence then run side by side.
"""

import functools
import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import UInt64

States = UInt64[np.ndarray, "lanes 4"]

LANES = 8
FORK_WORDS = 4 * LANES
_FORK_FACTORS = np.array([[0x02011CE34BCE797F], [0x5A94851FB48A6E05], [0x3688CF5D48899FA7], [0x867B4BB4C42E5661]], "u8")
_BYTE_OFFSETS = 256 * np.arange(32)[:, None]


def seeded(seed: int) -> States:
    """The one state that Julia starts from: the SHA-256 of the seed's 32-bit words."""
    data = seed.to_bytes(4 * max(-(-seed.bit_length() // 32), 1), "little")
    return np.frombuffer(hashlib.sha256(data).digest(), np.uint64)[None]


def step(state: Iterable[Any]) -> tuple[tuple[Any, ...], Any]:
    """The next state and the word of this one. The four parts of a state are NumPy or JAX arrays of uint64."""
    s0, s1, s2, s3 = state
    a, b = s2 ^ s0, s3 ^ s1
    return (s0 ^ b, s1 ^ a, a ^ (s1 << 17), _rotated(b, 45)), _rotated(s0 + s3, 23) + s0


def _rotated(x: Any, bits: int) -> Any:
    return (x << bits) | (x >> (64 - bits))


def forked(words: UInt64[Any, " 32"]) -> UInt64[Any, "4 8"]:
    """The states of the lanes with which Julia fills an array, from words of the main stream."""
    return words.reshape(4, LANES) * _FORK_FACTORS


def run(states: States, steps: int) -> tuple[UInt64[np.ndarray, " words"], States]:
    """At least `steps` words of each lane, interleaved, and the states after them. A power of two is met exactly."""
    lanes = len(states)
    # A step costs as much to dispatch as about a hundred segments cost to start.
    power = max((steps * lanes).bit_length() - 7, 0) // 2
    segments = -(-steps >> power)
    for doubling in range((segments - 1).bit_length()):
        states = np.concatenate([states, _jumped(states[: segments * lanes - len(states)], power + doubling)])
    state: Any = np.ascontiguousarray(states.T)
    words = np.empty((1 << power, segments * lanes), np.uint64)
    for row in range(len(words)):
        state, words[row] = step(state)
    return words.reshape(-1, segments, lanes).swapaxes(0, 1).ravel(), np.stack([part[-lanes:] for part in state], 1)


def advanced(states: States, steps: int) -> States:
    """The states after so many steps."""
    for power in range(steps.bit_length()):
        if steps >> power & 1:
            states = _jumped(states, power)
    return states


def _jumped(states: States, power: int) -> States:
    return np.bitwise_xor.reduce(_jump_table(power).take(states.view(np.uint8).T + _BYTE_OFFSETS, 0))


@functools.cache
def _jump_table(power: int) -> UInt64[np.ndarray, "8192 4"]:
    """For each value of each byte of a state, its share of the state 2^power steps later."""
    bits = np.packbits(np.eye(256, dtype=bool), 1, "little").view(np.uint64)
    images = _jumped(_jumped(bits, power - 1), power - 1) if power else np.stack(step(bits.T)[0], 1)
    table = np.zeros((32, 1, 4), np.uint64)
    for bit in range(8):
        table = np.concatenate([table, table ^ images[bit::8, None]], 1)
    return table.reshape(-1, 4)
