"""The eigenfunctions of the generator in one variable, by spectral elements.

With the steady density m as its weight, the generator is self-adjoint: −Lu = −(D m u′)′/m. The unknown here
is the slope u′, a polynomial on each element. The stiffness matrix then has a block for each, and the inverse
of the generator is a sum of positive terms. So the slowest rate is accurate however high the barrier.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial import legendre
from scipy.linalg import block_diag

from probflux.model.domain import ABSORBING
from probflux.numerics.arrays import Array
from probflux.solvers.quadrature.potential import Potential, log_diffusion_at

RESOLVED = 1e-14  # of the longest time: a mode that decays faster is lost in rounding


@dataclass(frozen=True)
class Modes:
    """Eigenfunctions that vanish at the absorbing walls, and are orthonormal under the `masses`."""

    x: Array  # quadrature nodes
    widths: Array  # their weights
    masses: Array  # those times m
    edges: Array  # of the elements
    times: Array  # the inverse of each mode's rate of decay
    slopes: Array  # (elements × degree, modes): the Legendre coefficients of each mode's slope
    scale_slopes: Array  # the same for the scale function, which solves Lu = 0 and runs from 0 to 1
    side: int  # the wall from which slopes are integrated

    @classmethod
    def of(cls, potential: Potential, edges: Array, marks: Array, degree: int) -> Self:
        """Find the modes on the elements between `edges`. Integrals are also cut at the `marks`."""
        generator = potential.generator
        cuts = np.union1d(edges, marks[(edges[0] < marks) & (marks < edges[-1])])
        nodes, weights = legendre.leggauss(degree + 3)
        x = (cuts[:-1, None] + np.diff(cuts)[:, None] * (nodes + 1) / 2).ravel()
        widths = (np.diff(cuts)[:, None] * weights / 2).ravel()
        logs = potential.at(x)
        masses = widths * np.exp(logs - logs.max())
        conductances = masses * np.exp(log_diffusion_at(generator, x))
        # Slopes are integrated from the wall that is the easier to reach, so that nothing cancels.
        walls = [side for _, side in generator.domain.faces(ABSORBING)]
        resistances = np.split(widths**2 / conductances, [masses.argmax()])
        side = min(walls, key=lambda side: resistances[side].sum())

        element, local = _located(edges, x)
        basis = legendre.legvander(local, degree - 1)
        products = conductances[:, None, None] * basis[:, :, None] * basis[:, None]
        stiffness = np.add.reduceat(products, np.searchsorted(element, np.arange(len(edges) - 1)))
        whitening = block_diag(*np.linalg.inv(np.linalg.cholesky(stiffness)).mT)
        rises = _integrals(edges, edges[[side - 1]], degree, side)[0] @ whitening
        scale_slopes = whitening @ rises / (rises @ rises)
        if len(walls) == 2:  # the modes must come back to zero at the other wall
            whitening -= np.outer(scale_slopes, rises)
        values = np.sqrt(masses)[:, None] * _integrals(edges, x, degree, side) @ whitening
        times, vectors = np.linalg.eigh(values.T @ values)
        kept = times > RESOLVED * times[-1]
        slopes = whitening @ vectors[:, kept] / np.sqrt(times[kept])
        return cls(x, widths, masses, edges, times[kept], slopes, scale_slopes, side)

    def sums(self, x: Array, weights: Array) -> tuple[Array, float]:
        """Return the weighted sum over some places of each mode, and of the scale function."""
        own = weights @ self._integrals(x)
        return own @ self.slopes, float(own @ self.scale_slopes)

    def scale(self, x: Array) -> Array:
        """Return the chance of reaching the other end before the wall on this `side`."""
        return self._integrals(x) @ self.scale_slopes

    def _integrals(self, x: Array) -> Array:
        return _integrals(self.edges, x, len(self.slopes) // (len(self.edges) - 1), self.side)


def _located(edges: Array, x: Array) -> tuple[Array, Array]:
    """Return the element of each place, and where in it that lies, from −1 to 1."""
    element = np.clip(np.searchsorted(edges, x) - 1, 0, len(edges) - 2)
    return element, 2 * (x - edges[element]) / np.diff(edges)[element] - 1


def _integrals(edges: Array, x: Array, degree: int, side: int) -> Array:
    """Return the integral of each element's Legendre polynomials, from one `side`'s end to each place."""
    (element, local), widths = _located(edges, x), np.diff(edges)
    table, sign = np.zeros((len(x), len(widths), degree)), 2 * side - 1
    table[..., 0] = -sign * widths * (sign * (np.arange(len(widths)) - element[:, None]) > 0)
    own = legendre.legvander(local, degree) @ legendre.legint(np.eye(degree), lbnd=sign)
    table[np.arange(len(x)), element] = own * widths[element, None] / 2
    return table.reshape(len(x), -1)
