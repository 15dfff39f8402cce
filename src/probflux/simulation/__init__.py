"""Simulation of paths. `driver.py` takes the steps; the other files choose their length and what to keep."""
