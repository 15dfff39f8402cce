"""Draw the manual's pictures."""

from importlib.resources import files
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import probflux as pf

PICTURES = Path(__file__).parent / "pictures"
SHOWN = (
    "duffing van-der-pol optical-trap toggle-switch fitzhugh-nagumo washboard sisyphus schlogl cir".split()
)


def example(name):
    return pf.SDE.from_file(files("probflux") / f"examples/{name}.toml")


pf.steady(example("duffing")).plot_landscape().savefig(PICTURES / "duffing.png", dpi=90)
pf.sweep(example("genetic-model"), "s", np.linspace(1, 4, 31)).plot().savefig(
    PICTURES / "transition.png", dpi=90
)
figure, axes = plt.subplots(4, 3, figsize=(13, 12), layout="constrained")
for name, panel in zip([*SHOWN, "double-well", "logistic"], axes.flat, strict=False):
    pf.steady(example(name)).plot(panel)
pf.first_passage(example("decision")).plot(axes[-1, -1])
figure.savefig(PICTURES / "gallery.png", dpi=75)
