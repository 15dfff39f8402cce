"""The score method: a network for log p, fitted to the equation divided by p."""
