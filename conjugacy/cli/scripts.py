"""Find a model's script, and call it so that its faults are told in its own terms."""

import ast
import difflib
import inspect
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from conjugacy.errors import InvalidInputError


def bundled() -> dict[str, Path]:
    folder = Path(str(files("conjugacy.models")))
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def describe_bundled() -> str:
    """A line a model. The scripts are parsed and not run, as running one imports PyMC."""
    scripts = bundled()
    width, lines = max(map(len, scripts)), []
    for name, path in scripts.items():
        purpose = ast.get_docstring(ast.parse(path.read_bytes())) or ""
        lines.append(f"{name:{width}}  {purpose.splitlines()[0]}")
    return "\n".join(lines)


def locate(model: str) -> Path:
    """A bundled name wins, so that a stray file of that name is never run in its place."""
    scripts, path = bundled(), Path(model).expanduser()
    if model in scripts:
        return scripts[model]
    if path.is_file() and path.suffix == ".py":
        return path
    if path.exists():
        raise InvalidInputError(f"MODEL must be a bundled model or a .py file, not {model!r}.")
    close = difflib.get_close_matches(path.stem, scripts, 1)
    advice = f"Did you mean {close[0]}?" if close else f"Those are: {', '.join(scripts)}."
    raise InvalidInputError(f"There is no file {model!r}, nor such a bundled model. {advice}")


class Script:
    """A file with `build(data, **settings)`, and optionally `DATA`, `COLUMNS` and `report`."""

    def __init__(self, model: str, settings: Mapping[str, Any]) -> None:
        self.path, self.settings = locate(model), settings
        self.name = self.path.stem
        if model not in bundled():  # as `python FILE` does, so that it can import its neighbours
            sys.path.append(str(self.path.resolve().parent))
        with self._blamed():
            self._names = runpy.run_path(str(self.path))
            example = self._names.get("DATA")
            named = isinstance(example, str | Path)  # a script may use these names for other ends
            self.example = self.path.parent / example if named else None  # type: ignore[operator]
        columns = self._names.get("COLUMNS")
        self.columns: dict[str, str] = columns if named and isinstance(columns, dict) else {}
        if not callable(build := self._names.get("build")):
            raise InvalidInputError(
                f"{self.path} has no function build(data). It must return a pm.Model."
            )
        signature = inspect.signature(build)
        try:
            signature.bind(None, **settings)
        except TypeError as error:
            shown = ", ".join(
                str(parameter.replace(annotation=parameter.empty))
                for parameter in signature.parameters.values()
            )
            raise InvalidInputError(
                f"{self.path.name}: build({shown}) cannot be called with the data"
                f"{' and --set' * bool(settings)}: {error}."
            ) from None

    def build(self, data: Any) -> Any:
        from pymc.model.core import BaseModel

        with self._blamed():
            model = self._names["build"](data, **self.settings)
        if not isinstance(model, BaseModel):
            raise InvalidInputError(
                f"{self.path}: build(data) must return a pm.Model, not {type(model).__name__}."
            )
        if not model.free_RVs:
            raise InvalidInputError(f"{self.path}: the model has no free variables.")
        return model

    def report(self, data: Any, model: Any, draws: Any) -> Mapping[str, Any]:
        """Let the script print what is particular to it. It may return figures, by name."""
        if not callable(report := self._names.get("report")):
            return {}
        if list(inspect.signature(report).parameters) != ["data", "model", "draws"]:
            return {}
        with self._blamed():
            return dict(report(data, model, draws) or {})

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """Whatever the script raises is bad input, named with the script's innermost line."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if isinstance(error, BrokenPipeError):
                raise
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if frame.filename == str(self.path)]
            if isinstance(error, InvalidInputError):
                what = str(error)
            else:
                what = f"{self.path.name} raised {type(error).__name__}: {str(error)[:1000]}"
            where = "".join(f"\n  {self.path.name}, line {f.lineno}: {f.line}" for f in own[-1:])
            raise InvalidInputError(what + where) from error
