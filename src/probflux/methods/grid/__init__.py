"""The grid method: adapt the cells, solve, and solve again on finer ones."""
