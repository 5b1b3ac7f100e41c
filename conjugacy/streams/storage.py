"""Spell statistics as the header and the arrays that docs/statistics-format.md defines.

Every key is written out here, so that renaming a field elsewhere does not change the format.
"""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from conjugacy.algebra.statistics import FactorStatistics, Floors, Linear, Squares
from conjugacy.errors import InvalidInputError
from conjugacy.streams import version1
from conjugacy.streams.archives import read_archive, write_archive
from conjugacy.streams.recipes import Recipe
from conjugacy.streams.sources import Source, Sources
from conjugacy.streams.summaries import Summary
from conjugacy.streams.traces import End, Trace

FORMAT, VERSION = "conjugacy-statistics", 2
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, LookupError, RuntimeError, TypeError)

# The observed variables, each one's summary, the sources, and a random name for the whole.
type Contents = tuple[tuple[str, ...], Mapping[str, Summary], Sources, str]
type Arrays = Mapping[str, np.ndarray]


def fingerprint_of(recipes: Mapping[str, Recipe], version: int = VERSION) -> str:
    """Digest what some recipes say of their likelihoods."""
    order = list if version == 1 else sorted
    parts = {
        name: {key: recipe[key] for key in ("likelihood", "columns", "labels")}
        | {"terms": order(recipe["terms"])}
        for name, recipe in recipes.items()
    }
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def write(path: Path, contents: Contents) -> None:
    """Save statistics in the current version."""
    observed, summaries, sources, identity = contents
    arrays: dict[str, np.ndarray] = {}
    likelihoods = []
    for number, (name, summary) in enumerate(summaries.items()):
        reduced = summary.statistics
        arrays |= {f"{number}/{key}": array for key, array in _arrays_of(reduced).items()}
        likelihoods.append(
            {
                "name": name,
                "recipe": summary.recipe,
                "rows": int(summary.rows),
                "elements": int(reduced.rows),
                "sizes": list(map(int, reduced.sizes)),
                "squares": len(reduced.squares),
                "digest": f"{summary.digest:016x}",
                "tally": summary.tally,
            }
        )
    header = {
        "format": FORMAT,
        "version": VERSION,
        "fingerprint": fingerprint_of({name: each.recipe for name, each in summaries.items()}),
        "identity": identity,
        "observed": observed,
        "sources": {key: _entry_of(source) for key, source in sources.items()},
        "likelihoods": likelihoods,
    }
    write_archive(path, header, arrays)


def read(path: Path) -> Contents:
    """Read statistics of any version up to the current one."""
    with path.open("rb") as file:
        try:
            return _contents(*read_archive(file), path)
        except InvalidInputError:
            raise
        except (*_DAMAGE, ValueError) as error:
            raise InvalidInputError(
                f"{path} is truncated or damaged, or is no file of saved statistics ({error})."
            ) from None


def _contents(header: dict[str, Any], arrays: Arrays, path: Path) -> Contents:
    if header["format"] != FORMAT:
        raise ValueError(f"its format is {header['format']!r}")
    if (version := header["version"]) > VERSION:
        raise InvalidInputError(
            f"{path} has format version {version}, which is newer than this release "
            f"reads ({VERSION}). Upgrade conjugacy."
        )
    recipes = {entry["name"]: entry["recipe"] for entry in header["likelihoods"]}
    if fingerprint_of(recipes, version) != header["fingerprint"]:
        raise ValueError("its recipe does not have its fingerprint")
    if version == 1:
        header = version1.migrate(header)
    summaries = {
        entry["name"]: Summary(
            entry["recipe"],
            entry["rows"],
            _statistics_from(entry, arrays, number),
            int(entry["digest"], 16),
            entry["tally"],
        )
        for number, entry in enumerate(header["likelihoods"])
    }
    sources = {key: _source_from(entry) for key, entry in header["sources"].items()}
    return tuple(header["observed"]), summaries, sources, header["identity"]


def _arrays_of(reduced: FactorStatistics) -> Arrays:
    arrays = {
        "linear/coefficient": reduced.linear.coefficient,
        "linear/ids": reduced.linear.ids,
        "floors/floor": reduced.floors.floor,
        "floors/ids": reduced.floors.ids,
    }
    for place, squares in enumerate(reduced.squares):
        arrays |= {
            f"squares{place}/coefficient": squares.coefficient,
            f"squares{place}/ids": squares.ids,
            f"squares{place}/component": squares.component,
            f"squares{place}/weight": squares.weight,
            f"squares{place}/matrix": squares.matrix,
        }
    return arrays


def _statistics_from(entry: Mapping[str, Any], arrays: Arrays, number: int) -> FactorStatistics:
    def array(key: str) -> np.ndarray:
        return arrays[f"{number}/{key}"]

    return FactorStatistics(
        sizes=tuple(entry["sizes"]),
        rows=entry["elements"],
        linear=Linear(coefficient=array("linear/coefficient"), ids=array("linear/ids")),
        squares=tuple(
            Squares(
                coefficient=array(f"squares{place}/coefficient"),
                ids=array(f"squares{place}/ids"),
                component=array(f"squares{place}/component"),
                weight=array(f"squares{place}/weight"),
                matrix=array(f"squares{place}/matrix"),
            )
            for place in range(entry["squares"])
        ),
        floors=Floors(floor=array("floors/floor"), ids=array("floors/ids")),
    )


def _entry_of(source: Source) -> dict[str, Any]:
    if (trace := source.trace) is None:
        return {"name": source.name}
    return {
        "name": source.name,
        "rows": trace.rows,
        "ends": [{"digests": e.digests, "bits": e.bits, "others": e.others} for e in trace.ends],
        "runs": {str(length): sorted(runs) for length, runs in trace.runs.items()},
        "contents": sorted(trace.contents),
        "other_headers": trace.other_headers,
    }


def _source_from(entry: Mapping[str, Any]) -> Source:
    if "rows" not in entry:
        return Source(entry["name"])
    first, last = (End(end["digests"], end["bits"], end["others"]) for end in entry["ends"])
    runs = {int(length): frozenset(each) for length, each in entry["runs"].items()}
    contents = frozenset(entry["contents"])
    return Source(
        entry["name"], Trace(entry["rows"], (first, last), runs, contents, entry["other_headers"])
    )
