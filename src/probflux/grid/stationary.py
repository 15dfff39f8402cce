"""The steady state of a balance, with the right weight in each well however high the barriers."""

from typing import NamedTuple

import numpy as np

from probflux.arrays import Array
from probflux.grid.axis import volumes
from probflux.grid.balance import Balance, factorise


class Stationary(NamedTuple):
    density: Array
    wells: Array  # the same with equal mass in each well, which shows where cells are needed
    doubt: float  # how far rounding has broken the links between the cells


def stationary(balance: Balance, wells: Array) -> Stationary:
    """Pin one cell in each well, solve for the rest, and weigh the wells by the fluxes between the pins.

    A single solve would lose a flux of e⁻⁴⁰ in the rounding of fluxes of size 1. Here none is subtracted.
    """
    cells = [a.cells_of(x) for a, x in zip(balance.mesh, wells.T, strict=True)]
    pins, volume = np.unique(np.ravel_multi_index(cells, balance.shape)), volumes(balance.mesh).ravel()
    rest, matrix = np.setdiff1d(np.arange(len(volume)), pins), balance.matrices(0.0)[0].tocsr()
    parts = np.zeros((len(volume), len(pins)))
    parts[pins] = np.eye(len(pins))
    try:
        factors = factorise(matrix[rest][:, rest])
    except RuntimeError:  # some cells lead nowhere
        flat = np.ones(balance.shape) / volume.sum()
        return Stationary(flat, flat, 2.0)
    parts[rest] = -factors.solve(matrix[rest][:, pins].toarray())
    parts /= volume @ np.abs(parts)
    # From every cell, the chance of reaching some pin must be 1.
    reached = -factors.solve(matrix[pins][:, rest].sum(0), "T")
    weights = _weights((matrix[pins] @ parts).T)
    doubt = np.abs(reached - 1).max() if np.isfinite(weights).all() else 2.0
    density = parts @ np.nan_to_num(weights, nan=1 / len(pins))
    density /= volume @ density
    return Stationary(density.reshape(balance.shape), parts.sum(1).reshape(balance.shape), float(doubt))


def _weights(rates: Array) -> Array:
    """The steady state of a chain with `rates[from, to]`, by Grassmann, Taksar and Heyman's elimination."""
    rates = rates * (1 - np.eye(len(rates)))
    order = np.argsort(np.abs(rates).sum(1))  # so that a well which is never left is the last to go
    rates, weights = rates[np.ix_(order, order)], np.ones(len(rates))
    with np.errstate(all="ignore"):
        for k in range(len(rates) - 1, 0, -1):
            rates[:k, k] /= rates[k, :k].sum()
            rates[:k, :k] += np.outer(rates[:k, k], rates[k, :k])
        for k in range(1, len(rates)):
            weights[k] = weights[:k] @ rates[:k, k]
        return (weights / weights.sum())[np.argsort(order)]
