"""Time and memory, against the dimension and against `tol`."""

import matplotlib.pyplot as plt

from benchmarks.lattices import LATTICES
from benchmarks.problems import PAPER
from benchmarks.tables import PICTURES, figures, header, label, row, run


def dimension(options):
    header("problem, at tol = 0.05", "true L1", "claimed", "seconds", "GiB")
    runs = {}
    for name in options.only or [name for name in LATTICES if name.startswith("chain-")]:
        runs[name] = run("-m", "benchmarks.measure", "steady", name, 0, "tol-0.05")
        row(label(name, [runs[name]]), *figures(runs[name]))
    chains = {int(name.split("-")[-1]): found for name, found in runs.items()}
    draw({"stirred chain": chains}, "variables", None if options.only else "dimension.png")


def tolerance(options):
    header("problem", "tol", "true L1", "claimed", "seconds", "GiB")
    curves = {name: {} for name in options.only or PAPER}
    for name, curve in curves.items():
        for tol in (0.01, 0.001):
            curve[tol] = run("-m", "benchmarks.measure", "steady", name, 0, f"tol-{tol}")
            row(label(name, [curve[tol]]), f"{tol:g}", *figures(curve[tol]))
    draw(curves, "tol", None if options.only else "tolerance.png")


def draw(curves, across, picture):
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for panel, key, unit in zip(panels, ("seconds", "gib"), ("seconds", "peak memory, GiB"), strict=True):
        for name, curve in curves.items():
            panel.semilogx(list(curve), [found[key] for found in curve.values()], "o-", label=name)
        panel.set(xlabel=across, ylabel=unit, ylim=(0, None))
    panels[0].legend(fontsize="small", frameon=False)
    if picture:
        figure.savefig(PICTURES / picture, dpi=80)
