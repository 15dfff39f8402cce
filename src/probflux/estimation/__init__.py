"""Normalising constants, samples, expectations and error estimates."""
