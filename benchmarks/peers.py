"""Curves of error against time for fplanck and fpcross, in their own environment. Prints JSON.

python peers.py fplanck|fpcross|probflux MODEL

Times leave out import. A peer is given a box that just holds the density, and is timed on each grid alone.
"""

import json
import sys
import time

import numpy as np
from scipy import constants, interpolate, linalg, stats

# The equations, the potential (with D = ½), and the half-width of the box.
WELLS = {
    "double-well": ("dx = (x - x^3 + 0.1) dt + dW", lambda x: x**4 / 4 - x**2 / 2 - 0.1 * x, 2.8),
    **{
        f"ring-{dim}": (
            f"f = 2*(1 - {squares}); dx[i] = f*x[i] dt + dW[i] for i in 1..{dim}",
            lambda *x: (sum(a**2 for a in x) - 1) ** 2 / 2,
            2.1,
        )
        for dim, squares in ((2, "x1^2 - x2^2"), (3, "x1^2 - x2^2 - x3^2"))
    },
}
# fpcross's own example: dx = −Ax dt + dW, from a standard normal, up to t = 5.
PULL = np.diag([1.5, 1, 1, 1, 1]) + np.outer(np.eye(5)[4], [0.5, 0.3, 0.2, 0, 0])


def dim_of(name):
    return int(name[-1]) if name[-1].isdigit() else 1


def well_error(pdf, name):
    (_, potential, half), dim = WELLS[name], dim_of(name)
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
        density = pf.steady(pf.SDE.parse(WELLS[name][0]), float(tol))
        yield time.perf_counter() - started, well_error(density.pdf, name)
    else:
        density = pf.evolve(pf.SDE(lambda t, x: -PULL @ x, 1.0, dim=5), 5, pf.Gaussian(np.zeros(5), 1)).at(5)
        yield time.perf_counter() - started, linear_error(density.pdf)


def fplanck(name, tol=0.01):
    from fplanck import fokker_planck

    (_, potential, half), dim = WELLS[name], dim_of(name)
    for cells in (10, 14, 20, 30, 45, 68, 100, 150, 230):
        started, width = time.perf_counter(), 2 * half / cells
        box = {"extent": [2 * half] * dim, "resolution": width}
        solver = fokker_planck(temperature=0.5 / constants.k, drag=1, potential=potential, **box)
        masses, seconds = solver.steady_state(), time.perf_counter() - started
        pdf = interpolate.RegularGridInterpolator(solver.axes, masses / width**dim, "cubic", False, 0)
        yield seconds, (error := well_error(pdf, name))
        if error < float(tol):
            return


def fpcross(_):
    from fpcross import EquationOUP, FPCross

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
