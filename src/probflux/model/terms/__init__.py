"""The terms of a generator: the drift, the diffusion, the walls, and a region that ends paths."""
