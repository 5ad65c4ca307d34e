"""A convolutional VAE, an InfoMax VAE and an RHVAE on the digits 0, 1 and 2, then the learnt metric and a geodesic."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2, Flux, InfoMaxVAEs, Random, RHVAEs
from autoencodertoolkit.diffgeo import NeuralGeodesics as NG

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", action="store_true", help="a short run on 8x8 digits")
parser.add_argument("--data", help="a folder of MNIST's IDX files (default: download them)")
parser.add_argument("--out", type=Path, default=Path("results"))
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
channels, width, epochs, n_samples, curve_steps = (2, 16, 2, 128, 20) if args.small else (16, 128, 20, 1280, 2000)
Random.seed_(42)

# Images are (W, H, C, N): samples lie along the last axis.
images, labels = (AET.datasets.digits() if args.small else AET.datasets.mnist(args.data)).train
chosen = np.flatnonzero(labels < 3)[: 2 * n_samples]
(train, _), (val, val_labels) = Flux.splitobs((images[..., chosen] > 0.5, labels[chosen]), at=0.5)
side, n_latent = len(images), 2
n_pixels, n_flat = side**2, (side // 4) ** 2 * 2 * channels


def convolutional_vae():
    down = Flux.Chain(
        Flux.Conv((4, 4), (1, channels), Flux.relu, stride=2, pad=1),
        Flux.Conv((4, 4), (channels, 2 * channels), Flux.relu, stride=2, pad=1),
        AET.Flatten(),
        Flux.Dense(n_flat, width, Flux.relu),
    )
    up = Flux.Chain(
        Flux.Dense(n_latent, width, Flux.relu),
        Flux.Dense(width, n_flat, Flux.relu),
        AET.Reshape(side // 4, side // 4, 2 * channels, -1),
        Flux.ConvTranspose((4, 4), (2 * channels, channels), Flux.relu, stride=2, pad=1),
        Flux.ConvTranspose((4, 4), (channels, 1), Flux.sigmoid, stride=2, pad=1),
    )
    encoder = AET.JointGaussianLogEncoder(down, Flux.Dense(width, n_latent), Flux.Dense(width, n_latent))
    return encoder * AET.BernoulliDecoder(up)


# A VAE, trained by the loop that a Julia script has.
vae = convolutional_vae()
opt = Flux.Train.setup(Flux.Optimisers.Adam(1e-3), vae)
loader = Flux.DataLoader(train, batchsize=64, shuffle=True)
for _ in range(epochs):
    for x in loader:
        AET.VAEs.train_(vae, x, opt)
print(f"VAE: validation loss {AET.VAEs.loss(vae, val):.1f}")

# An InfoMax VAE adds a critic. `fit` is the same loop in one call.
critic = InfoMaxVAEs.MutualInfoChain([side, side], n_latent, [width, width], [Flux.relu, Flux.relu], Flux.identity)
infomax = InfoMaxVAEs.InfoMaxVAE(convolutional_vae(), critic)
history = AET.fit(infomax, train, Flux.Adam(1e-3), epochs=epochs, validation=val, loss_kwargs={"alpha": 10.0})
print(f"InfoMax VAE: validation loss {history.val_loss[-1]:.1f}")

# An RHVAE adds a network for the metric, which is anchored at the codes of some typical samples.
trunk = Flux.Chain(AET.Flatten(), Flux.Dense(n_pixels, width, Flux.relu))
metric_chain = RHVAEs.MetricChain(trunk, Flux.Dense(width, n_latent), Flux.Dense(width, 1))
rhvae = RHVAEs.RHVAE(convolutional_vae(), metric_chain, AET.utils.centroids_kmedoids(train, 64), T=0.4, lambda_=0.01)
flow = {"K": 5, "epsilon": 1e-4, "beta0": 0.3}
history = AET.fit(rhvae, train, Flux.Adam(1e-3), epochs=epochs, validation=val, loss_kwargs=flow)
print(f"RHVAE: validation loss {history.val_loss[-1]:.1f}")
JLD2.jldsave(args.out / "quickstart.jld2", vae=vae, infomax=infomax, rhvae=rhvae)

# The shortest path from a typical 0 to a typical 1: as a trained network, and by a direct search.
z = rhvae.vae.encoder(val).mu
start, end = (np.median(z[:, val_labels == digit], axis=1) for digit in (0, 1))
ramps = Flux.Dense(np.full((16, 1), 4.0), np.linspace(-4, 0, 16), Flux.tanh)  # random units hardly bend
curve, t = NG.NeuralGeodesic(Flux.Chain(ramps, Flux.Dense(np.ones((2, 16)))), start, end), np.linspace(0, 1, 50)
opt = Flux.Train.setup(Flux.Optimisers.Adam(1e-2), curve)
energies = [NG.train_(curve, rhvae, t, opt, loss_return=True) for _ in range(curve_steps)]
found = AET.diffgeo.geodesics(rhvae, start, end)
print(f"Energy of the curve: {energies[0]:.3g} at first, {energies[-1]:.3g} trained, {found.energy:.3g} by search")

figure, (top, bottom) = plt.subplots(2, 3, figsize=(13, 8), layout="constrained")
for ax, (name, model) in zip(top, {"VAE": vae, "InfoMax VAE": infomax, "RHVAE": rhvae}.items(), strict=True):
    AET.plots.latent(model, val, val_labels, ax=ax).set_title(name)
limits = np.stack([z.min(1) - 1, z.max(1) + 1], axis=1)
AET.plots.reconstructions(rhvae, val, n=4, ax=bottom[0]).set_title("RHVAE: reconstructions")
AET.plots.manifold(rhvae, n=10, limits=limits, ax=bottom[1]).set_title("RHVAE: decoded plane")
AET.plots.metric_volume(rhvae, limits=limits, geodesics=found, ax=bottom[2]).set_title("RHVAE: metric and geodesic")
bottom[2].plot(*curve(t), "--", color="C1", label="NeuralGeodesic")
bottom[2].legend()
figure.savefig(args.out / "quickstart.png", dpi=90)
