"""Trains a VAE and the default flows on three data sets, and prints each bound beside log p(x).

Usage: python -m parity.benchmarks.bounds
"""

import numpy as np
from scipy.spatial import KDTree
from sklearn import datasets

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, HVAEs, Random, RHVAEs, VAEs

RUNS = {"digits": (4, 120), "wine": (3, 300), "breast_cancer": (3, 300)}  # latent dimensions and epochs
SEEDS = range(3)


def data(name):
    """Binarised digits, or a standardised table, of which a fifth is held out."""
    if name == "digits":
        return [np.float32(Flux.flatten(split.features) > 0.5) for split in AET.datasets.digits()]
    table = getattr(datasets, f"load_{name}")().data
    x = np.random.default_rng(0).permutation((table - table.mean(0)) / table.std(0)).T
    return Flux.splitobs(x, at=0.8)


def models(name, x, seed):
    """Each family with its bound, all from the same initial weights."""
    sizes = len(x), RUNS[name][0], [64, 64], [Flux.relu] * 2

    def vae():
        Random.seed_(seed)
        encoder = AET.JointGaussianLogEncoder(*sizes, Flux.identity)
        if name == "digits":
            return encoder * AET.BernoulliDecoder(*sizes, Flux.sigmoid)
        return encoder * AET.SimpleGaussianDecoder(*sizes, Flux.identity)

    yield "VAE", vae(), lambda model, x: -VAEs.loss(model, x)
    yield "HVAE", HVAEs.HVAE(vae()), HVAEs.hamiltonian_elbo
    parts = vae(), RHVAEs.MetricChain(*sizes, Flux.identity), AET.utils.centroids_kmedoids(x, 64)
    yield "RHVAE", RHVAEs.RHVAE(*parts, 0.4, 0.01), RHVAEs.riemannian_hamiltonian_elbo


def gaps(model, x):
    """The mean distance to the nearest code, along 100 geodesics and along their straight lines."""
    z = AET.evaluation.encode(model, x).mu
    start, end = z[:, np.random.default_rng(0).integers(z.shape[1], size=(2, 100))].swapaxes(0, 1)
    found = []
    for curves in (AET.diffgeo.geodesics(model, start, end).curves, np.linspace(start, end, 64, axis=1)):
        distances = KDTree(z.T).query((curves[:, 1:] + curves[:, :-1]).T / 2)[0]
        found.append(np.average(distances, weights=np.linalg.norm(np.diff(curves, axis=1), axis=0).T))
    return found


def main():
    print("| Data | Model | Bound | log p(x) | Gap of geodesics | Gap of lines |\n|---|---|---|---|---|---|")
    for name, (_, epochs) in RUNS.items():
        (train, test), rows = data(name), {}
        for seed in SEEDS:
            for family, model, bound in models(name, train, seed):
                AET.fit(model, train, Flux.Adam(1e-3), epochs=epochs, progress=False)
                row = [bound(model, np.tile(test, 20)), AET.evaluation.log_marginal_likelihood(model, test).mean()]
                rows.setdefault(family, []).append(row + (gaps(model, train) if family == "RHVAE" else []))
        for family, values in rows.items():
            cells = [f"{mean:.{3 if mean > 0 else 2}f}" for mean in np.mean(values, 0)]
            print("| " + " | ".join([name, family, *cells, "", ""][:6]) + " |", flush=True)


if __name__ == "__main__":
    main()
