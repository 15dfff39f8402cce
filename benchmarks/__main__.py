"""The benchmark: each solve in a new process, one at a time, printed as Markdown tables."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from benchmarks.domains import DOMAINS
from benchmarks.problems import PROBLEMS

HERE = Path(__file__).parent

# The problem, the recipe, and the MAPE and MAE that the paper prints for it (its tables 4 and 5).
PUBLISHED = [
    ("ring", "softplus-10000", 0.0874, 9.74e-4),
    ("ring", "tensor-10000", 0.0384, 5.56e-4),
    ("unimodal", "softplus-6000", 0.1387, 5.40e-3),
    ("unimodal", "tensor-2000", 0.0703, 2.18e-3),
]

EVOLVED = [
    *((name, method) for name in ("paper", "splitting", "torus") for method in ("auto", "score", "flow")),
    *(("torus-narrow", "auto"), ("point-start", "auto"), ("growth", "auto"), ("growth", "score")),
    *(("draining-3", "auto"), ("mixture-10", "auto")),
]
RACERS = [("probflux", sys.executable), ("fplanck", HERE / ".venv/bin/python")]


def run(*arguments, python=sys.executable):
    command = [python, *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=HERE.parent).stdout)


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def each(runs, key, form):
    return " / ".join(format(run[key], form) for run in runs)


def worst(runs, key, form):
    return format(max(run[key] for run in runs), form)


def label(name, runs):
    return name if all(run["converged"] for run in runs) else f"{name} (not converged)"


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
            figures = f"{r['true']:.2%}", f"{r['claimed']:.2%}", f"{r['seconds']:.0f}", f"{r['gib']:.1f}"
            row(label(name, [r]), f"auto: {r['method']}" if method == "auto" else method, *figures)


def flow(options):
    subprocess.run([sys.executable, "-m", "benchmarks.self_consistency"], check=True, cwd=HERE.parent)


def models(options):
    subprocess.run([sys.executable, "-m", "benchmarks.bundled"], check=True, cwd=HERE.parent)


def grid(options):
    header("problem", "true L1", "seconds", "fplanck's true L1", "fplanck's seconds")
    for name in ("double-well", "ring"):
        own, theirs = (run(HERE / "fplanck_race.py", name, who, python=python) for who, python in RACERS)
        row(
            name,
            f"{own['true']:.3%}",
            f"{own['seconds']:.2f}",
            f"{theirs['true']:.3%}",
            f"{theirs['seconds']:.2f}",
        )


def recipe(options):
    header("problem", "network-steps", "MAPE", "paper's", "MAE", "paper's", "true L1", "claimed", "seconds")
    for name, settings, mape, mae in PUBLISHED:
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


def torch(options):
    r = run(HERE / "torch_recipe.py", python=HERE / ".venv/bin/python")
    print(f"\nThe paper's recipe on the ring in PyTorch: {r['seconds']:.0f} s, true L1 {r['true']:.2%}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (torch, steady, recipe, evolve, flow, models, grid)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; left out: all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="PROBLEM")
    options = parser.parse_args()
    for part in options.parts or parts:
        parts[part](options)
