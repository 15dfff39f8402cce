"""The time to a steady L1 error of 0.1%, after import, for probflux or fplanck. Prints JSON.

fplanck is given a box that just holds the density, and only its last, sufficient grid is timed.
"""

import json
import sys
import time

import numpy as np

# The equations, the potential (with D = ½), and the half-width of the box.
MODELS = {
    "double-well": ("dx = (x - x^3 + 0.1) dt + dW", lambda x: x**4 / 4 - x**2 / 2 - 0.1 * x, 2.8),
    "ring": (
        "f = 2*(1 - x^2 - y^2); dx = f*x dt + dW1; dy = f*y dt + dW2",
        lambda x, y: (x**2 + y**2 - 1) ** 2 / 2,
        2.1,
    ),
}


def l1_error(pdf, potential, half, dim):
    line = np.linspace(-1.2 * half, 1.2 * half, 601)
    grid = np.meshgrid(*[line] * dim, indexing="ij")
    exact, cell = np.exp(-2 * potential(*grid)), (line[1] - line[0]) ** dim
    return float(np.abs(pdf(np.stack(grid, -1)) * cell - exact / exact.sum()).sum())


def probflux(text, potential, half, dim):
    import probflux as pf

    started = time.perf_counter()
    density = pf.steady(pf.SDE.parse(text), tol=1e-3)
    return time.perf_counter() - started, l1_error(density.pdf, potential, half, dim)


def fplanck(text, potential, half, dim):
    from fplanck import fokker_planck
    from scipy import constants, interpolate

    for cells in (20, 30, 45, 68, 100, 150, 230):
        started, width = time.perf_counter(), 2 * half / cells
        box = {"extent": [2 * half] * dim, "resolution": width}
        solver = fokker_planck(temperature=0.5 / constants.k, drag=1, potential=potential, **box)
        masses, seconds = solver.steady_state(), time.perf_counter() - started
        pdf = interpolate.RegularGridInterpolator(solver.axes, masses / width**dim, "cubic", False, 0)
        if (error := l1_error(pdf, potential, half, dim)) < 1e-3:
            break
    return seconds, error


if __name__ == "__main__":
    model = MODELS[sys.argv[1]]
    seconds, error = {"probflux": probflux, "fplanck": fplanck}[sys.argv[2]](*model, model[0].count("dW"))
    print(json.dumps({"seconds": seconds, "true": error}))
