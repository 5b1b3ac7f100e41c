import numpy as np
import pytest
import xarray as xr
from scipy import special, stats

from tests.cli.helpers import COIN, command, posterior, write

NOISY = """
import os
import pymc as pm

print("loading")

def build(data):
    print("building")
    os.write(1, b"at the descriptor")
    with pm.Model() as model:
        pm.Normal("obs", 0, pm.math.sqrt(pm.InverseGamma("v", 1, 3)), observed=[2.0])
    return model
"""

DERIVED = """
import pymc as pm

def build(data):
    with pm.Model(coords={"term": ["a", "b"]}) as model:
        w = pm.Normal("w", [1, -2], 1, dims="term")
        pm.Deterministic("gap", w[0] - w[1])
        pm.Deterministic("ratio", pm.math.exp(w[0]) + 1)
        fit = pm.Deterministic("fit", w[0] * pm.Data("x", data["x"]))
        pm.Normal("obs", fit, 1, observed=data["y"])
    return model
"""


@pytest.fixture
def coin(tmp_path):
    """Its posterior is Beta(5, 6)."""
    rows = write(tmp_path / "flips.csv", "y\n1\n0\n1\n1\n")
    return write(tmp_path / "coin.py", COIN), "--data", rows


def test_run_gives_the_exact_answer_beside_nuts_and_saves_both(coin, tmp_path, capsys):
    out, law = tmp_path / "new" / "out", stats.beta(5, 6)
    outcome = command(capsys, "run", *coin, "--json", "--out", out)
    found = outcome.json
    assert (outcome.code, found["check"]["verdict"], found["rows"]) == (0, "passed", 4)
    exact = {"mean": pytest.approx(law.mean()), "sd": pytest.approx(law.std()), "exact": True}
    assert found["posterior"] == {"p": exact}
    assert found["log_evidence"] == pytest.approx(special.betaln(5, 6) - special.betaln(2, 5))
    nuts = xr.load_datatree(out / "coin_nuts.nc")
    assert "diverging" in nuts["sample_stats"]
    assert found["nuts"]["p"]["mean"] == pytest.approx(float(nuts["posterior"]["p"].mean()))
    assert (out / "coin_check.png").read_bytes().startswith(b"\x89PNG")
    assert command(capsys, "check", *coin, out / "coin_draws.nc").code == 0


@pytest.mark.parametrize(
    ("law", "draws", "code", "verdict"),
    [((5, 6), 1000, 0, "passed"), ((6, 5), 1000, 1, "failed"), ((5, 6), 10, 3, "incomplete")],
)
def test_check_exits_with_its_verdict(law, draws, code, verdict, coin, tmp_path, capsys):
    values = np.random.default_rng(0).beta(*law, (4, draws))
    tree = xr.DataTree.from_dict({"posterior": xr.Dataset({"p": (("chain", "draw"), values)})})
    tree.to_netcdf(tmp_path / "draws.nc")
    outcome = command(capsys, "check", *coin, tmp_path / "draws.nc", "--out", tmp_path)
    assert outcome.code == code
    assert f"Check {verdict}" in outcome.out
    assert (tmp_path / "coin_check.png").exists()


def test_json_stays_valid_when_a_script_prints_and_a_moment_is_infinite(tmp_path, capfd):
    outcome = command(capfd, "posterior", write(tmp_path / "noisy.py", NOISY), "--json")
    assert outcome.json["posterior"]["v"] == {"mean": pytest.approx(10), "sd": None, "exact": True}
    assert all(text in outcome.err for text in ("loading", "building", "at the descriptor"))


def test_deterministics_are_reported_unless_they_have_rows(tmp_path, capsys):
    rows = write(tmp_path / "rows.csv", "x,y\n1,2\n1,3\n1,2\n")
    found = posterior(capsys, write(tmp_path / "derived.py", DERIVED), "--data", rows)
    assert list(found) == ["w", "gap", "ratio"]
    assert found["w"]["mean"] == pytest.approx([2, -2])
    assert found["gap"]["sd"] == pytest.approx(1.25**0.5)
    ratio = found["ratio"]
    assert ratio["mean"] == pytest.approx(np.exp(2.125) + 1, abs=4 * ratio["sd"] / 4000**0.5)


def test_the_seed_is_fixed_until_it_is_given(capsys):
    first, again, other = (posterior(capsys, "pumps", *more) for more in ([], [], ["--seed", 1]))
    assert first == again != other


def test_columns_and_settings_reach_build(tmp_path, capsys):
    rows = write(tmp_path / "trial.csv", "Trial 7\n\ny;Was Cured\n0;yes\n0;no\n0;Yes\n")
    given = ["--data", rows, "--column", "y=was cured", "--set", "alpha=3"]
    assert posterior(capsys, "beta_bernoulli", *given)["p"]["mean"] == pytest.approx(5 / 7)


def test_a_renamed_response_is_not_also_a_predictor(tmp_path, capsys):
    rows = write(tmp_path / "rows.csv", "Dose,Cured Rats,note\n1,2.1,a\n2,3.9,b\n3,6,c\n")
    given = ["--data", rows, "--column", "y=cured rats", "--json"]
    found = command(capsys, "posterior", "linear_regression", *given).json
    assert found["labels"] == {"slope": [["dose"]]}
    assert found["posterior"]["slope"]["mean"] == pytest.approx([1.95], abs=0.01)


def test_a_script_imports_its_neighbours_and_names_its_own_data(coin, tmp_path, capsys):
    write(tmp_path / "neighbouring_coin.py", COIN)
    script = write(tmp_path / "a.py", "from neighbouring_coin import build\nDATA = 'flips.csv'")
    assert posterior(capsys, script)["p"]["mean"] == pytest.approx(5 / 11)


def test_explain_says_what_is_sampled(capsys):
    assert "Gaussian block: mu, z" in command(capsys, "explain", "eight_schools").out
    variables = command(capsys, "explain", "eight_schools", "--json").json["variables"]
    assert [name for name, row in variables.items() if row["how"] == "sampled"] == ["tau"]
