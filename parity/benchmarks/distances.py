"""Times `diffgeo.distances` on 1,000 codes of the digits, and compares 96 random pairs with `geodesics`.

Usage: python -m parity.benchmarks.distances [LATENT...]
"""

import sys
import time

import numpy as np

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random, RHVAEs, diffgeo


def trained(x, latent):
    Random.seed_(0)
    sizes = len(x), latent, [64, 64], [Flux.relu] * 2
    vae = AET.JointGaussianLogEncoder(*sizes, Flux.identity) * AET.BernoulliDecoder(*sizes, Flux.sigmoid)
    parts = RHVAEs.MetricChain(*sizes, Flux.identity), AET.utils.centroids_kmedoids(x, 64)
    model = RHVAEs.RHVAE(vae, *parts, 0.4 * (latent / 2) ** 0.5, 0.01)
    AET.fit(model, x, Flux.Adam(2e-3), epochs=40, partial=False, progress=False, loss_kwargs={"K": 1})
    return model


def main(latents):
    x = Flux.flatten(AET.datasets.digits().train.features) > 0.5
    print("| Latent dimensions | Metric | Seconds | Too long by: median, largest |\n|---|---|---|---|")
    for latent in latents:
        model = trained(x, latent)
        z, (i, j) = model.vae.encoder(x[:, :1000]).mu, np.random.default_rng(5).integers(1000, size=(2, 96))
        for name, manifold in (("RHVAE", model), ("pullback", model.vae)):
            start = time.perf_counter()
            matrix, seconds = diffgeo.distances(manifold, z), time.perf_counter() - start
            excess = matrix[i, j] / diffgeo.geodesics(manifold, z[:, i], z[:, j]).length - 1
            print(f"| {latent} | {name} | {seconds:.0f} | {np.nanmedian(excess):.1%}, {np.nanmax(excess):.1%} |")


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [2, 4])
