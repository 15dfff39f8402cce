"""Models in many variables whose time scales are known: one direction, u, follows a 1-D model by itself.

That direction lies off the axes. It drives the others, which turn about it, so there is a current.
"""

import numpy as np

import probflux as pf


def driven(dim, drift, diffusion, seed=0):
    """Return the model in `dim` variables, the model of u alone, and the direction of u."""
    axes = np.linalg.qr(np.random.default_rng(seed).standard_normal((dim, dim)))[0]

    def combined(factors, stem):
        return " + ".join(f"({factor:.12f})*{stem}{i}" for i, factor in enumerate(factors))

    lines = [f"y{i} = {combined(row, 'x')}" for i, row in enumerate(axes)] + ["u = y0", f"f0 = {drift}"]
    for i in range(1, dim):
        before, after = (1 + (i - 1 + shift) % (dim - 1) for shift in (-1, 1))
        lines.append(f"f{i} = -1.5*y{i} + y{after} - y{before} + {(-1) ** i * 0.6}*u^{1 + i % 2}")
    lines += [f"dx{i} = ({combined(row, 'f')}) dt + sqrt(2*D) dW{i}" for i, row in enumerate(axes.T)]
    alone = f"du = ({drift}) dt + sqrt(2*D) dW"
    return *(pf.SDE.parse(text, {"D": diffusion}) for text in ("\n".join(lines), alone)), axes[0]
