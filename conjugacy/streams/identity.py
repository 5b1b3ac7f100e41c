"""Hash values and rows, so that they are recognised whatever file or type holds them."""

import zlib
from collections.abc import Iterable
from math import prod

import numpy as np

MODULUS = 2**64
BLOCK = 1 << 15  # values hashed at once, within the processor's cache
ODD = np.uint64(0xBF58476D1CE4E5B9)
_ROUNDED_BITS = np.uint64(20)  # of 52: a spreadsheet keeps 15 digits of a number, and we keep 9


def mix(bits: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's step and finaliser, in place."""
    bits += np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(30)
    bits *= ODD
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def _bits(values: np.ndarray) -> np.ndarray:
    return np.add(values, 0.0, dtype=float).view(np.uint64)  # the sum makes -0 into 0


def values_digest(values: np.ndarray, core: int = 0) -> int:
    """Sum, modulo 2⁶⁴, a hash of each observation, whose last `core` axes are one vector.

    So the digest adds over chunks, and is blind to order and to the type that holds a number.
    """
    width = prod(values.shape[values.ndim - core :])
    rows, digest = values.reshape(-1, max(width, 1)), 0
    places = mix(np.arange(width, dtype=np.uint64))
    step = max(1, BLOCK // max(width, 1))
    for start in range(0, len(rows), step):
        bits = mix(_bits(rows[start : start + step]))
        digest += int((mix(mix(bits + places).sum(1)) if core else bits).sum())
    return digest % MODULUS


def tally_digest(counts: np.ndarray) -> int:
    """Return the `values_digest` of values among which each k occurs `counts[k]` times."""
    return int((mix(_bits(np.arange(len(counts)))) * counts.astype(np.uint64)).sum())


def hash_texts(texts: Iterable[str]) -> np.ndarray:
    """Hash each text."""
    return mix(np.fromiter((zlib.crc32(text.encode()) for text in texts), np.uint64))


def hash_numbers(values: np.ndarray) -> np.ndarray:
    """Give a code to each number that survives its being saved with fewer digits."""
    bits = _bits(values)
    bits += np.uint64(1) << (_ROUNDED_BITS - np.uint64(1))
    bits >>= _ROUNDED_BITS
    return bits


def hash_rows(columns: Iterable[tuple[str, np.ndarray]], count: int) -> np.ndarray:
    """Hash rows from the codes in their named columns, which may come in any order."""
    total = np.zeros(count, np.uint64)
    for name, codes in columns:
        total += codes * (hash_texts([name]) | np.uint64(1))
    return mix(total)
