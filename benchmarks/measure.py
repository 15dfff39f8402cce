"""Solve one problem in this process, and print its figures as JSON.

python -m benchmarks.measure PROBLEM [SEED [RECIPE]]
"""

import time

STARTED = time.perf_counter()  # before the imports, which count

import json  # noqa: E402
import resource  # noqa: E402
import sys  # noqa: E402

import jax  # noqa: E402
import numpy as np  # noqa: E402

import probflux as pf  # noqa: E402
from benchmarks.problems import PROBLEMS  # noqa: E402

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
    return float(np.abs(np.expm1(density.logpdf(x) - problem.exact(x))).mean())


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


def measure(name, seed=0, recipe="default"):
    problem = PROBLEMS[name]()
    try:
        density = pf.steady(
            problem.sde(), seed=int(seed), max_seconds=1800 if RECIPES[recipe] else 600, **RECIPES[recipe]
        )
    except pf.NotConverged as miss:
        density = miss.solution
    seconds, memory = time.perf_counter() - STARTED, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    x = paper_test_points(problem)
    found, exact = density.pdf(x), np.exp(problem.exact(x))
    return {
        "problem": name,
        "seed": int(seed),
        "recipe": recipe,
        "true": l1_error(density, problem),
        "claimed": density.error,
        "converged": density.report.converged,
        "mape": float(np.abs(found / exact - 1).mean()),
        "mae": float(np.abs(found - exact).mean()),
        "seconds": seconds,
        "gib": memory / 2 ** (30 if sys.platform == "darwin" else 20),
        "parameters": density.report.parameters,
        "steps": density.report.steps,
    }


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
