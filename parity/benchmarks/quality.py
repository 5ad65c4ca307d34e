"""Trains three models on binarised MNIST, and compares their test losses with Julia's worst of three seeds.

Usage: python -m parity.benchmarks.quality [MNIST_FOLDER]
"""

import itertools
import sys

import autoencodertoolkit as AET
from autoencodertoolkit import AEs, Flux, Random, VAEs

# With 784-512-latent, relu, a sigmoid output, batches of 128 and 1000 steps of Adam(5e-4).
JULIA = [("AE", 10, 0.0353), ("VAE", 2, 172.7), ("VAE", 10, 120.7)]


def trained_loss(family, latent, train, test):
    sizes = 784, latent, [512], [Flux.relu]
    encoder, decoder, loss = (
        (AET.Encoder, AET.Decoder, AEs.mse_loss)
        if family == "AE"
        else (AET.JointGaussianLogEncoder, AET.BernoulliDecoder, VAEs.loss)
    )
    model = encoder(*sizes, Flux.identity) * decoder(*sizes, Flux.sigmoid)
    opt, loader = Flux.setup(Flux.Adam(5e-4), model), Flux.DataLoader(train, batchsize=128, shuffle=True, partial=False)
    for x in itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), 1000):
        AET.train_(model, x, opt)
    return float(loss(model, test))


def main(folder=None):
    train, test = (Flux.flatten(split.features) > 0.5 for split in AET.datasets.mnist(folder))
    print("| Model | Ours, seeds 1 to 3 | Julia's worst seed |\n|---|---|---|")
    for family, latent, theirs in JULIA:
        losses = []
        for seed in (1, 2, 3):
            Random.seed_(seed)
            losses.append(f"{trained_loss(family, latent, train, test):.4g}")
        print(f"| {family}, latent {latent} | {', '.join(losses)} | {theirs} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
