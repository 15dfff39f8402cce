"""The paths method: Monte Carlo, with so many simulated paths that their statistics are the answer."""
