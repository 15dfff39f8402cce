"""The score-loss paper's recipe on the ring, in PyTorch: the time that a default solve must beat.

It is given exact samples, and only its training loop is timed. Prints JSON.
"""

import json
import time
from itertools import pairwise

import torch

STEPS, BATCH, POINTS = 10_000, 2_000, 20_000


def log_density(x):
    return -2 * ((x**2).sum(1) - 1) ** 2


def residual(network, x):
    x = x.clone().requires_grad_()
    score = torch.autograd.grad(network(x).sum(1).log().sum(), x, create_graph=True)[0]
    spin = torch.stack([x[:, 1], -x[:, 0], 0 * x[:, 2], 0 * x[:, 3]], 1)
    velocity = -4 * x * ((x**2).sum(1, keepdim=True) - 1) + spin - score / 2
    divergence = sum(
        torch.autograd.grad(velocity[:, i].sum(), x, create_graph=True)[0][:, i] for i in range(4)
    )
    return (score * velocity).sum(1) + divergence


def main():
    torch.manual_seed(0)
    box = 4 * torch.rand(2_000_000, 4) - 2
    samples = box[torch.rand(len(box)) < log_density(box).exp()]
    layers = [
        part for a, b in pairwise([4, 20, 20, 20, 20]) for part in (torch.nn.Linear(a, b), torch.nn.Tanh())
    ]
    network = torch.nn.Sequential(*layers[:-1], torch.nn.Softplus())
    adam = torch.optim.Adam(network.parameters(), 0.01)

    started = time.perf_counter()
    for _ in range(STEPS * BATCH // POINTS):
        for rows in torch.randperm(POINTS).split(BATCH):
            adam.zero_grad()
            residual(network, samples[rows]).abs().mean().backward()
            adam.step()
    seconds = time.perf_counter() - started

    with torch.no_grad():
        ratio = network(samples[POINTS:]).sum(1) / log_density(samples[POINTS:]).exp()
    print(json.dumps({"seconds": seconds, "true": float((ratio / ratio.mean() - 1).abs().mean())}))


if __name__ == "__main__":
    main()
