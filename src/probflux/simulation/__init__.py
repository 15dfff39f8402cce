"""Simulated paths: one driver that steps them, and the ways in which solvers put it to use."""
