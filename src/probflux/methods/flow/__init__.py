"""The flow method: a network for the velocity, fitted to be self-consistent."""
