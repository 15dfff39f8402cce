"""Curves of error against time for fplanck and fpcross, in their own environment. Prints JSON.

python peers.py fplanck|fpcross|probflux MODEL

Times leave out import. A peer is given a box that just holds the density, and is timed on each grid alone.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import constants, interpolate, linalg, stats


class Well(NamedTuple):
    """With D = ½. The drift is the potential's `pull`, plus a `swirl` that leaves the density as it is."""

    dim: int
    text: str
    half_width: float
    potential: Callable
    pull: Callable
    swirl: Callable = lambda *x: 0 * np.array(x)


def ring(dim):
    """The score-loss paper's ring, in fewer dimensions."""
    lines = "dx = (f*x + y) dt + dW1", "dy = (f*y - x) dt + dW2", "dz = f*z dt + dW3"
    return Well(
        dim,
        "\n".join(["f = 4*(1" + "".join(f" - {x}^2" for x in "xyz"[:dim]) + ")", *lines[:dim]]),
        1.6 if dim > 2 else 1.7,
        lambda *x: (np.square(x).sum(0) - 1) ** 2,
        lambda *x: 4 * (1 - np.square(x).sum(0)) * x,
        lambda *x: np.array([x[1], -x[0], 0 * x[0]][:dim]),
    )


WELLS = {
    "swirl": Well(
        2,
        "dx = (x - x^3 + 2y) dt + dW1; dy = (2(x - x^3) - y) dt + dW2",
        3.5,
        lambda x, y: x**4 / 4 - x**2 / 2 + y**2 / 2,
        lambda x, y: np.array([x - x**3, -y]),
        lambda x, y: np.array([2 * y, 2 * (x - x**3)]),
    ),
    "ring-2": ring(2),
    "ring-3": ring(3),
}
# fpcross's own example: dx = −Ax dt + dW, from a standard normal, up to t = 5.
PULL = np.diag([1.5, 1, 1, 1, 1]) + np.outer(np.eye(5)[4], [0.5, 0.3, 0.2, 0, 0])

DUMBBELL = """g = (1 - 3.2exp(-2(x^2 + y^2 + z^2)))/2
dx = (y - g*x) dt + dW1; dy = -g*y dt + dW2; dz = -g*z dt + dW3"""
# The values at t = 10 that fpcross ships.
DUMBBELL_MOMENTS = {"2g*x*y": 1.0328125, "2g*(x^2 - y^2)": 2.071143}


def well_error(pdf, name):
    dim, _, half, potential, *_ = WELLS[name]
    line = np.linspace(-1.2 * half, 1.2 * half, 601 if dim < 3 else 71)
    grid = np.meshgrid(*[line] * dim, indexing="ij")
    exact, cell = np.exp(-2 * potential(*grid)), (line[1] - line[0]) ** dim
    return float(np.abs(pdf(np.stack(grid, -1)) * cell - exact / exact.sum()).sum())


def linear_error(pdf):
    steady, decay = linalg.solve_continuous_lyapunov(PULL, np.eye(5)), linalg.expm(-5 * PULL)
    law = stats.multivariate_normal(cov=steady + decay @ (np.eye(5) - steady) @ decay.T)
    x = law.rvs(2000, random_state=0)
    return float(np.abs(pdf(x) / law.pdf(x) - 1).mean())


def probflux(name, tol=0.01):
    import probflux as pf

    started = time.perf_counter()
    if name in WELLS:
        density = pf.steady(pf.SDE.parse(WELLS[name].text), float(tol))
        yield time.perf_counter() - started, well_error(density.pdf, name)
    elif name == "dumbbell":
        density = pf.evolve(pf.SDE.parse(DUMBBELL), 10, pf.Gaussian(np.zeros(3), 1)).at(10)
        error = max(abs(density.expect(text) - value) for text, value in DUMBBELL_MOMENTS.items())
        yield time.perf_counter() - started, error
    else:
        density = pf.evolve(pf.SDE(lambda t, x: -PULL @ x, 1.0, dim=5), 5, pf.Gaussian(np.zeros(5), 1)).at(5)
        yield time.perf_counter() - started, linear_error(density.pdf)


def fplanck(name, tol=0.01, given="drift"):
    """Given the "drift", as probflux is; or the "potential", which is −log p, and the rest of the drift."""
    from fplanck import fokker_planck

    well = WELLS[name]
    model = {"force": lambda *x: well.pull(*x) + well.swirl(*x), "temperature": 0.5 / constants.k}
    if given == "potential":  # fplanck counts the diffusion once with each of the two
        model = {"potential": well.potential, "force": well.swirl, "temperature": 0.25 / constants.k}
    for cells in np.round(10 * 1.12 ** np.arange(40)):
        started, width, dim = time.perf_counter(), 2 * well.half_width / cells, well.dim
        solver = fokker_planck(drag=1, extent=[cells * width] * dim, resolution=width * (1 + 1e-12), **model)
        try:
            masses, seconds = solver.steady_state(), time.perf_counter() - started
        except RuntimeError:  # it factorises a singular matrix, which now and then is exactly so
            continue
        pdf = interpolate.RegularGridInterpolator(solver.axes, masses / width**dim, "cubic", False, 0)
        yield seconds, (error := well_error(pdf, name))
        if error < float(tol):
            return


def fpcross(name):
    from fpcross import EquationDum, EquationOUP, FPCross

    if name == "dumbbell":  # with its own settings
        started, equation = time.perf_counter(), EquationDum()
        equation.init()
        (solver := FPCross(equation, with_log=False)).solve()
        seconds = time.perf_counter() - started
        equation.callback(solver)
        found = equation.eta_list[-1], equation.psi_list[-1]
        yield seconds, max(abs(np.subtract(found, list(DUMBBELL_MOMENTS.values()))))
        return
    for nodes, steps, accuracy in (
        (18, 20, 1e-2),
        (24, 30, 1e-3),
        (30, 50, 1e-3),
        (30, 100, 1e-4),
    ):  # the last is its own
        started, equation = time.perf_counter(), EquationOUP(5, accuracy)
        equation.set_coef_rhs(PULL)
        equation.set_grid(nodes, -5.0, 5.0)
        equation.set_grid_time(steps, 5.0)
        equation.init()
        (solver := FPCross(equation, with_log=False)).solve()
        yield time.perf_counter() - started, (error := linear_error(solver.get))
        if error < 0.01:
            return


if __name__ == "__main__":
    solvers = {solver.__name__: solver for solver in (probflux, fplanck, fpcross)}
    print(json.dumps(list(solvers[sys.argv[1]](*sys.argv[2:]))))
