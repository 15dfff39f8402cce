"""Tilted double wells along the diagonal of four variables, with a current about that diagonal."""

import numpy as np

import probflux as pf
from benchmarks.problems import Problem, by_inversion

TEXT = """
s = (x1 + x2 + x3 + x4)/2
r[i] = x[i] - s/2 for i in 1..4
force = D*(tilt - 4*barrier*s*(s^2 - 1))
dx[i] = (force/2 - k*r[i] + w*(r[i+1] - r[i-1])) dt + sqrt(2D) dW[i] for i in ring 1..4
"""


def rotating_wells(barrier=12.0, tilt=0.5, k=1.0, w=1.0, D=0.25):
    """Return the model, and its exact law: s follows the double well by itself, and the rest are normal."""
    along, log_total = by_inversion(lambda s: tilt * s - barrier * (s**2 - 1) ** 2, -3, 3)

    def logpdf(x):
        s = x.sum() / 2
        across = -k * (x @ x - s**2) / (2 * D) - 1.5 * np.log(2 * np.pi * D / k)
        return tilt * s - barrier * (s**2 - 1) ** 2 - log_total + across

    def sample(rng, n):
        r = rng.normal(0, np.sqrt(D / k), (n, 4))
        return r - r.mean(1, keepdims=True) + along(rng, (n, 1)) / 2

    sde = pf.SDE.parse(TEXT, parameters={"barrier": barrier, "tilt": tilt, "k": k, "w": w, "D": D})
    return sde, Problem(4, logpdf, sample, np.sqrt(2 * D))
