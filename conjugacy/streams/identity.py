"""Digests that tell whether the same file, or the same observed values, were seen before."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from conjugacy.errors import InvalidInputError

MODULUS = 2**64
BLOCK = 1 << 15  # values hashed at once, within the processor's cache
WINDOW, WINDOWS = (
    1 << 16,
    64,
)  # a larger file is known by its size and this many evenly spaced bytes


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def file_digest(path: Path) -> str:
    """Of the content, so that a renamed file is the same file and a rewritten one is not."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        if size <= WINDOW * WINDOWS:
            digest.update(file.read())
        else:
            for window in range(WINDOWS):
                file.seek(window * (size - WINDOW) // (WINDOWS - 1))
                digest.update(file.read(WINDOW))
    return digest.hexdigest()


def join_sources(first: Mapping[str, str], second: Mapping[str, str]) -> dict[str, str]:
    for key in sorted(first.keys() & second.keys()):
        same = "" if first[key] == second[key] else f", as {first[key]!r}"
        raise InvalidInputError(
            f"{second[key]!r} has been counted already{same}: adding the same file twice would "
            "count its rows twice. If they really are new rows, pass them as a table."
        )
    return {**first, **second}


def _mix(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's step and finaliser, in place."""
    bits += np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def values_digest(values: np.ndarray, core: int = 0) -> int:
    """The sum modulo 2⁶⁴ of a hash of each observation, whose last `core` axes are one vector.

    So it adds over chunks, and is blind to order and to the type that holds a number.
    """
    width = int(np.prod(values.shape[values.ndim - core :], dtype=int))
    rows, digest = values.reshape(-1, max(width, 1)), 0
    places = _mix(np.arange(width, dtype=np.uint64))
    step = max(1, BLOCK // max(width, 1))
    for start in range(0, len(rows), step):
        bits = _mix(np.add(rows[start : start + step], 0.0, dtype=float).view(np.uint64))
        digest += int((_mix(_mix(bits + places).sum(1)) if core else bits).sum())
    return digest % MODULUS
