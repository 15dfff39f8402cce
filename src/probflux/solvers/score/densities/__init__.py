"""How a fitted network becomes a normalised density that can be sampled."""
