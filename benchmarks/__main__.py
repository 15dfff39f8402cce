"""The benchmark: each solve in a new process, one at a time, printed as Markdown tables."""

import argparse
import subprocess
import sys

from benchmarks.awkward import awkward
from benchmarks.bundled import PARTS
from benchmarks.calibration import calibration
from benchmarks.calls import calls, small
from benchmarks.domains import DOMAINS
from benchmarks.events import events
from benchmarks.fitting import coverage, fits, monkey
from benchmarks.hard_models import dumbbell, literature, pairs, simulator, transients, unseen, wells
from benchmarks.limits import limits
from benchmarks.other_fits import other_fits
from benchmarks.populations import populations
from benchmarks.problems import PROBLEMS
from benchmarks.races import rivals
from benchmarks.scaling import dimension, tolerance
from benchmarks.tables import HERE, figures, header, label, row, run
from benchmarks.time_scales import many_variables, markov_model, time_scales

# The problem, the recipe, and the MAPE and MAE that the paper prints for it (its tables 2 to 5).
PUBLISHED = [
    ("ring", "softplus-10000", 0.0874, 9.74e-4),
    ("ring", "tensor-10000", 0.0384, 5.56e-4),
    ("unimodal", "softplus-6000", 0.1387, 5.40e-3),
    ("unimodal", "tensor-2000", 0.0703, 2.18e-3),
    ("multimodal-6", "softplus-32", 0.1218, 1.98e-4),
    ("multimodal-10", "tensor-1000", 0.32, 1.26e-4),
    ("mixture", "softplus-5000", 0.1838, 1.16e-7),
    ("gaussian", "tensor-3000", 0.1279, 1.22e-8),
]

EVOLVED = [
    *((name, method) for name in ("paper", "splitting", "torus") for method in ("auto", "score", "flow")),
    *((name, f"flow-{order}") for name in ("torus", "splitting-3") for order in (0, 1, 2)),
    *(("torus-narrow", "auto"), ("point-start", "auto"), ("growth", "auto"), ("growth", "score")),
    *(("draining-3", "auto"), ("mixture-10", "auto"), ("mixture-50", "auto")),
]


def each(runs, key, form):
    return " / ".join(format(run[key], form) for run in runs)


def worst(runs, key, form):
    return format(max(run[key] for run in runs), form)


def steady(options):
    header("problem", "true L1, by seed", "claimed, by seed", "MAPE", "MAE", "seconds", "GiB")
    for name in options.only or PROBLEMS | DOMAINS:
        runs = [run("-m", "benchmarks.measure", "steady", name, seed) for seed in range(options.seeds)]
        errors = (
            each(runs, "true", ".2%"),
            each(runs, "claimed", ".2%"),
            worst(runs, "mape", ".2%"),
            worst(runs, "mae", ".1e"),
        )
        row(label(name, runs), *errors, each(runs, "seconds", ".0f"), worst(runs, "gib", ".1f"))


def evolve(options):
    header("problem", "method", "worst true L1", "claimed", "seconds", "GiB")
    for name, method in EVOLVED:
        if name in (options.only or [name]):
            r = run("-m", "benchmarks.measure", "evolve", name, method)
            row(label(name, [r]), f"auto: {r['method']}" if method == "auto" else method, *figures(r))


def flow(options):
    subprocess.run([sys.executable, "-m", "benchmarks.self_consistency"], check=True, cwd=HERE.parent)


def models(options):
    header("model", "method", "claimed", "seconds", "finding")
    for name in options.only or PARTS:
        subprocess.run([sys.executable, "-m", "benchmarks.bundled", name], check=True, cwd=HERE.parent)


def shares(options):
    subprocess.run([sys.executable, "-m", "benchmarks.shares"], check=True, cwd=HERE.parent)


def recipe(options):
    header("problem", "network-steps", "MAPE", "paper's", "MAE", "paper's", "true L1", "claimed", "seconds")
    for name, settings, mape, mae in (entry for entry in PUBLISHED if entry[0] in (options.only or entry)):
        r = run("-m", "benchmarks.measure", "steady", name, 0, settings)
        errors = (
            f"{r['mape']:.2%}",
            f"{mape:.2%}",
            f"{r['mae']:.1e}",
            f"{mae:.1e}",
            f"{r['true']:.2%}",
            f"{r['claimed']:.2%}",
        )
        row(name, settings, *errors, f"{r['seconds']:.0f}")


def ablations(options):
    header("problem", "varied", "MAPE", "true L1")
    varied = [("unimodal", f"order-{order}") for order in (1, 3, 8)] + [
        ("ring", f"points-{n}") for n in (200, 20_000, 2_000_000)
    ]
    for name, settings in varied:
        r = run("-m", "benchmarks.measure", "steady", name, 0, settings)
        row(name, settings, f"{r['mape']:.1%}", f"{r['true']:.1%}")


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (
            steady,
            tolerance,
            dimension,
            shares,
            rivals,
            recipe,
            ablations,
            evolve,
            flow,
            populations,
            time_scales,
            many_variables,
            markov_model,
            monkey,
            fits,
            other_fits,
            coverage,
            events,
            models,
            literature,
            unseen,
            pairs,
            transients,
            wells,
            dumbbell,
            simulator,
            small,
            calls,
            calibration,
            awkward,
            limits,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; left out: all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="PROBLEM")
    parser.add_argument("--keep", metavar="FOLDER", help="where the calibration keeps each model's figures")
    parser.add_argument("--data", metavar="FILE.csv", help="the trials for monkey")
    options = parser.parse_args()
    for part in options.parts or parts:
        parts[part](options)
