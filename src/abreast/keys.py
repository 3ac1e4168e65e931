"""Random numbers that follow from what they are for, never from who draws them or when.

A key is a 63-bit integer. `derive` makes a key for a narrower purpose, and number `i` of a key is
output `i` of SplitMix64 (Steele, Lea and Flood 2014) seeded with it. Every kernel backend
implements the same two hashes from the constants below:

    number(key, i)     = mix(key + (i + 1) * GOLDEN)                          in 64 bits
    channel(number, c) = x = low half of number + c * CHANNEL_STEP            in 32 bits
                         x = (x ^ x >> 16) * CHANNEL_MIX_1 + high half of number
                         x = (x ^ x >> 15) * CHANNEL_MIX_2

The second gives each channel of a row its dropout draw, and is narrow so that it vectorises.
"""

import zlib

import numpy as np
from numpy.typing import NDArray

GOLDEN = 0x9E3779B97F4A7C15
MIX_1 = 0xBF58476D1CE4E5B9
MIX_2 = 0x94D049BB133111EB
CHANNEL_STEP = 0x9E3779B9
CHANNEL_MIX_1 = 0x7FEB352D
CHANNEL_MIX_2 = 0x846CA68B


def numbers(key: int, indices: NDArray[np.integer]) -> NDArray[np.uint64]:
    """The key's 64-bit random numbers at these indices."""
    x = (indices.astype(np.uint64) + np.uint64(1)) * np.uint64(GOLDEN) + np.uint64(key)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(MIX_1)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(MIX_2)
    return x ^ (x >> np.uint64(31))


def derive(key: int, *purpose: int | str) -> int:
    """The key for one purpose, such as `derive(seed, "step", 17)`."""
    for part in purpose:
        index = zlib.crc32(part.encode()) if isinstance(part, str) else part
        key = int(numbers(key, np.array([index]))[0]) >> 1
    return key


def permutation(key: int, size: int) -> NDArray[np.int64]:
    """A shuffle of `range(size)` that is the same under every version of every library."""
    return np.argsort(numbers(key, np.arange(size)))
