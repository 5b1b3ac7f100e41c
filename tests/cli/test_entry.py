import subprocess
import sys

import pytest

import conjugacy as cj
from conjugacy.cli import main
from tests.cli.helpers import COIN, command, write


@pytest.mark.parametrize("argument", ["--help", "--version", "models"])
def test_what_needs_no_model_imports_nothing_slow(argument):
    line = [sys.executable, "-X", "importtime", "-m", "conjugacy", argument]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "conjugacy.cli" in imported
    assert not imported & {"numpy", "pandas", "pymc"}
    assert (cj.__version__ if argument == "--version" else "beta_bernoulli") in done.stdout


@pytest.mark.parametrize(
    "arguments",
    [[], ["run"], ["run", "pumps", "--draws", "0"], ["run", "pumps", "--set", "alpha"]],
)
def test_wrong_usage_exits_as_bad_input(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("x = 1", ["no function build"]),
        ("def build(data)\n", ["SyntaxError", "line 1"]),
        ("import no_such_module", ["ModuleNotFoundError", "line 1"]),
        ("import sys\nsys.exit(0)", ["SystemExit", "line 2"]),
        ("def build(data):\n    return 1 / 0", ["ZeroDivisionError", "line 2: return 1 / 0"]),
        ("def build(data):\n    pass", ["must return a pm.Model, not NoneType"]),
        ("def build():\n    pass", ["build() cannot be called"]),
        ("import pymc\ndef build(data):\n    return pymc.Model()", ["no free variables"]),
        (COIN, ["line 6", "no --data"]),
    ],
)
def test_a_faulty_script_is_bad_input(source, words, tmp_path, capsys):
    outcome = command(capsys, "run", write(tmp_path / "mine.py", source), "--json")
    assert (outcome.code, outcome.out) == (2, "")
    assert all(word in outcome.err for word in ["mine.py", *words]), outcome.err


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("", ["is empty"]),
        ("y\n", ["no rows"]),
        ("x\n1\n", ["no column 'y'", "--column"]),
        ("y\n1\n2\n", ["y_obs", "2"]),
        ("y\n1\n0.5\n", ["y_obs", "0.5"]),
        ("y\n1\nmaybe\n0\n", ["'y'", "row 2", "maybe"]),
        ("y\nheads\ntails\n", ["heads", 'data["y"]']),
        ("x,y\n1,1\n2,\n", ["'y'", "row 2", "empty"]),
    ],
)
def test_bad_data_are_named_with_their_file(rows, words, tmp_path, capsys):
    outcome = command(capsys, "run", "beta_bernoulli", "--data", write(tmp_path / "a.csv", rows))
    assert outcome.code == 2
    assert all(word in outcome.err for word in ["a.csv", *words]), outcome.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "beta_bernouli"], "Did you mean beta_bernoulli"),
        (["run", "."], "must be a bundled model or a .py file"),
        (["run", "pumps", "--data", "absent.csv"], "no file 'absent.csv'"),
        (["run", "pumps", "--column", "y"], "NAME=HEADER"),
        (["run", "pumps", "--column", "y=absent"], "no column 'absent'"),
        (["run", "beta_bernoulli", "--set", "gamma=1"], "build(data, alpha=1.0, beta=1.0)"),
        (["run", "beta_bernoulli", "--set", "alpha=-1"], "'p'"),
        (["run", "beta_bernoulli", "--out", "y.csv"], "y.csv: File exists"),
        (["run", "beta_bernoulli", "--data", "y.csv", "--data", "./y.csv"], "given twice"),
        (["check", "beta_bernoulli", "absent.nc"], "no file 'absent.nc'"),
        (["check", "beta_bernoulli", "y.csv"], "no NetCDF"),
        (["summarize", "beta_bernoulli", "--out", "y.csv", "--replace"], "left as it is"),
        (["summarize", "beta_bernoulli", "--out", "absent/y.stats"], "no folder"),
    ],
)
def test_bad_arguments_are_named(arguments, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = write(tmp_path / "y.csv", "y\n1\n")
    outcome = command(capsys, *arguments)
    assert outcome.code == 2
    assert words in outcome.err
    assert table.read_text() == "y\n1\n"


def test_a_traceback_is_shown_on_request(tmp_path, capsys):
    script = write(tmp_path / "mine.py", "def build(data):\n    return 1 / 0")
    outcome = command(capsys, "explain", script, "--traceback")
    assert outcome.code == 2
    assert "Traceback" in outcome.err


def test_an_interruption_has_its_own_code(tmp_path, capsys):
    script = write(tmp_path / "mine.py", "def build(data):\n    raise KeyboardInterrupt")
    assert command(capsys, "run", script).code == 130
