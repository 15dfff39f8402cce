"""The public calls. Each checks its arguments, poses a problem, and wraps the solution as a result."""
