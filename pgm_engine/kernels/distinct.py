"""Numbering the distinct values of a column, straight from its bytes."""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Ints
from pgm_engine.kernels.compiling.jit import kernel

MAX_DISTINCT = 512
_SLOT_BITS = 11


@kernel
def number_distinct(words: Ints, offsets: Ints, valid: Ints, numbers: Ints, distinct: Ints) -> int:
    """Give equal cells equal `numbers` (cells,), and return how many there are, or -1 if too many.

    Cell n is the bytes from offsets[n] to offsets[n + 1], or empty if bit n of a non-empty `valid` is
    clear. words[i] is the eight bytes from byte i on. `distinct` (MAX_DISTINCT, 3) gets each value's first
    cell, start and length.
    """
    slots = np.full(1 << _SLOT_BITS, -1, np.int16)
    heads, tails = np.zeros(MAX_DISTINCT, np.uint64), np.zeros(MAX_DISTINCT, np.uint64)
    count = 0
    for n in range(len(numbers)):
        start = offsets[n]
        length = offsets[n + 1] - start
        if len(valid):
            length *= (valid[n >> 3] >> (n & 7)) & 1
        # The first and last eight bytes settle nearly every comparison without a loop or a branch.
        head = _word(words, start, min(length, 8))
        tail = _word(words, start + max(length - 8, 0), min(length, 8))
        mixed = (head * np.uint64(0x9E3779B97F4A7C15) + tail) * np.uint64(0xC2B2AE3D27D4EB4F)
        slot = mixed >> np.uint64(64 - _SLOT_BITS)
        while slots[slot] >= 0:
            k = np.uint64(slots[slot])
            same = (heads[k] == head) & (tails[k] == tail) & (distinct[k, 2] == length)
            if same and length > 16:
                for i in range(8, length - 8, 8):
                    same &= words[start + i] == words[distinct[k, 1] + i]
            if same:
                break
            slot = (slot + np.uint64(1)) & np.uint64((1 << _SLOT_BITS) - 1)
        if slots[slot] < 0:
            if count == MAX_DISTINCT:
                return -1
            slots[slot], heads[count], tails[count] = count, head, tail
            distinct[count, 0], distinct[count, 1], distinct[count, 2] = n, start, length
            count += 1
        numbers[n] = slots[slot]
    return count


def _word(words: Ints, start: int, length: int) -> np.uint64:
    """Up to eight bytes, without reading past the end of the buffer."""
    at = min(start, len(words) - 1)
    word = words[np.uint64(at)] >> np.uint64(8 * ((start - at) & 7))
    half = np.uint64(32 - 4 * length)  # two shifts, as one of 64 bits is undefined
    return word & (np.uint64(0xFFFFFFFFFFFFFFFF) >> half >> half)  # type: ignore[no-any-return]
