"""Find a model's script, and call it so that its faults are told in its own terms."""

import ast
import difflib
import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from conjugacy.errors import InvalidInputError


def bundled() -> dict[str, Path]:
    """Find the bundled scripts, by name."""
    folder = Path(str(files("conjugacy.models")))
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def describe_bundled() -> str:
    """Give each model a line. The scripts are parsed and not run, since they import PyMC."""
    scripts = bundled()
    width, lines = max(map(len, scripts)), []
    for name, path in scripts.items():
        purpose = ast.get_docstring(ast.parse(path.read_bytes())) or ""
        lines.append(f"{name:{width}}  {purpose.splitlines()[0]}")
    return "\n".join(lines)


def locate(model: str) -> Path:
    """Find a script. A bundled name wins, so that no stray file is run in its place."""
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
    """A file with `build(data, **settings)`, and optionally `DATA`, `COLUMNS` and `report`.

    Attributes
    ----------
    example, columns
        The script's own file, and its headers.
    on_example
        Whether that file is the data, so that the script's `SETTINGS` hold.
    keys
        The texts that the script indexes by, among which are the headers that it reads.
    """

    def __init__(self, model: str, settings: Mapping[str, Any]) -> None:
        self.path, self._given = locate(model), settings
        self.name, self.on_example = self.path.stem, False
        self.is_bundled = self.path.resolve() in map(Path.resolve, bundled().values())
        if not self.is_bundled:  # as `python FILE` does, so that it can import its neighbours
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
        self._signature = inspect.signature(build)
        self._bind(self._signature.bind_partial)
        self._tree = ast.parse(self.path.read_bytes())
        indices = (node.slice for node in ast.walk(self._tree) if isinstance(node, ast.Subscript))
        constants = (n.value for i in indices for n in ast.walk(i) if isinstance(n, ast.Constant))
        self.keys = [key for key in constants if isinstance(key, str)]

    @property
    def _settings(self) -> dict[str, Any]:
        own = self._names.get("SETTINGS") if self.on_example else None
        return {**(own if isinstance(own, dict) else {}), **self._given}

    def _bind(self, bind: Callable[..., inspect.BoundArguments]) -> inspect.BoundArguments:
        try:
            return bind(None, **self._settings)
        except TypeError as error:
            parameters = self._signature.parameters.values()
            shown = ", ".join(str(each.replace(annotation=each.empty)) for each in parameters)
            absent = str(error).partition("missing a required")[2].partition("'")[2].strip("'")
            raise InvalidInputError(
                f"{self.path.name}: build({shown}) cannot be called with the data"
                f"{' and --set' * bool(self._given)}: {error}."
                + f" It has no default that suits all data: give --set {absent}=VALUE."
                * bool(absent)
            ) from None

    def assume_example_settings(self) -> None:
        """Take from `SETTINGS` what has no default. Saved statistics refuse a wrong value."""
        own = self._names.get("SETTINGS")
        for name, parameter in self._signature.parameters.items():
            if isinstance(own, dict) and name in own and parameter.default is parameter.empty:
                self._given = {name: own[name], **self._given}

    def settings(self) -> dict[str, Any]:
        """Return every keyword argument of `build`, or raise if one that it needs is not given."""
        bound = self._bind(self._signature.bind)
        bound.apply_defaults()
        return {name: value for name, value in [*bound.arguments.items()][1:] if value is not None}

    def assumptions(self) -> str:
        """Return the model as a bundled script states it, in its docstring's second paragraph."""
        paragraphs = (ast.get_docstring(self._tree) or "").split("\n\n")
        return " ".join("".join(paragraphs[1:2]).partition("⟹")[0].split())

    def build(self, data: Any) -> Any:
        """Call the script's `build`, and check that it returns a model."""
        from pymc.model.core import BaseModel

        self.settings()
        with self._blamed():
            model = self._names["build"](data, **self._settings)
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
        """Report whatever the script raises as bad input, with the script's innermost line."""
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
