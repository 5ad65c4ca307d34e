"""The VAE of distreqx's tutorial: 784-512-2 on binarised MNIST, for 1,000 steps of 128 images."""

import argparse

import matplotlib.pyplot as plt

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", action="store_true", help="a short run on 8x8 digits")
parser.add_argument("--data", help="a folder of MNIST's IDX files (default: download them)")
parser.add_argument("--out", default="tutorial.png", help="the picture to write")
args = parser.parse_args()

Random.seed_(42)
data = AET.datasets.digits() if args.small else AET.datasets.mnist(args.data)
train, val = (Flux.flatten(split.features) > 0.5 for split in data)
hidden = Flux.Dense(0.4 * Random.randn(512, 2), 0.4 * Random.randn(512), Flux.relu)  # at Equinox's initial scale
decoder = AET.BernoulliDecoder(Flux.Chain(hidden, Flux.Dense(512, len(train), Flux.sigmoid)))
vae = AET.JointGaussianLogEncoder(len(train), 2, [512], [Flux.relu], Flux.identity) * decoder
opt, losses = Flux.setup(Flux.Adam(5e-4), vae), []

for step in range(100, 201 if args.small else 1001, 100):
    images = train[:, Random.sample(range(train.shape[1]), 100 * 128)]
    losses += AET.fit(vae, images, opt, epochs=1, batchsize=128, progress=False).train_loss
    print("step {}: ELBO {:.2f} = log-likelihood {:.2f} - KL {:.2f}".format(step, *AET.evaluation.elbo(vae, val)))

figure, (left, right) = plt.subplots(1, 2, figsize=(13, 8), width_ratios=(1, 2), layout="constrained")
AET.plots.losses(AET.History(losses), ax=left).set_xlabel("hundreds of steps")
AET.plots.manifold(vae, n=30, limits=(-1, 1), shape=data.train.features.shape[:2], ax=right)
figure.savefig(args.out)
