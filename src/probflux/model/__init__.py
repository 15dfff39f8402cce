"""The SDE, the ways to write it down, and its Fokker-Planck operator."""
