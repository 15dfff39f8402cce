"""Solve one problem in this process, and print its figures as JSON.

python -m benchmarks.measure steady PROBLEM [SEED [OPTIONS]]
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


def recipe(network, steps, **options):
    constant = "quadrature" if isinstance(network, pf.TensorNetwork) else "uniform"
    return {
        "network": network,
        "optimizer": pf.Adam(steps),
        "constant": constant,
        "max_seconds": 3600,
        **options,
    }


OPTIONS = {
    "default": {},
    **{f"tol-{tol}": {"tol": tol, "max_seconds": 900} for tol in (0.05, 0.04, 0.01, 0.003, 0.001)},
    **{f"tensor-{steps}": recipe(pf.TensorNetwork(), steps) for steps in (2000, 10_000)},
    "softplus-5000": recipe(pf.SoftplusNetwork(), 5000, constant_points=100_000),
    "softplus-10000": recipe(pf.SoftplusNetwork(), 10_000),
    "softplus-6000": recipe(pf.SoftplusNetwork((20,) * 3), 6000),
    "softplus-32": recipe(pf.SoftplusNetwork((32,) * 3), 5000),
    "tensor-1000": recipe(pf.TensorNetwork(1, (64,) * 3), 1000),
    "tensor-3000": recipe(pf.TensorNetwork(1, (64,) * 4), 3000),
    **{f"order-{order}": recipe(pf.TensorNetwork(order, (32, 32)), 1000) for order in (1, 3, 8)},
    **{
        f"points-{n}": recipe(pf.SoftplusNetwork(), 2000, constant_points=n) for n in (200, 20_000, 2_000_000)
    },
}


def l1_error(density, problem, count=50_000):
    x = problem.sample(np.random.default_rng(12345), count)
    excess = np.expm1(density.logpdf(x) - problem.exact(x))
    # Mass that is missing here lies where no sample landed.
    unseen = max(0.0, -excess.mean() - 3 * excess.std() / count**0.5) * (density.mass == 1)
    return min(float(np.abs(excess).mean() + unseen), 2.0)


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


def peak_memory():
    """In GiB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)


def best_of(solver, *arguments, **options):
    """The result, converged or not, and the figures that every solve has."""
    try:
        result = solver(*arguments, **options)
    except pf.NotConverged as miss:
        if (result := miss.solution) is None:
            raise
    figures = {"seconds": time.perf_counter() - STARTED, "gib": peak_memory(), "claimed": result.error}
    return result, figures | {"converged": result.report.converged}


def steady(name, seed=0, options="default"):
    problem = STEADY[name]()
    density, figures = best_of(pf.steady, problem.sde(), method="score", seed=int(seed), **OPTIONS[options])
    x = paper_test_points(problem)
    found, exact = density.pdf(x), np.exp(problem.exact(x))
    errors = {"mape": np.abs(found / exact - 1).mean(), "mae": np.abs(found - exact).mean()}
    return figures | errors | {"true": l1_error(density, problem)}


def worst_l1_error(evolution, problem, count=10_000):
    times = problem.t_end * np.array([0.01, 0.1, 0.3, 0.5, 0.75, 1])
    return max(l1_error(evolution.at(t), problem.at(t), count) for t in times)


def evolve(name, method="auto", seed=0):
    """A `method` such as flow-1 gives the flow an order, and three minutes."""
    problem, (method, _, order) = EVOLUTIONS[name](), method.partition("-")
    options = {"method": method} | ({"order": int(order), "max_seconds": 180} if order else {})
    evolution, figures = best_of(pf.evolve, problem.sde, problem.t_end, seed=int(seed), **options)
    return figures | {"true": worst_l1_error(evolution, problem), "method": evolution.report.method}


if __name__ == "__main__":
    print(json.dumps({"steady": steady, "evolve": evolve}[sys.argv[1]](*sys.argv[2:])))
