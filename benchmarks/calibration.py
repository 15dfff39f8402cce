"""Claimed against true error, on generated models: full solves, fits stopped early, and networks too small.

python -m benchmarks.calibration steady|evolving SEED solves one model, and prints JSON.
"""

import json
import sys

import probflux as pf
from benchmarks import generated
from benchmarks.measure import best_of, l1_error, worst_l1_error

SECONDS = 60
HANDICAPS = {
    "stopped early": {"method": "score", "max_seconds": 1e-3},
    "loose tol": {"method": "score", "tol": 0.1, "max_seconds": SECONDS / 3},
    "small network": {"network": pf.SoftplusNetwork((8, 4)), "max_seconds": SECONDS / 6},
}


def measured(kind, seed):
    handicap = list(HANDICAPS)[(seed + seed // 15) % (3 if kind == "steady" else 1)]
    problem = getattr(generated, kind)(seed)
    sde = problem.sde() if kind == "steady" else problem.sde
    for label, options in [("default", {"max_seconds": SECONDS}), (handicap, HANDICAPS[handicap])]:
        if kind == "steady":
            result, figures = best_of(pf.steady, sde, **options)
            true = l1_error(result, problem, 40_000)
        else:
            result, figures = best_of(pf.evolve, sde, problem.t_end, **options)
            true = worst_l1_error(result, problem)
        report = result.report
        yield figures | {
            "kind": kind,
            "seed": seed,
            "dim": sde.dim,
            "label": label,
            "true": true,
            "tol": report.tol,
            "method": report.method,
            "parts": report.error_parts,
        }
        if kind == "evolving" and sde.dim > 3:
            return


if __name__ == "__main__":
    print(json.dumps(list(measured(sys.argv[1], int(sys.argv[2])))))
