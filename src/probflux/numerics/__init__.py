"""Numerical tools that know nothing of SDEs: compilation, optimisers, Gaussian mixtures and budgets."""
