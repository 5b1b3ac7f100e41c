"""Write and read a ZIP archive of one JSON header and NumPy arrays. Nothing is pickled."""

import json
import os
import shutil
import stat
import uuid
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import BaseFileLock, FileLock

from conjugacy.errors import InvalidInputError

HEADER = "header.json"


def is_saved(path: str | os.PathLike[str]) -> bool:
    """Tell whether a file begins as saved statistics do, even if the rest is lost."""
    if not (path := Path(path).expanduser()).is_file():
        return False
    with path.open("rb") as file:
        start = file.read(30 + len(HEADER))
    return start.startswith(b"PK") and start.endswith(HEADER.encode())


def require_replaceable(path: Path) -> None:
    """Raise if a path holds anything but statistics that may be written."""
    if not path.exists():
        return
    status = path.stat()
    if not (is_saved(path) or (path.is_file() and not status.st_size)):
        raise InvalidInputError(f"{path} is no file of saved statistics, and is left as it is.")
    # Renaming over a file needs no leave to write it, and the superuser has leave to write any.
    if not os.access(path, os.W_OK) or not stat.S_IMODE(status.st_mode) & 0o222:
        raise InvalidInputError(f"{path} is read-only, and is left as it is.")


def lock_for(path: Path) -> BaseFileLock:
    """Return the lock that is held while a file is read, added to and saved again."""
    path = path.resolve()
    return FileLock(path.with_name(f".{path.name}.lock"))


def write_archive(path: Path, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Write beside the path and then rename, so that a file is replaced whole or not at all."""
    path = path.resolve()
    require_replaceable(path)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                with suppress(OSError, AttributeError):  # it needs a member of the group, on Unix
                    os.chown(draft, -1, path.stat().st_gid)
                shutil.copymode(path, draft)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(HEADER, json.dumps(header), zipfile.ZIP_DEFLATED)
                for key, array in arrays.items():
                    with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise type(error)(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def read_archive(file: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header and the arrays of an open file."""
    with zipfile.ZipFile(file) as archive:
        if (damaged := archive.testzip()) is not None:
            raise ValueError(f"{damaged} fails its checksum")
        arrays = {
            name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
            for name in archive.namelist()
            if name.endswith(".npy")
        }
        return json.loads(archive.read(HEADER)), arrays
