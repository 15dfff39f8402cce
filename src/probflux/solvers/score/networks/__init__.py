"""Families of log-densities, each of which can give its own derivatives."""
