"""The error of a flow's density ρ, from the mismatch δ between its velocity and the consistent one.

Write the truth as ρ(1 + g). Along the flow's own particles, g obeys a heat equation with δ as its source:
ρ dg/dt = ∇·(ρ D∇g + ρδ). It is solved by Galerkin's method, with implicit steps.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probflux.numerics.arrays import Array
from probflux.numerics.error_budget import WORST


@dataclass(frozen=True)
class GalerkinSettings:
    """The basis for g: tanh steps along random directions, each through one of the particles."""

    functions: int = 192  # more see finer errors, but need more particles and a larger solve at each node
    gentlest_slope: float = 0.3  # in standardised units, for errors as broad as the density
    slope_range: float = 10  # the steepest over the gentlest
    ridge: float = 1e-5  # regularises the system, since random functions are nearly dependent
    margin: float = 1.25  # on the error, for the part of g that is too rough for the basis


GALERKIN = GalerkinSettings()


def error_field(
    g: Array,
    nodes: Array,
    z: Array,
    defects: Callable[[int, Array], Array],
    probes: Array,
    rng: np.random.Generator,
) -> Array:
    """Return g at each node in time and each particle, given it at the first node.

    The places `z` and the `probes` are (nodes, particles, features). Probes are random vectors of covariance
    D, which stand in for that matrix. `defects` gives δ at a node, and is told g, on which a mean field
    depends.
    """
    dim, count = z.shape[2], GALERKIN.functions
    weights = rng.standard_normal((dim, count))
    lengths = GALERKIN.gentlest_slope * GALERKIN.slope_range ** rng.random(count)
    weights *= lengths / np.linalg.norm(weights, axis=0)
    offsets = (z[rng.integers(len(z), size=count), np.arange(count)] * weights.T).sum(1)
    fields, defect = [g], defects(0, g)
    for k, span in enumerate(np.diff(nodes), 1):
        basis = np.tanh(z[k] @ weights - offsets)
        slope = 1 - basis**2
        basis = basis - basis.mean(0)  # g has mean zero, since both densities have mass 1
        spread = slope * (probes[k] @ weights)
        before, defect = defect, defects(k, fields[-1])
        source = slope * ((before + defect) / 2 @ weights)
        system = basis.T @ basis + span * spread.T @ spread + GALERKIN.ridge * len(basis) * np.eye(count)
        fields.append(basis @ np.linalg.solve(system, fields[-1] @ basis - span * source.sum(0)))
    return np.stack(fields)


def l1_errors(fields: Array) -> Array:
    """Return the L1 error at each node, which is the mean of |g| over the particles."""
    return np.fmin(GALERKIN.margin * np.abs(fields).mean(1), WORST)
