"""Draw the manual's pictures."""

import contextlib
import re
import tempfile
from importlib.resources import files
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import probflux as pf

PICTURES = Path(__file__).resolve().parent / "pictures"
SHOWN = (
    "duffing van-der-pol optical-trap toggle-switch fitzhugh-nagumo washboard sisyphus schlogl cir".split()
)


def example(name):
    return pf.SDE.from_file(files("probflux") / f"examples/{name}.toml")


pf.steady(example("duffing")).plot_landscape().savefig(PICTURES / "duffing.png", dpi=90)
pf.sweep(example("genetic-model"), "s", np.linspace(1, 4, 31)).plot().savefig(
    PICTURES / "transition.png", dpi=90
)
pf.sweep(example("desai-zwanzig"), "s", np.linspace(0.4, 1.2, 17)).plot().savefig(
    PICTURES / "branches.png", dpi=90
)
flips = pf.transition(example("toggle-switch"), "u > 2 and v < 0.7", "v > 2 and u < 0.7")
flips.plot().savefig(PICTURES / "flips.png", dpi=90)
figure, axes = plt.subplots(6, 3, figsize=(13, 18), layout="constrained")
panels = iter(axes.flat)
for name in (*SHOWN, "double-well", "logistic"):
    pf.steady(example(name)).plot(next(panels))
pf.first_passage(example("decision")).plot(next(panels))
for name, pair, method in (
    ("ring", "x1 x2", "auto"),
    ("lorenz", "x z", "paths"),
    ("ginzburg-landau", "x1 x2", "auto"),
):
    pf.steady(example(name), 0.08, method).marginal(*pair.split()).plot(next(panels))
for name in ("adaptive-neuron", "bursting-gene", "gene-network"):
    pf.steady(example(name)).plot(next(panels))
figure.savefig(PICTURES / "gallery.png", dpi=75)


figure, panels = plt.subplots(1, 3, figsize=(13, 3.4), layout="constrained")
pairs = {"harvester": "x,u", "hodgkin-huxley": "V,n", "repressilator": "p1,p2"}
for panel, (name, pair) in zip(panels, pairs.items(), strict=True):
    pf.steady(example(name), 0.03, variables=pair).plot_landscape(panel)
figure.savefig(PICTURES / "oscillators.png", dpi=75)


# The page on fitting draws its own picture.
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    names = {}
    for code in re.findall(
        r"```python\n(.*?)```", (PICTURES.parent / "fitting.md").read_text("utf-8"), re.DOTALL
    ):
        exec(code, names)
    names["fit"].plot().savefig(PICTURES / "fit.png", dpi=80)
