"""Races `diffgeo.geodesics` against a loop that trains one neural geodesic for each pair in PyTorch.

Usage: python -m parity.benchmarks.geodesics_race
"""

import time

import numpy as np
import torch
from torch import nn

from autoencodertoolkit import Flux, Random, RHVAEs, diffgeo

from . import torch_peer, workloads

PAIRS, LOOPED, STEPS, FINE = 100, 10, 1000, np.linspace(0, 1, 4033)


def neural_geodesic(metric, start, end, steps=STEPS):
    """The geodesic workload, trained. Returns its curve at the `FINE` times."""
    mlp = nn.Sequential(*torch_peer.hidden(nn.Tanh, 1, 32, 32, 32, 32), nn.Linear(32, 2))
    optimiser, t, h = torch.optim.Adam(mlp.parameters(), 1e-3, fused=True), torch.linspace(0, 1, 50), 5e-3

    def curve(t):
        g = mlp(torch.cat([torch.arange(2.0), t])[:, None])
        return start + (end - start) * (g[2:] - g[0]) / (g[1] - g[0])

    for _ in range(steps):
        z, ahead, behind = curve(torch.cat([t, t + h, t - h])).chunk(3)
        velocity = (ahead - behind) / (2 * h)
        optimiser.zero_grad()
        (velocity * torch_peer.times(torch_peer.g_inv(z, *metric).inverse(), velocity)).mean().backward()
        optimiser.step()
    return curve(torch.tensor(FINE, dtype=torch.float32)).detach().numpy().T


def energy(model, curve):
    """By the midpoint rule on the `FINE` times, between which a polyline is interpolated."""
    z = np.array([np.interp(FINE, np.linspace(0, 1, len(row)), row) for row in curve])
    G, steps = RHVAEs.metric_tensor((z[:, 1:] + z[:, :-1]) / 2, model), np.diff(z)
    return np.einsum("in,ijn,jn", steps, G, steps) * steps.shape[1] / 2


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def race(name, model):
    centroids = np.asarray(model.centroids_latent)
    starts, ends = np.split(centroids[:, Random.randperm(centroids.shape[1])[: 2 * PAIRS]], 2, axis=1)
    _, first = timed(lambda: np.asarray(diffgeo.geodesics(model, starts, ends).curves))
    curves, again = timed(lambda: np.asarray(diffgeo.geodesics(model, starts, ends).curves))
    metric = torch.tensor(centroids.T), torch.tensor(np.asarray(model.M).T)
    pairs = list(zip(torch.tensor(starts.T[:LOOPED]), torch.tensor(ends.T[:LOOPED]), strict=True))
    neural_geodesic(metric, *pairs[0], steps=1)  # PyTorch's start-up is not to be scaled
    neural, loop = timed(lambda: [neural_geodesic(metric, *pair) for pair in pairs])
    loop *= PAIRS / LOOPED
    ours, theirs = np.array([(energy(model, curves[..., i]), energy(model, curve)) for i, curve in enumerate(neural)]).T
    print(f"{name} metric, {PAIRS} pairs")
    print(f"  PyTorch:   {loop:.1f} s ({STEPS} steps a pair; timed on {LOOPED} pairs and scaled)")
    print(f"  geodesics: {again:.2f} s, {loop / again:.0f}x; first call {first:.2f} s, {loop / first:.0f}x")
    print(f"  mean energy of those {LOOPED} pairs: {ours.mean():.5g} against PyTorch's {theirs.mean():.5g}")
    print(f"  ratio of energies, pair by pair: {min(ours / theirs):.4f} to {max(ours / theirs):.4f}", flush=True)


def trained_rhvae():
    """Trained on a noisy ring in eight dimensions, so that its metric has a hole."""
    model, angle = workloads.wide_rhvae(), 2 * np.pi * Random.rand(np.float32, 2048)
    data = 3 * Random.randn(np.float32, 8, 2) @ np.array([np.cos(angle), np.sin(angle)]) + 0.3 * Random.randn(
        np.float32, 8, 2048
    )
    model.centroids_data = data[:, :256]
    opt = Flux.setup(Flux.Adam(1e-3), model)
    for _ in range(40):
        for x in Flux.DataLoader(data, batchsize=256, shuffle=True):
            RHVAEs.train_(model, x, opt, loss_kwargs=workloads.FLOW)
    return model


if __name__ == "__main__":
    Random.seed_(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # arrays this small are slower on more
    race("untrained", workloads.wide_rhvae())
    race("trained", trained_rhvae())
