"""The flow method: a network for the velocity of the density, fitted to be self-consistent."""
