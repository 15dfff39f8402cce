"""The model as solvers see it: its generator, domain and start, and what its coefficients alone reveal."""
