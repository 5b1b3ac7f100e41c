"""On generated models, densities and Deterministics are those that PyTensor evaluates."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from pymc.logprob.basic import conditional_logp
from pymc.logprob.utils import ParameterValueError
from pytensor.compile.mode import Mode
from pytensor.graph.replace import clone_replace

import conjugacy as cj
from conjugacy.algebra import expressions
from conjugacy.algebra.expressions import Layout, Points
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import factorize
from conjugacy.graph.links import Links
from conjugacy.graph.model import RAGGED, ModelGraph
from conjugacy.graph.remainder import log_density_graphs
from tests.graph import grammar

POINTS = 4
AS_WRITTEN = Mode(linker="py", optimizer=None)
# Rewrites decide these densities: those of `chol=` and of CAR, and the far tail of a SkewNormal.
REWRITTEN = {
    "MvNormalRV": Mode(linker="py", optimizer="fast_compile"),
    "CARRV": Mode(linker="py", optimizer="fast_compile"),
    "SkewNormalRV": Mode(linker="py", optimizer="stabilize"),
}


def by_pytensor(model, values, mode):
    """The two Deterministics and the log density of y, with the points last."""
    inputs = {rv: rv.type(name=rv.name) for rv in model.free_RVs}
    outputs = clone_replace([model["first"], model["second"]], inputs)
    y = model["y"]
    value = inputs.get(y, model.rvs_to_values[y])
    density = conditional_logp({**inputs, y: value})[value].sum()
    options = {"mode": mode, "on_unused_input": "ignore"}
    functions = [pytensor.function([*inputs.values()], o, **options) for o in (outputs, density)]
    rows = []
    for point in range(POINTS):
        own = [values[rv.name][..., point].astype(rv.dtype) for rv in inputs]
        try:
            log_density = functions[1](*own)
        except (ParameterValueError, np.linalg.LinAlgError):
            log_density = -np.inf
        rows.append([*functions[0](*own), log_density])
    return [np.stack(column, -1).astype(float) for column in zip(*rows, strict=True)]


def by_form(expression, points):
    """An expression's value through its monomials, which is how statistics are made of it."""
    atoms = list(dict.fromkeys(atom for monomial in expression.monomials for atom in monomial))
    form = Layout(atoms, points.data)(expression)
    rows = [
        np.broadcast_to(x, (*x.shape[:-1], POINTS)).reshape(-1, POINTS) for x in map(points, atoms)
    ]
    coefficient, ids = form.dense()
    terms = coefficient[..., None] * np.concatenate([np.ones((1, POINTS)), *rows])[ids].prod(2)
    return np.where(coefficient[..., None] == 0, 0, terms).sum(1).reshape(*form.shape, POINTS)


def total(array):
    """Summed over elements. A density that is not finite counts as impossible everywhere."""
    sums = array.reshape(-1, array.shape[-1]).sum(0)
    return np.where(np.isfinite(sums), sums, -np.inf)


def agree(ours, theirs, what, where=True):
    ours, theirs, where = np.broadcast_arrays(ours, theirs, where)
    np.testing.assert_allclose(ours[where], theirs[where], rtol=1e-6, atol=1e-7, err_msg=what)


@np.errstate(all="ignore")
def hold_against_pytensor(seed):
    model, values = grammar.generate(seed, POINTS)
    mode = REWRITTEN.get(type(model["y"].owner.op).__name__, AS_WRITTEN)
    *expected, density = by_pytensor(model, values, mode)
    data = Binding(graph := ModelGraph(model))
    points, links, density = Points(data, values), Links(graph), total(density)
    for (name, variable), theirs in zip(graph.deterministics.items(), expected, strict=True):
        agree(data.evaluate(variable, points), theirs, f"{name} by the interpreter")
        # The algebra cancels, as PyTensor's own rewrites do, so it may know more than a NaN.
        known = np.isfinite(theirs).all(0)
        agree(points(links(variable)), theirs, f"{name} by the algebra", known)
        agree(by_form(links(variable), points), theirs, f"{name} by its monomials", known)
    if RAGGED in graph.marks or graph.adds_booleans:
        with pytest.raises(cj.NotConjugateError):
            factorize(graph)
        return
    [term] = log_density_graphs(graph, ["y"])
    agree(total(data.evaluate(term, points)), density, "the density by the interpreter")
    factor = factorize(graph).factors["y"]
    try:
        factor.validate(data)
    except cj.InvalidInputError:
        agree(-np.inf, density, "the density of data that were refused")
        return
    if factor.pieces is not None:
        shapes = [piece.validate(Layout(factor.atoms, data), "y") for piece in factor.pieces]
        parts = zip(factor.pieces, shapes, strict=True)
        ours = sum(total(np.broadcast_to(p.evaluate(points), (*s, POINTS))) for p, s in parts)
        agree(ours, density, "the density by the algebra")


@pytest.mark.parametrize("seed", [*range(len(grammar.DISTRIBUTIONS)), 679, 769])
def test_a_quick_set(seed):
    hold_against_pytensor(seed)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(100, 1800))
def test_five_thousand_graphs(seed):
    """Each model has three: two Deterministics and a density."""
    hold_against_pytensor(seed)


def test_a_planted_error_is_caught(monkeypatch):
    monkeypatch.setattr(expressions.Sum, "evaluate", lambda self, points: points(self.parts[0]))
    with pytest.raises(AssertionError, match="by the algebra"):
        for seed in range(20):
            hold_against_pytensor(seed)


class SentToPyMCError(Exception):
    pass


@pytest.mark.long
@pytest.mark.parametrize("role", ["leaf", "prior", "likelihood"])
@pytest.mark.parametrize("label", grammar.DISTRIBUTIONS)
def test_every_distribution_is_sampled_or_sent_to_pymc(label, role, monkeypatch):
    def refuse(*_, **__):
        raise SentToPyMCError

    def parameter(kind):
        fixed = {
            "r": grammar.X,
            "s": grammar.POSITIVES + 1,
            "u": grammar.SHARES,
            "i": grammar.COUNTS,
        }
        vector = pytensor.tensor.as_tensor(fixed[kind])
        # PyMC has no log density for a free Wishart whose scale is unknown.
        plain = role == "prior" or kind == "i" or (label, role) == ("Wishart", "leaf")
        return vector if plain else vector * share

    monkeypatch.setattr(pm, "sample", refuse)
    with pm.Model() as model:
        share = pm.Beta("share", 30, 10)
        y = grammar.state("y", label, parameter, observed=role == "likelihood")
        if role == "prior":
            pm.Normal("z", y.ravel()[0], 1, observed=0.5)
    if role == "leaf" and label in ("HurdleGamma", "HurdleLogNormal"):
        # Only the data keep psi below 1, so the leaf is not drawn last. PyMC would lose its zeros.
        with pytest.raises(cj.NotConjugateError, match="lose the point mass"):
            cj.sample(100, model=model, quiet=True)
        return
    try:
        draws = cj.sample(100, model=model, chains=2, random_seed=0, quiet=True)["posterior"]
    except SentToPyMCError:
        return
    assert all(np.isfinite(draws[name]).all() for name in draws)
    if role == "leaf":  # its standard deviation is 0.068
        assert abs(draws["share"].mean() - 0.75) < 5 * 0.068 / np.sqrt(50)
