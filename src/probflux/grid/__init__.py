"""Finite volumes in one and two dimensions: cells, fluxes and time steps."""

MOST_AXES = 2
