"""A research pipeline on simulated drug-resistance profiles: define a model, train it, resume, find geodesics.

The stages share nothing but files, so each could be a script of its own. Stop the run at any time, or
with --stop-after: the next run carries on from the last checkpoint, and ends as an unbroken one would.
"""

import argparse
import copy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2, Flux, Random, RHVAEs
from autoencodertoolkit.diffgeo import NeuralGeodesics as NG

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", action="store_true", help="a short run with a tiny model")
parser.add_argument("--stop-after", type=int, metavar="EPOCH", help="quit when this epoch is saved")
parser.add_argument("--out", type=Path, default=Path("results/pipeline"))
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
n_lineages, width, n_centroids, n_epochs, curve_steps = (10, 8, 8, 4, 20) if args.small else (80, 64, 128, 100, 3000)
n_drugs, n_days, n_repeats, n_latent = 8, 20, 10, 2


def simulate():
    """Lineages leave one ancestor along four bent paths through a hidden plane, which eight assays see."""
    Random.seed_(1)
    time = np.linspace(0, 1, n_days)[:, None]
    angle = np.arange(n_lineages) % 4 * np.pi / 2 + time + 0.1 * Random.randn(n_lineages)
    hidden = (2 * time * np.stack([np.cos(angle), np.sin(angle)])).reshape(2, -1, order="F")
    profiles = np.tanh(0.6 * Random.randn(n_drugs, 2) @ hidden + 0.5 * Random.randn(n_drugs, 1))
    profiles = (profiles - profiles.mean(1, keepdims=True)) / profiles.std(1, keepdims=True)
    repeats = profiles[..., None] + 0.1 * Random.randn(*profiles.shape, n_repeats)
    train_idx, val_idx = Flux.splitobs(profiles.shape[1], at=0.8, shuffle=True)
    JLD2.jldsave(args.out / "data.jld2", profiles=profiles, repeats=repeats, train_idx=train_idx, val_idx=val_idx)


def define():
    Random.seed_(2)
    sizes = n_drugs, n_latent, [width, width], [Flux.leakyrelu, Flux.leakyrelu], Flux.identity
    vae = AET.JointGaussianLogEncoder(*sizes) * AET.SimpleGaussianDecoder(*sizes)
    centroids = AET.utils.centroids_kmedoids(JLD2.load(args.out / "data.jld2", "profiles"), n_centroids)
    rhvae = RHVAEs.RHVAE(vae, RHVAEs.MetricChain(*sizes), centroids, T=0.5, lambda_=0.01)
    JLD2.save(args.out / "model.jld2", {"model": rhvae})


def latest():
    """The model, its optimiser state and the epoch, as of the last checkpoint."""
    rhvae = JLD2.load(args.out / "model.jld2", "model")
    opt = Flux.setup(Flux.Adam(1e-3), rhvae)
    if not (checkpoints := sorted(args.out.glob("epoch_*.jld2"))):
        return rhvae, opt, 0
    saved = JLD2.load(checkpoints[-1])
    Flux.loadmodel_(rhvae, saved["model_state"])
    Flux.loadmodel_(opt, saved["opt_state"])
    RHVAEs.update_metric_(rhvae)  # a state holds the networks, but not the metric that they give
    return rhvae, opt, saved["epoch"]


def train():
    data, (rhvae, opt, done) = JLD2.load(args.out / "data.jld2"), latest()
    val = data["profiles"][:, data["val_idx"]]
    for epoch in range(done + 1, n_epochs + 1):
        Random.seed_(1000 + epoch)  # so that an epoch draws the same, resumed or not
        beta = AET.utils.cycle_anneal(epoch, n_epochs, 1, betamin=0.01, betamax=0.1)
        options = {"K": 5, "epsilon": 1e-3, "logp_prefactor": [10.0, beta, beta], "logq_prefactor": [beta] * 3}
        for batch in Flux.DataLoader(data["train_idx"], batchsize=80, shuffle=True):
            x = data["repeats"][:, batch, Random.sample(range(n_repeats))]
            RHVAEs.train_(rhvae, x, opt, loss_kwargs=options)
        mse = float(Flux.mse(rhvae.vae.decoder(rhvae.vae.encoder(val).mu).mu, val))
        print(f"Epoch {epoch}: beta {beta:.3f}, validation error {mse:.4f}")
        states = {"model_state": Flux.state(rhvae), "opt_state": Flux.state(opt)}
        JLD2.jldsave(args.out / f"epoch_{epoch:04}.jld2", epoch=epoch, mse=mse, **states)
        if epoch == args.stop_after:
            raise SystemExit


def geodesics():
    """Does a lineage take the shortest path between its first and its last day?"""
    rhvae, profiles = latest()[0], JLD2.load(args.out / "data.jld2", "profiles")
    paths = np.reshape(rhvae.vae.encoder(profiles).mu, (n_latent, n_days, n_lineages), order="F")
    ramps = Flux.Dense(np.full((16, 1), 4.0), np.linspace(-4, 0, 16), Flux.tanh)  # random units hardly bend
    template = Flux.Chain(ramps, Flux.Dense(np.ones((n_latent, 16))))
    t, curves = np.linspace(0, 1, 50), []
    for lineage in range(4):
        curve = NG.NeuralGeodesic(copy.deepcopy(template), paths[:, 0, lineage], paths[:, -1, lineage])
        opt = Flux.setup(Flux.Adam(1e-2), curve)
        energies = [NG.train_(curve, rhvae, t, opt, loss_return=True) for _ in range(curve_steps)]
        print(f"Lineage {lineage}: energy from {energies[0]:.2f} to {energies[-1]:.2f}")
        JLD2.jldsave(args.out / f"geodesic_{lineage}.jld2", model=curve)
        curves.append(curve(t))

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
    left.semilogy(range(1, n_epochs + 1), [JLD2.load(path, "mse") for path in sorted(args.out.glob("epoch_*.jld2"))])
    left.set(xlabel="epoch", ylabel="validation error")
    reach = np.abs(paths).max() + 1
    AET.plots.metric_volume(rhvae, limits=(-reach, reach), geodesics=np.stack(curves, axis=-1), ax=right)
    right.plot(*paths[:, :, :4], ".", color="C1", markersize=3)
    right.set_title("four lineages, and their geodesics")
    figure.savefig(args.out / "pipeline.png", dpi=90)


if not (args.out / "model.jld2").exists():
    simulate()
    define()
train()
geodesics()
