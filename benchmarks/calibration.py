"""Claimed against true error, on generated models: full solves, fits stopped early, and networks too small.

python -m benchmarks.calibration steady|evolving SEED solves one model, and prints JSON.
"""

import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import probflux as pf
from benchmarks import generated
from benchmarks.measure import best_of, l1_error, worst_l1_error
from benchmarks.tables import PICTURES, header, row, run

SECONDS = 45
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
        try:
            result, figures = best_of(
                *((pf.steady, sde) if kind == "steady" else (pf.evolve, sde, problem.t_end)), **options
            )
        except pf.NotConverged as miss:
            print(f"{kind} {seed}, {label}, gave no result: {miss}", file=sys.stderr)
            continue
        true = (
            l1_error(result, problem, 40_000) if kind == "steady" else worst_l1_error(result, problem, 4000)
        )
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
        if kind == "evolving" and sde.dim > 2:
            return


def calibration(options):
    """Two models at a time, since no time is measured. With --keep, a run that was stopped resumes."""

    def solved(model):
        path = folder / "{}-{}.json".format(*model)
        if not path.exists():
            path.write_text(json.dumps(run("-m", "benchmarks.calibration", *model)))
        return json.loads(path.read_text())

    folder = Path(options.keep or tempfile.mkdtemp())
    models = [("evolving", seed) for seed in range(10)] + [("steady", seed) for seed in range(30)]
    with ThreadPoolExecutor(2) as pool:
        runs = [found for fits in pool.map(solved, models) for found in fits]
    header(
        "fits",
        "count",
        "least claimed / true",
        "within 3 times",
        "greatest",
        "converged",
        "of those, under tol",
        "worst true / tol",
    )
    figure, panel = plt.subplots(figsize=(5.5, 5), layout="constrained")
    for name in ("default", *HANDICAPS, "all"):
        own = [found for found in runs if name in ("all", found["label"])]
        claimed, true, tol, converged = (
            np.array([found[key] for found in own]) for key in ("claimed", "true", "tol", "converged")
        )
        over, missed = claimed / np.maximum(true, 1e-3), (true / tol)[converged]
        verdicts = len(missed), (missed < 1).sum(), f"{missed.max():.2f}" if len(missed) else ""
        row(
            name,
            *map(
                str,
                (
                    len(own),
                    f"{(claimed / true).min():.2f}",
                    (over <= 3).sum(),
                    f"{over.max():.1f}",
                    *verdicts,
                ),
            ),
        )
        if name != "all":
            panel.loglog(true, claimed, "o", markersize=4, label=name)
    line = np.geomspace(5e-6, 2)
    panel.fill_between(
        line, line / 2, 3 * np.maximum(line, 1e-3), color="0.92", zorder=0, label="from half to 3 times"
    )
    panel.plot(line, line, color="grey", linewidth=0.5)
    panel.set(xlabel="true L1 error", ylabel="claimed error")
    panel.legend(frameon=False)
    figure.savefig(PICTURES / "calibration.png", dpi=90)


if __name__ == "__main__":
    print(json.dumps(list(measured(sys.argv[1], int(sys.argv[2])))))
