"""Migrate version 1 of the saved statistics, which knew a file by its bytes."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from conjugacy.tables.cells import label_text, spelled_number

WINDOW = 1 << 16
WINDOWS = 64  # a larger file was known by its size and this many evenly spaced windows of bytes


def migrate(header: dict[str, Any]) -> dict[str, Any]:
    """Return a header of version 1 as one of version 2. The arrays are the same in both."""
    likelihoods = []
    for entry in header["likelihoods"]:
        labels = {dim: list(map(_respell, own)) for dim, own in entry["recipe"]["labels"].items()}
        # The command read "01" and "yes" as 1, so a number may turn out to have another spelling.
        unspelled = [
            [dim, label]
            for dim, own in labels.items()
            for label in own
            if spelled_number(label) is not None
        ]
        recipe = entry["recipe"] | {"labels": labels, "unspelled": unspelled}
        likelihoods.append(entry | {"recipe": recipe, "tally": {}})
    sources = {key: {"name": name} for key, name in header["sources"].items()}
    return header | {"likelihoods": likelihoods, "sources": sources}


def _respell(label: str) -> str:
    if moment := re.fullmatch(r"(\d{4}-\d\d-\d\d)T([\d:]+)(\.0*)?", label):  # as NumPy prints one
        label = f"{moment[1]} {moment[2]}"
    return label_text(label)


def is_digest(key: str) -> bool:
    """Tell whether a source's key is a digest of a file's bytes, and not a random name."""
    return len(key) >= 64


def find_counted(path: Path, names: Mapping[str, str]) -> str | None:
    """Return the name of the counted file that this one equals or has grown from, if any.

    `names` maps each counted file's digest to its name.
    """
    if not path.is_file():
        return None
    whole, *openings = _digests(path)
    for key, name in names.items():
        their_whole, *theirs = key.split(":")
        common = min(len(openings), len(theirs))
        # A short opening can agree by chance, so it counts only under the same name.
        telling = common > (0 if name == path.name else 4)
        if whole == their_whole or (telling and openings[:common] == theirs[:common]):
            return name
    return None


def _digests(path: Path) -> list[str]:
    """Digest the content, and then ever longer openings after the first line."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        file.readline(WINDOW)
        body = file.read(WINDOW * WINDOWS)
        file.seek(0)
        if size <= WINDOW * WINDOWS:
            digest.update(file.read())
        else:
            for window in range(WINDOWS):
                file.seek(window * (size - WINDOW) // (WINDOWS - 1))
                digest.update(file.read(WINDOW))
    lengths = [2**power for power in range(7, len(body).bit_length())]
    return [digest.hexdigest(), *(hashlib.sha256(body[:n]).hexdigest()[:12] for n in lengths)]
