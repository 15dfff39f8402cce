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
    """With D = ½."""

    dim: int
    text: str
    potential: Callable
    half_width: float
    force: Callable | None = None  # if there is a current. Without one, fplanck is exact at its nodes


def ring(dim, spin):
    """The score-loss paper's ring, in fewer dimensions."""

    def force(*x):
        pull = 4 * (1 - sum(a**2 for a in x))
        return np.array([pull * a + spin * b for a, b in zip(x, (x[1], -x[0], 0), strict=False)])

    text = "f = 4*(1" + "".join(f" - {x}^2" for x in "xyz"[:dim]) + ")\n"
    lines = f"dx = (f*x + {spin}y) dt + dW1", f"dy = (f*y - {spin}x) dt + dW2", "dz = f*z dt + dW3"
    return Well(
        dim,
        text + "\n".join(lines[:dim]),
        lambda *x: (sum(a**2 for a in x) - 1) ** 2,
        1.7,
        force if spin else None,
    )


WELLS = {
    "double-well": Well(1, "dx = (x - x^3 + 0.1) dt + dW", lambda x: x**4 / 4 - x**2 / 2 - 0.1 * x, 2.8),
    "ring-2": ring(2, 1),
    "ring-3": ring(3, 1),
    "still-ring-3": ring(3, 0),
}
# fpcross's own example: dx = −Ax dt + dW, from a standard normal, up to t = 5.
PULL = np.diag([1.5, 1, 1, 1, 1]) + np.outer(np.eye(5)[4], [0.5, 0.3, 0.2, 0, 0])


def well_error(pdf, name):
    dim, _, potential, half, _ = WELLS[name]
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
    else:
        density = pf.evolve(pf.SDE(lambda t, x: -PULL @ x, 1.0, dim=5), 5, pf.Gaussian(np.zeros(5), 1)).at(5)
        yield time.perf_counter() - started, linear_error(density.pdf)


def fplanck(name, tol=0.01):
    from fplanck import fokker_planck

    dim, _, potential, half, force = WELLS[name]
    for cells in np.round(10 * 1.15 ** np.arange(30)):
        started, width = time.perf_counter(), 2 * half / cells
        box = {"extent": [2 * half] * dim, "resolution": width * (1 + 1e-12)}
        field = {"force": force} if force else {"potential": potential}
        solver = fokker_planck(temperature=0.5 / constants.k, drag=1, **field, **box)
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
