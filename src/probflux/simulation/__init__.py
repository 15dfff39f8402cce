"""Simulated paths: two integrators, `driver.py` and `splitting.py`, and what is found by running them."""
