"""Families of log-densities, each able to give its own derivatives, and of velocities."""
