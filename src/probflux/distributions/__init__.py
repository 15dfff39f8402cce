"""The interfaces of what solvers return, and the means, marginals and modes that work on any of them."""
