"""The score-loss paper's recipe and its two baselines on the ring, in PyTorch. Prints a curve as JSON.

python torch_rivals.py recipe|tffn|pinn SECONDS

Only training is timed. The error is taken off the clock, every 100 steps, with the best constant.
"""

import json
import sys
import time
from itertools import count, pairwise

import numpy as np
import torch

MOST_STEPS, BATCH, POINTS, BOX = 10_000, 2_000, 20_000, 1.8


def log_density(x):
    return -2 * ((x**2).sum(1) - 1) ** 2


def drift(x):
    spin = torch.stack([x[:, 1], -x[:, 0], 0 * x[:, 2], 0 * x[:, 3]], 1)
    return -4 * x * ((x**2).sum(1, keepdim=True) - 1) + spin


def gradient(values, x):
    return torch.autograd.grad(values.sum(), x, create_graph=True)[0]


def divergence(field, x):
    return sum(gradient(field[:, i], x)[:, i] for i in range(4))


def perceptron(*sizes):
    layers = [part for a, b in pairwise(sizes) for part in (torch.nn.Linear(a, b), torch.nn.Tanh())]
    return torch.nn.Sequential(*layers[:-1], torch.nn.Softplus())


def plain_residual(density):
    """∇·(μp − D∇p) at fresh points of the box, and p there."""
    x = (BOX * (2 * torch.rand(BATCH, 4) - 1)).requires_grad_()
    p = density(x)
    return divergence(drift(x) * p[:, None] - gradient(p, x) / 2, x), p


def recipe(samples):
    """The score loss, on exact samples."""
    network = perceptron(4, 20, 20, 20, 20)
    batches = (rows for _ in count() for rows in torch.randperm(POINTS).split(BATCH))

    def loss():
        x = samples[next(batches)].requires_grad_()
        score = gradient(network(x).sum(1).log(), x)
        velocity = drift(x) - score / 2
        return ((score * velocity).sum(1) + divergence(velocity, x)).abs().mean()

    return network, lambda x: network(x).sum(1), loss


def tffn(_):
    """A tensor network, normalised by quadrature at every step, on the plain residual."""
    factors = torch.nn.ModuleList(perceptron(1, 64, 64, 64) for _ in range(4))
    nodes, weights = (BOX * torch.tensor(a, dtype=torch.float32) for a in np.polynomial.legendre.leggauss(64))

    def density(x):
        values = torch.stack([factor(x[:, i, None]) for i, factor in enumerate(factors)])
        integrals = torch.stack([weights @ factor(nodes[:, None]) for factor in factors])
        return values.prod(0).sum(1) / integrals.prod(0).sum()

    return factors, density, lambda: plain_residual(density)[0].abs().mean()


def pinn(_):
    """The plain residual, and a penalty on the mass. The output is scaled to start near unit mass."""
    network, volume = perceptron(4, 20, 20, 20, 20, 1), (2 * BOX) ** 4

    def density(x):
        return network(x)[:, 0] / volume

    def loss():
        residual, p = plain_residual(density)
        return volume * residual.abs().mean() + 100 * (volume * p.mean() - 1) ** 2

    return network, density, loss


def curve(rival, most_seconds):
    torch.manual_seed(0)
    box = 4 * torch.rand(2_000_000, 4) - 2
    samples = box[torch.rand(len(box)) < log_density(box).exp()]
    network, density, loss = rival(samples)
    adam, unseen, seconds = torch.optim.Adam(network.parameters(), 0.01), samples[POINTS : 2 * POINTS], 0.0
    for _ in range(MOST_STEPS // 100):
        started = time.perf_counter()
        for _ in range(100):
            adam.zero_grad()
            loss().backward()
            adam.step()
        seconds += time.perf_counter() - started
        with torch.no_grad():
            ratio = density(unseen) / log_density(unseen).exp()
        yield seconds, float((ratio / ratio.mean() - 1).abs().mean())
        if seconds > most_seconds:
            return


if __name__ == "__main__":
    rivals = {rival.__name__: rival for rival in (recipe, tffn, pinn)}
    print(json.dumps(list(curve(rivals[sys.argv[1]], float(sys.argv[2])))))
