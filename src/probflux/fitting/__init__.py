"""Optimisers, and the budget they run under. Nothing here knows of SDEs."""
