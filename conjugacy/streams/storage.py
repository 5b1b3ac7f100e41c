"""Saved statistics: a ZIP archive of one JSON header and NumPy arrays. Nothing is pickled."""

import json
import os
import uuid
import zipfile
import zlib
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from conjugacy.algebra.statistics import FactorStatistics, Floors, Linear, Squares
from conjugacy.errors import InvalidInputError
from conjugacy.streams.statistics import Statistics, Summary

FORMAT, VERSION = "conjugacy-statistics", 1
HEADER = "header.json"


def save(statistics: Statistics, path: str | os.PathLike[str]) -> None:
    path = Path(path).expanduser().resolve()
    arrays: dict[str, np.ndarray] = {}
    likelihoods = []
    for number, (name, summary) in enumerate(statistics.summaries.items()):
        reduced = summary.statistics
        parts: dict[str, Any] = {"linear": reduced.linear, "floors": reduced.floors}
        parts |= {f"squares{place}": squares for place, squares in enumerate(reduced.squares)}
        for label, part in parts.items():
            arrays |= {
                f"{number}/{label}/{f.name}.npy": getattr(part, f.name) for f in fields(part)
            }
        likelihoods.append(
            {
                "name": name,
                "recipe": summary.recipe,
                "rows": int(summary.rows),
                "elements": int(reduced.rows),
                "sizes": list(map(int, reduced.sizes)),
                "squares": len(reduced.squares),
                "digest": f"{summary.digest:016x}",
            }
        )
    header = {
        "format": FORMAT,
        "version": VERSION,
        "fingerprint": statistics.fingerprint,
        "identity": statistics.identity,
        "observed": statistics.observed,
        "sources": statistics.sources,
        "likelihoods": likelihoods,
    }
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(HEADER, json.dumps(header, indent=1))
                for key, array in arrays.items():
                    with archive.open(key, "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise type(error)(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def is_saved(path: str | os.PathLike[str]) -> bool:
    """Whether a file begins as saved statistics do, even if the rest is lost."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(30 + len(HEADER))
    return start.startswith(b"PK") and start.endswith(HEADER.encode())


def load(path: str | os.PathLike[str]) -> Statistics:
    """Read what `Statistics.save` wrote."""
    path = Path(path).expanduser()
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive, path)
        except InvalidInputError:
            raise
        except _DAMAGE as error:
            raise InvalidInputError(
                f"{path} is truncated or damaged, or is no file of saved statistics ({error})."
            ) from None


_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    LookupError,
    RuntimeError,
    ValueError,
    TypeError,
)


def _read(archive: zipfile.ZipFile, path: Path) -> Statistics:
    header = json.loads(archive.read(HEADER))
    if header["format"] != FORMAT:
        raise ValueError(f"its format is {header['format']!r}")
    if header["version"] > VERSION:
        raise InvalidInputError(
            f"{path} has format version {header['version']}, which is newer than this release "
            f"reads ({VERSION}). Upgrade conjugacy."
        )
    if (damaged := archive.testzip()) is not None:
        raise ValueError(f"{damaged} fails its checksum")

    def part(kind: Any, folder: str) -> Any:
        members = (archive.open(f"{folder}/{field.name}.npy") for field in fields(kind))
        return kind(*(np.lib.format.read_array(member, allow_pickle=False) for member in members))

    summaries = {}
    for number, entry in enumerate(header["likelihoods"]):
        squares = tuple(part(Squares, f"{number}/squares{i}") for i in range(entry["squares"]))
        linear, floors = part(Linear, f"{number}/linear"), part(Floors, f"{number}/floors")
        reduced = FactorStatistics(
            tuple(entry["sizes"]), entry["elements"], linear, squares, floors
        )
        digest = int(entry["digest"], 16)
        summaries[entry["name"]] = Summary(entry["recipe"], entry["rows"], reduced, digest)
    sources = {**header["sources"], header["identity"]: path.name}
    statistics = Statistics(tuple(header["observed"]), summaries, sources, header["identity"])
    if statistics.fingerprint != header["fingerprint"]:
        raise ValueError("its recipe does not have its fingerprint")
    return statistics
