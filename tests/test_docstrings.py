"""Every example in a docstring runs, and the toolkit's public names all have one."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import conjugacy as cj
from conjugacy import families, maximum_entropy
from tests.printed import NUMBER, shows_numbers

ROOT = Path(__file__).parents[1]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("conjugacy/**/*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


class RoundingChecker(doctest.OutputChecker):
    """Lets an example show fewer digits than are printed, and NumPy's scalars as plain numbers."""

    def check_output(self, want, got, optionflags):
        plain = re.sub(r"np\.(?:float|int)\d+\(([^()]*)\)|np\.(True|False)_", r"\1\2", got)
        words = ["".join(re.sub(NUMBER, "#", text).split()) for text in (want, plain)]
        rounded = words[0] == words[1] and shows_numbers(want, plain)
        return rounded or super().check_output(want, got, optionflags)


@pytest.mark.parametrize("name", MODULES)
def test_examples_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(
        RoundingChecker(),
        verbose=False,
        optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
    )
    names = {"np": np, "pd": pd, "pm": pm, "cj": cj}
    docstrings = doctest.DocTestFinder().find(import_module(name), extraglobs=names)
    assert any(docstring.examples for docstring in docstrings)
    for docstring in docstrings:
        runner.run(docstring)
    plt.close("all")
    assert runner.failures == 0
    if not runner.tries:
        pytest.skip("all its examples are marked to be skipped")


@pytest.mark.parametrize(
    ("want", "got", "agrees"),
    [
        ("(0.667, True)", "(np.float64(0.66666), np.True_)", True),
        ("0.666", "0.66666", False),
        ("Beta(1)", "Gamma(1)", False),
        ("[1, 2]", "[1, -2]", False),
    ],
)
def test_the_checker_allows_only_rounding(want, got, agrees):
    assert RoundingChecker().check_output(want, got, 0) == agrees


@pytest.mark.parametrize("package", [families, maximum_entropy], ids=lambda each: each.__name__)
def test_public_names_have_examples_and_their_methods_have_docstrings(package):
    public = [each for name in package.__all__ if callable(each := getattr(package, name))]
    assert [each for each in public if ">>> " not in (each.__doc__ or "")] == []
    undocumented = [
        f"{kind.__name__}.{name}"
        for kind in filter(inspect.isclass, public)
        for name, method in inspect.getmembers(kind, callable)
        if not name.startswith("_") and not inspect.getdoc(method)
    ]
    assert undocumented == []
