"""The score method, which fits a network for u = log p to the Fokker-Planck equation divided by p.

`steady.py` and `evolve.py` are the two solves. They pose a least-squares problem (`fits/`) for a network
(`networks/`), estimate its error (`error/`), and normalise it (`densities/`).

Throughout, x is the user's point, y is x after the chart's warps, and z is y's features, standardised by a
frame. Over time, the last coordinate of a point is the window's time s. D is the diffusion, b = μ − ∇·D the
transport, v = b − D∇u the velocity, and r = ∇u·v + ∇·v the residual.
"""
