"""Digests that tell whether the same file, or the same observed values, were seen before."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from conjugacy.errors import InvalidInputError

MODULUS = 2**64
BLOCK = 1 << 15  # values hashed at once, within the processor's cache
WINDOW = 1 << 16
WINDOWS = 64  # a larger file is known by its size and this many evenly spaced windows of bytes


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
    return ":".join([digest.hexdigest(), *_opening_digests(path)])


def _opening_digests(path: Path) -> list[str]:
    """Of ever longer openings after the first line, which a file keeps when rows are appended."""
    with path.open("rb") as file:
        file.readline(WINDOW)
        body = file.read(WINDOW * WINDOWS)
    lengths = [2**power for power in range(7, len(body).bit_length())]
    return [hashlib.sha256(body[:length]).hexdigest()[:12] for length in lengths]


def _has_grown(key: str, other: str) -> bool:
    common = list(zip(key.split(":")[1:], other.split(":")[1:], strict=False))
    return bool(common) and all(ours == theirs for ours, theirs in common)


def join_sources(first: Mapping[str, str], second: Mapping[str, str]) -> dict[str, str]:
    for key in sorted(first.keys() & second.keys()):
        same = "" if first[key] == second[key] else f", as {first[key]!r}"
        raise InvalidInputError(
            f"{second[key]!r} has been counted already{same}: adding the same file twice would "
            "count its rows twice. If they really are new rows, pass them as a table."
        )
    for key, name in second.items():
        if any(name == known and _has_grown(key, other) for other, known in first.items()):
            raise InvalidInputError(
                f"{name!r} begins with rows that were counted already, under the same name. If it "
                "has grown, summarise it afresh; if they really are new rows, rename it."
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
