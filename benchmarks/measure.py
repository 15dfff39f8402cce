"""Solve one problem in this process, and print its figures as JSON.

python -m benchmarks.measure steady PROBLEM [SEED [RECIPE]]
python -m benchmarks.measure evolve PROBLEM [METHOD [SEED]]
"""

import time

STARTED = time.perf_counter()  # before the imports, which count

import json  # noqa: E402
import resource  # noqa: E402
import sys  # noqa: E402

import jax  # noqa: E402
import numpy as np  # noqa: E402

import probflux as pf  # noqa: E402
from benchmarks.domains import DOMAINS  # noqa: E402
from benchmarks.evolutions import EVOLUTIONS  # noqa: E402
from benchmarks.lattices import LATTICES  # noqa: E402
from benchmarks.problems import PROBLEMS  # noqa: E402

STEADY = PROBLEMS | DOMAINS | LATTICES
RECIPES = {
    "default": {},
    "tensor-10000": {"network": pf.TensorNetwork(), "optimizer": pf.Adam(), "constant": "quadrature"},
    "tensor-2000": {"network": pf.TensorNetwork(), "optimizer": pf.Adam(2000), "constant": "quadrature"},
    "softplus-10000": {"network": pf.SoftplusNetwork(), "optimizer": pf.Adam(), "constant": "uniform"},
    "softplus-6000": {
        "network": pf.SoftplusNetwork((20,) * 3),
        "optimizer": pf.Adam(6000),
        "constant": "uniform",
    },
}


def l1_error(density, problem, count=100_000):
    x = problem.sample(np.random.default_rng(12345), count)
    excess = np.expm1(density.logpdf(x) - problem.exact(x))
    # Mass that is missing here lies where no sample landed.
    unseen = max(0.0, -excess.mean() - 3 * excess.std() / count**0.5) * (density.mass == 1)
    return min(float(np.abs(excess).mean() + unseen * (unseen > density.report.tol)), 2.0)


def paper_test_points(problem):
    """Uniform points in the box, all moved uphill together until each has p above the floor."""
    rng = np.random.default_rng(0)
    if problem.box is None:
        return problem.sample(rng, 10_000)
    x = rng.uniform(-problem.box, problem.box, (10_000, problem.dim))
    with jax.enable_x64(True):
        climb = jax.jit(jax.vmap(jax.value_and_grad(problem.logpdf)))
        while True:
            logs, slopes = climb(x)
            if logs.min() > np.log(problem.floor):
                return np.asarray(x)
            x = x + 1e-3 * slopes


def best_of(solver, *arguments, **options):
    """The result, converged or not, and the figures that every solve has."""
    try:
        result = solver(*arguments, **options)
    except pf.NotConverged as miss:
        result = miss.solution
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (
        30 if sys.platform == "darwin" else 20
    )
    figures = {"seconds": time.perf_counter() - STARTED, "gib": memory, "claimed": result.error}
    return result, figures | {"converged": result.report.converged}


def steady(name, seed=0, recipe="default"):
    problem = STEADY[name]()
    patience = {} if recipe == "default" else {"max_seconds": 3600}
    density, figures = best_of(
        pf.steady, problem.sde(), method="score", seed=int(seed), **RECIPES[recipe], **patience
    )
    x = paper_test_points(problem)
    found, exact = density.pdf(x), np.exp(problem.exact(x))
    errors = {"mape": np.abs(found / exact - 1).mean(), "mae": np.abs(found - exact).mean()}
    return figures | errors | {"true": l1_error(density, problem)}


def worst_l1_error(evolution, problem, count=10_000):
    times = problem.t_end * np.array([0.01, 0.1, 0.3, 0.5, 0.75, 1])
    return max(l1_error(evolution.at(t), problem.at(t), count) for t in times)


def evolve(name, method="auto", seed=0):
    problem = EVOLUTIONS[name]()
    evolution, figures = best_of(pf.evolve, problem.sde, problem.t_end, method=method, seed=int(seed))
    return figures | {"true": worst_l1_error(evolution, problem), "method": evolution.report.method}


if __name__ == "__main__":
    print(json.dumps({"steady": steady, "evolve": evolve}[sys.argv[1]](*sys.argv[2:])))
