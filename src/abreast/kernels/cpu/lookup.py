"""A hash table of texts, each given as UTF-8 bytes end to end and their offsets."""

import numpy as np

from abreast.kernels.cpu.compiling import Array, compiled, number


@compiled
def hash_texts(content: Array, offsets: Array) -> Array:
    """A 64-bit hash of each text: FNV-1a, mixed."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for text in range(len(hashes)):
        value = np.uint64(0xCBF29CE484222325)
        for place in range(offsets[text], offsets[text + 1]):
            value = (value ^ np.uint64(content[place])) * np.uint64(0x100000001B3)
        hashes[text] = number(value, 0)
    return hashes


@compiled
def look_up(
    slots: Array, known: Array, known_offsets: Array, content: Array, offsets: Array, first: int
) -> Array:
    """Each text's place among the known ones, or -1. `slots` hold those places plus one.

    If `first` isn't negative, the texts are the known ones from that place on, and get entered.
    """
    hashes, places = hash_texts(content, offsets), np.empty(len(offsets) - 1, np.int64)
    for text in range(len(places)):
        start, length = offsets[text], offsets[text + 1] - offsets[text]
        slot = np.int64(hashes[text] & np.uint64(len(slots) - 1))
        while slots[slot]:
            other = known_offsets[slots[slot] - 1]
            is_same = known_offsets[slots[slot]] - other == length
            for place in range(length if is_same else 0):
                is_same &= known[other + place] == content[start + place]
            if is_same:
                break
            slot = (slot + 1) & (len(slots) - 1)
        if first >= 0 and not slots[slot]:
            slots[slot] = first + text + 1
        places[text] = np.int64(slots[slot]) - 1
    return places
