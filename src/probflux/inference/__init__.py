"""Likelihoods of data under a model, and the search for the parameters that make them largest."""
