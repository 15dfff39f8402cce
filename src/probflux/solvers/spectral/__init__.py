"""The spectral method: Fourier collocation on a box, for evolutions in three variables."""
