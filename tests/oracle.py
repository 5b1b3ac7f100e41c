"""Hold a derivation against the model's own log density, using none of the package's algebra."""

import numpy as np
import pymc as pm
import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph.replace import clone_replace
from scipy import sparse, stats

from conjugacy.algebra.expressions import Points
from conjugacy.blocks.collapsed import Collapsed
from conjugacy.blocks.marginal import Marginal
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import factorize
from conjugacy.graph.model import ModelGraph
from conjugacy.model.plan import make_plan

# PyTensor's Python linker: the same graph that PyMC compiles, without the wait.
SLOW_AND_SURE = Mode(linker="py", optimizer="fast_compile")
OLD_PYMC = pm.__version__.startswith(("6.3.", "6.4."))
# PyMC 6.3 computes constants such as log Γ(3) in single precision, so its density has fewer digits.
ROUNDING = 1e-5 if pm.__version__.startswith("6.3.") else 1e-8


def model_log_density(model):
    """A function of plain values, without Jacobians."""
    inputs = [rv.type(name=rv.name) for rv in model.free_RVs]
    forward = []
    for rv in model.free_RVs:
        transform = model.rvs_to_transforms[rv]
        forward.append(transform.forward(rv, *rv.owner.inputs) if transform else rv)
    forward = clone_replace(
        forward, dict(zip(model.free_RVs, inputs, strict=True)), rebuild_strict=False
    )
    options = {"mode": SLOW_AND_SURE, "on_unused_input": "ignore"}
    unconstrain = pytensor.function(inputs, forward, **options)
    logp = pytensor.function(model.value_vars, model.logp(jacobian=False), **options)
    return lambda values: float(logp(*unconstrain(*(values[rv.name] for rv in model.free_RVs))))


def gaussian_log_density(mean, covariance, x):
    return stats.multivariate_normal(mean, covariance, allow_singular=True).logpdf(x)


def identity_gaps(model, count=3, seed=0):
    """log p(θ, data) - log p(remainder, data) - log p(rest | remainder, data), at several θ.

    Zero if and only if both the marginal and the conditional laws are right. Scales that have a
    closed form count as remainder here; `closed_form_gaps` covers them.
    """
    rng, data = np.random.default_rng(seed), Binding(ModelGraph(model))
    structure = factorize(data.graph)
    plan = make_plan(structure.variables, structure.factors)
    plan = make_plan(structure.variables, structure.factors, plan.integrated)
    marginal, logp = Marginal(structure, plan, data), model_log_density(model)
    [collapsed], remainder = marginal.branches, marginal.remainder
    start = remainder.start()
    marginal.set_pilot(start + 0.05)
    gaps = []
    for _ in range(count):
        vector = start[None] + rng.uniform(-0.7, 0.7, start.shape)
        points = remainder.points(vector)
        values = collapsed.draw(points.values, 1, rng)
        ours = marginal(vector)[0] - np.sum(remainder.log_jacobian(points))
        for name, block in collapsed.blocks.items():
            ours += block.law(points).logpdf(values[name][..., 0]).sum()
        if plan.gaussian:
            solution = (
                collapsed.gaussian.solve(points) if plan.remainder else collapsed.scaled.solution
            )
            x = np.concatenate([values[name].ravel() for name in plan.gaussian])
            own = sparse.eye_array(len(x), len(solution.mean), format="csr")  # not their sums
            ours += gaussian_log_density(own @ solution.mean, solution.covariance(own), x)
        ours += forward_log_density(model, plan, values)
        gaps.append(logp({name: value[..., 0] for name, value in values.items()}) - ours)
    return np.array(gaps)


def forward_log_density(model, plan, values):
    total = 0.0
    for name in plan.forward:
        term = pm.logp(model[name], values[name][..., 0]).sum()
        parents = {rv: values[rv.name][..., 0] for rv in model.free_RVs if rv.name != name}
        parents = {
            rv: rv.type.filter_variable(pytensor.tensor.as_tensor(v)) for rv, v in parents.items()
        }
        total += clone_replace(term, parents).eval(mode=SLOW_AND_SURE)
    return total


def closed_form_gaps(model, post, count=3, seed=0):
    """log p(scales, data), by the engine that `identity_gaps` tests, minus their exact log law."""
    structure, data = post.structure, post.inputs.data
    plan = make_plan(structure.variables, structure.factors, post.plan.integrated)
    rng, gaps = np.random.default_rng(seed), []
    collapsed = Collapsed(structure, plan, data)
    leftover = Marginal(structure, plan, data).remainder
    for _ in range(count):
        values = {name: post[name].sample((), rng) for name in post.plan.scales}
        plain = {name: np.asarray(value)[..., None] for name, value in values.items()}
        points = leftover.points(leftover.unconstrain(plain))
        collapsed.gaussian.set_pilot(points)
        joint = collapsed.log_density(Points(data, plain), 1)[0] + leftover.log_density(points)
        joint -= leftover.log_jacobian(points)
        gaps.append(joint.item() - sum(post[n].logpdf(v).sum() for n, v in values.items()))
    return np.array(gaps)
