"""Estimates of the error of a steady fit, made without knowing the true density."""
