"""How many distinct URLs each bot asks for: a HyperLogLog of 2^14 registers, good to about 1%.

The libraries that offer one bring SciPy or a C extension, for these few lines.
"""

import hashlib
import math
from collections import Counter

PRECISION = 14
REGISTERS = 1 << PRECISION

_REST_BITS = 64 - PRECISION


def place_of(url: str) -> tuple[int, int]:
    """The URL's register, and the least value that the register then has."""
    bits = int.from_bytes(hashlib.blake2b(url.encode(), digest_size=8).digest())
    return bits % REGISTERS, _REST_BITS - (bits >> PRECISION).bit_length() + 1


def merged(one: bytes | bytearray, other: bytes | bytearray) -> bytes:
    return bytes(map(max, one, other))


def estimate(registers: bytes) -> int:
    counts = Counter(registers)
    harmonic = sum(count * 2.0**-rank for rank, count in counts.items())
    raw = 0.7213 / (1 + 1.079 / REGISTERS) * REGISTERS**2 / harmonic
    if raw <= 2.5 * REGISTERS and counts[0]:  # Few URLs: the empty registers say more.
        return round(REGISTERS * math.log(REGISTERS / counts[0]))
    return round(raw)
