"""Trains each family on binarised MNIST, here and in pythae, from the same weights and for the same steps.

Usage: python -m parity.benchmarks.families MNIST_FOLDER [--seeds N] [--picture FILE] [NAME...]
"""

import argparse
import copy
import time

import numpy as np
import torch
from matplotlib.figure import Figure

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random, evaluation
from parity.against_pythae.cases import DETERMINISTIC, build
from parity.against_pythae.twins import Twin

NAMES = ["vae", "iwae", "betatcvae", "factorvae", "vampvae", "flowvae", "svae", "wae", "aae", "rae", "vqvae"]
WIDTH, LATENT, BATCH, EPOCHS, RATE = 256, 16, 128, 2, 1e-3


def train_ours(name, model, x):
    AET.fit(model, x, Flux.Adam(RATE), epochs=EPOCHS, batchsize=BATCH, partial=False, progress=False)


def train_pythae(name, model, x):
    twin, rows = Twin(name, model, *x.shape), torch.tensor(x.T.copy())
    optimiser = torch.optim.Adam(twin.model.train().parameters(), RATE, fused=True)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(rows))[: len(rows) // BATCH * BATCH].view(-1, BATCH):
            optimiser.zero_grad()
            twin.backward(rows[batch])
            optimiser.step()
    twin.copy_back()


def score(name, model, x):
    """-log p(x), or the squared error of an image. pythae's weights are scored by our code too."""
    if name in DETERMINISTIC:
        return np.square(evaluation.reconstruct(model, x) - x).sum(0).mean()
    return -evaluation.log_marginal_likelihood(model, x, n_samples=64, batchsize=50).mean()


def picture(models, train, test, path):
    """For each family: reconstructions, samples of its prior, and samples of a fitted mixture."""
    figure = Figure(figsize=(12, 0.5 * len(models)), layout="constrained")
    for ax, (name, model) in zip(figure.subplots(len(models), 1, squeeze=False)[:, 0], models.items(), strict=True):
        priors = AET.priors.Normal() if name in ("rae", "vqvae") else None, AET.samplers.mixture(model, train[:, :5000])
        images = np.hstack(
            [evaluation.reconstruct(model, test[:, :8]), *(AET.sample(model, 8, prior=p, mean=True) for p in priors)]
        )
        ax.imshow(np.hstack(images.T.reshape(-1, 28, 28)), cmap="gray_r")
        ax.set(xticks=[], yticks=[14], yticklabels=[name])
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--picture")
    options, trained = parser.parse_intermixed_args(), {}
    train, test = (np.float32(Flux.flatten(split.features) > 0.5) for split in AET.datasets.mnist(options.folder))
    print("| Family | Ours | pythae | Active units | Seconds |\n|---|---|---|---|---|")
    for name in options.names:
        rows = []
        for seed in range(options.seeds):
            Random.seed_(seed)
            torch.manual_seed(seed)
            trained[name] = build(name, train, WIDTH, LATENT, stratified=True)
            for run, model in ((train_pythae, copy.deepcopy(trained[name])), (train_ours, trained[name])):
                start = time.perf_counter()
                run(name, model, train)
                seconds, active = time.perf_counter() - start, evaluation.active_units(model, test[:, :1000]).sum()
                rows.append((score(name, model, test[:, :1000]), active, seconds))
        peer, ours = np.array(rows[::2]), np.array(rows[1::2])
        scores = (f"{side[:, 0].mean():.1f} ({np.ptp(side[:, 0]):.1f})" for side in (ours, peer))
        others = (f"{ours[:, i].mean():.{i - 1}f}, {peer[:, i].mean():.{i - 1}f}" for i in (1, 2))
        print(f"| `{name}` | {' | '.join([*scores, *others])} |", flush=True)
    if options.picture:
        picture(trained, train, test, options.picture)


if __name__ == "__main__":
    main()
