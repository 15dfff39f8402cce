"""How closely `max_seconds` is kept, on solves that can't finish within it.

python -m benchmarks.limits NAME SECONDS prints one solve's figures as JSON.
"""

import json
import sys
import time
from functools import partial

import probflux as pf
from benchmarks.tables import header, row, run

FORCED = "dx = v dt; dv = (x - x^3 - 0.05v + 3cos(1.2t)) dt + 0.05 dW"
LORENZ = "dx = 10(y - x) dt + dW1; dy = (x*(28 - z) - y) dt + dW2; dz = (x*y - 8z/3) dt + dW3"
EPIDEMIC = """
    a = 0.3S*I/1000; b = 0.1I
    dS = -a dt - sqrt(a) dW1
    dI = (a - b) dt + sqrt(a) dW1 - sqrt(b) dW2
"""
LATTICE = "dx[i] = (x[i] - x[i]^3 + x[i+1] - 2x[i] + x[i-1]) dt + dW[i] for i in ring 1..100"
WELLS = "dx[i] = (x[i] - x[i]^3) dt + 0.15 dW[i] for i in 1..3"
START = {"x": 1, "y": 1, "z": 20}

SOLVES = {
    "forced Duffing, grid": partial(pf.evolve, pf.SDE.parse(FORCED), 40, {"x": 1, "v": 0}),
    "epidemic, grid": partial(
        pf.evolve,
        pf.SDE.parse(EPIDEMIC, domain={"S": {"lower": 0}, "I": {"lower": 0}}),
        100,
        {"S": 990, "I": 10},
    ),
    "Lorenz-63 over time, score": partial(pf.evolve, pf.SDE.parse(LORENZ), 1, START),
    "Lorenz-63 over time, flow": partial(pf.evolve, pf.SDE.parse(LORENZ), 1, START, method="flow"),
    "Lorenz-63, score": partial(pf.steady, pf.SDE.parse(LORENZ)),
    "Lorenz-63, paths": partial(pf.steady, pf.SDE.parse(LORENZ), method="paths"),
    "100 sites, score": partial(pf.steady, pf.SDE.parse(LATTICE), 0.001),
    "a rare escape, paths": partial(pf.first_passage, pf.SDE.parse(WELLS), {"x": -1}, "x1 > 0"),
}


def limits(options):
    header("solve", "seconds, of 3 allowed", "of 30", "error after 30")
    for name in options.only or SOLVES:
        short, long = (run("-m", "benchmarks.limits", name, seconds) for seconds in (3, 30))
        error = "no result" if long["error"] is None else f"{long['error']:.2g}"
        row(name, f"{short['seconds']:.1f}", f"{long['seconds']:.1f}", error)


if __name__ == "__main__":
    began = time.perf_counter()
    try:
        result = SOLVES[sys.argv[1]](max_seconds=float(sys.argv[2]))
    except pf.NotConverged as miss:
        result = miss.solution
        print(miss, file=sys.stderr)
    print(json.dumps({"seconds": time.perf_counter() - began, "error": result and result.error}))
