"""Code that the score, flow and moments solvers share: coordinates, windows of time and training."""
