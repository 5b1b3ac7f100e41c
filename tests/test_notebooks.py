"""The notebooks run at a small size and compute what they say; their stored outputs are clean."""

import re
import runpy
from pathlib import Path

import nbformat
import pytest

RUNNER = runpy.run_path(str(Path(__file__).parents[1] / "notebooks/execute.py"))
NOTEBOOKS = {path.stem: path for path in RUNNER["NOTEBOOKS"]}

# Each runs in its notebook's namespace, after the last cell.
CLAIMS = {
    "1_beta_bernoulli": """
heads = flips[:20].sum()
assert (post["p"].alpha, post["p"].beta) == (2 + heads, 8 + 20 - heads)
assert mistake.verdict == "failed"
""",
    "2_exponential_families": """
observed = np.array([counts.sum(), gammaln(counts + 1).sum()])
np.testing.assert_allclose(fitted.mean_parameters, observed / len(counts))
np.testing.assert_allclose(post["eta"].lambda1, imagined_total + observed)
assert post["nu"].cdf(1) > 0.99
""",
    "3_maximum_entropy": """
for fit in fits.values():
    np.testing.assert_allclose(fit.probabilities @ np.c_[faces, np.square(faces)], targets)
assert found.model.pdf(3.0) < min(found.model.pdf([2.0, 4.4]))
""",
    "4_gaussian_mixtures": """
np.testing.assert_allclose(labelled["w"].a, 1 + np.bincount(labels))
assert (abs(draws["mu"].mean("sample") - true_mu) < 4 * draws["mu"].std("sample")).all()
assert cj.bayes_factor(fits[3], fits[2]) > 100
assert cj.number_of_clusters(sticks, process).sel(clusters=[1, 2]).sum() < 0.01
""",
    "5_multilevel_model": """
assert {fit.posterior.attrs["method"] for fit in fits.values()} == {"collapsed"}
assert set(scores[["log evidence", "LOO elpd"]].idxmax()) == {"plates and samples"}
""",
    "6_ab_test": """
assert list(history[-1]["rate"].alpha) == list(4 + sum(day["sales"] for day in days))
gain = 100 * (rates.sel(page="B") - rates.sel(page="A"))
for name, value in {"P(B > A)": gain > 0, "loss of A": gain.clip(0)}.items():
    assert abs(value.mean() - daily[name].iloc[-1]) < 4 * value.std() / np.sqrt(value.size)
np.testing.assert_allclose(losses["loss of A"] - losses["loss of B"], 100 * means @ [-1, 1])
""",
    "7_generalised_models": """
assert runs["cj.sample"].posterior.attrs["method"] == "latent Gaussian"
errors = np.hypot(*(summary["mcse_mean"] for summary in summaries.values()))
assert (abs(summaries["cj.sample"]["mean"] - summaries["pm.sample"]["mean"]) < 5 * errors).all()
assert log_rates.mean() < mode - 2 and "improper" in refusal
""",
}
DEBRIS = re.compile(r"site-packages|(?<![\w.<])/(home|root|tmp|work|Users)/|Warning|\x1b|\r| at 0x")


def read(name):
    return nbformat.read(NOTEBOOKS[name], as_version=4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_runs_and_bears_out_its_claims(name):
    notebook = read(name)
    stored_figures = figures(notebook)
    notebook.cells.append(nbformat.v4.new_code_cell("assert SMALL" + CLAIMS[name]))
    RUNNER["execute"](notebook, small=True)
    assert figures(notebook) == stored_figures >= 2


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_stored_outputs_are_those_of_one_clean_run(name):
    notebook = read(name)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert NOTEBOOKS[name].stat().st_size < 600_000
    for output in outputs(notebook):
        assert output.output_type != "error" and output.get("name") != "stderr"
        shown = output.get("data", {"text/plain": output.get("text")})
        assert set(shown) <= {"text/plain", "text/html", "image/png"}
        assert not DEBRIS.search(shown["text/plain"] + shown.get("text/html", ""))


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_links_lead_to_files(name):
    prose = "\n".join(cell.source for cell in read(name).cells if cell.cell_type == "markdown")
    targets = re.findall(r"\]\(([^)#:]+)\)", prose)
    assert targets
    assert [target for target in targets if not (NOTEBOOKS[name].parent / target).exists()] == []
