"""Where the time of a default solve goes, in a new process; and the rate of the normal equations."""

import time

STARTED = time.perf_counter()

import cProfile  # noqa: E402
import pstats  # noqa: E402
import timeit  # noqa: E402

import jax  # noqa: E402
import numpy as np  # noqa: E402

import probflux as pf  # noqa: E402
from benchmarks.problems import PROBLEMS  # noqa: E402
from benchmarks.tables import header, row  # noqa: E402
from probflux.numerics.jacobian import Jacobian  # noqa: E402

IMPORT = time.perf_counter() - STARTED
PARTS = {
    "simulation": ["steady_sample.py sample_steady_state"],
    "Jacobians": ["jacobian.py of"],
    "normal equations": ["jacobian.py gram", "gauss_newton.py _solver"],
    "trial steps": ["losses.py residuals"],
    "growth": ["selection.py select_columns"],
    "error estimate": ["dense.py estimate_error", "fits/steady.py error_indicator"],
    "constant": ["dense.py normalised"],
    "checks": [
        "verification.py check_steady",
        "recurrence.py refuse_transient",
        "attractors.py find_attractors",
        "checks.py require_smooth",
    ],
}


def profiled(sde):
    with cProfile.Profile() as profile:
        seconds = pf.steady(sde).report.seconds
    return seconds, pstats.Stats(profile).stats


def rate(product, rows, columns):
    return f"{2 * rows * columns**2 / min(timeit.repeat(product, number=1, repeat=4)) / 1e9:.0f}"


if __name__ == "__main__":
    sde = PROBLEMS["stirred-unimodal"]().sde()
    (cold, _), (warm, stats) = profiled(sde), profiled(sde)
    found = {"import": IMPORT, "compilation": cold - warm}
    for part, places in PARTS.items():
        # Calls that nest within one name are counted once, by the longest.
        found[part] = sum(
            max(times[3] for (path, _, name), times in stats.items() if f"{path} {name}".endswith(place))
            for place in places
        )
    header("part", "seconds", "share")
    for part, seconds in (found | {"the rest": IMPORT + cold - sum(found.values())}).items():
        row(part, f"{seconds:.1f}", f"{seconds / (IMPORT + cold):.0%}")
    a = np.random.default_rng(0).standard_normal((8192, 2000), np.float32)
    with jax.enable_x64(True):
        own, b = rate(Jacobian.of(lambda rows: rows, a).gram, *a.shape), a.copy()
    plain = rate(lambda: a.T @ b, *a.shape)
    print(f"\nThe normal equations run at {own} GFLOP/s, and NumPy's float32 product at {plain}.")
