"""What the score, flow and moments solvers share: coordinates, time windows and training."""
