"""Read any source of rows as chunks of named columns. Nothing here knows of models."""

from conjugacy.tables.chunks import Chunk, normalise
from conjugacy.tables.files import CHUNK_ROWS, TextOptions, expand
from conjugacy.tables.frames import parse_renames, read_frame
from conjugacy.tables.sources import is_dask, is_in_memory, is_path, read_chunks, same_columns

__all__ = [
    "CHUNK_ROWS",
    "Chunk",
    "TextOptions",
    "expand",
    "is_dask",
    "is_in_memory",
    "is_path",
    "normalise",
    "parse_renames",
    "read_chunks",
    "read_frame",
    "same_columns",
]
