"""The score method: a network for log p, fitted to the Fokker-Planck equation divided by p."""
