"""The manual's examples run, its links lead somewhere, and its generated table is current."""

import inspect
import re
import runpy
import tomllib
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import conjugacy as cj
from tests.printed import NUMBER, shows_numbers

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    """Where a comment after `print` is a list of numbers, they must be what it prints."""
    monkeypatch.chdir(tmp_path)
    namespace, checked = {"__name__": "example"}, []
    for code in examples(page):
        printed = {}

        def record(*values, printed=printed, **_):
            printed[inspect.currentframe().f_back.f_lineno] = " ".join(map(str, values))

        namespace["print"] = record
        exec(compile(code, page.name, "exec"), namespace)
        for number, text in printed.items():
            comment = code.splitlines()[number - 1].partition("  # ")[2]
            if re.fullmatch(rf"({NUMBER}|and|[ ,])+", comment):
                checked.append((comment, text))
    plt.close("all")
    assert [pair for pair in checked if not shows_numbers(*pair)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_table_of_supported_models_is_current():
    generator = runpy.run_path(str(ROOT / "docs/supported_table.py"))
    assert generator["page"]() == generator["PAGE"].read_text(encoding="utf-8")


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in cj.__all__ if f"`{name}" not in reference] == []
    assert all(getattr(cj, name) for name in cj.__all__)


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join(p.parent.relative_to(ROOT).parts) for p in ROOT.glob("conjugacy/**/__init__.py")
    }
    assert set(listed) == found | {"conjugacy.models"}
