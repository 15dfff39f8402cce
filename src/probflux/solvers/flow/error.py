"""The error of a flow, from its defect δ.

Write the truth as ρ(1 + g). Along the flow's own particles, g obeys a heat equation with δ as its source:
ρ dg/dt = ∇·(ρ D∇g + ρδ). It is solved by Galerkin's method, with implicit steps.
"""

import numpy as np

from probflux.numerics.arrays import Array

STEPS = 192
UNSEEN = 1.25  # for the part of g that is too rough for the test functions


def error_field(
    g: Array, nodes: Array, z: Array, defects: Array, probes: Array, rng: np.random.Generator
) -> Array:
    """g at each node and particle, given it at the first node. `probes` are random, of covariance D."""
    dim = z.shape[2]
    weights = rng.standard_normal((dim, STEPS))
    weights *= 0.3 * 10 ** rng.random(STEPS) / np.linalg.norm(weights, axis=0)
    offsets = (z[rng.integers(len(z), size=STEPS), np.arange(STEPS)] * weights.T).sum(1)
    fields = [g]
    for k, span in enumerate(np.diff(nodes), 1):
        value = np.tanh(z[k] @ weights - offsets)
        slope, value = 1 - value**2, value - value.mean(0)
        spread, pushed = slope * (probes[k] @ weights), slope * ((defects[k] + defects[k - 1]) / 2 @ weights)
        system = value.T @ value + span * spread.T @ spread + 1e-5 * len(value) * np.eye(STEPS)
        fields.append(value @ np.linalg.solve(system, fields[-1] @ value - span * pushed.sum(0)))
    return np.stack(fields)


def sizes(fields: Array) -> Array:
    """The L1 error at each node."""
    return np.fmin(UNSEEN * np.abs(fields).mean(1), 2.0)
