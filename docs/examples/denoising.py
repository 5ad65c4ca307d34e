"""A denoising autoencoder: noisy digits go in, clean ones are the target, and a penalty keeps the code sparse."""

import argparse
from pathlib import Path

import jax.numpy as jnp

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", action="store_true", help="a short run on 8x8 digits")
parser.add_argument("--data", help="a folder of MNIST's IDX files (default: download them)")
parser.add_argument("--out", type=Path, default=Path("results"))
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
Random.seed_(42)

data = AET.datasets.digits() if args.small else AET.datasets.mnist(args.data)
train, test = Flux.flatten(data.train.features), Flux.flatten(data.test.features)


def noisy(x):
    return (x + 0.5 * Random.randn(*x.shape)).clip(0, 1)


@AET.pure  # it reads nothing but its argument, so it need not be traced again in every step
def l1(outputs):
    return jnp.abs(outputs.encoder).mean()


sizes = len(train), 32, [256], [Flux.relu]
ae = AET.Encoder(*sizes, Flux.identity) * AET.Decoder(*sizes, Flux.sigmoid)
opt = Flux.setup(Flux.Adam(1e-3), ae)
test_in = noisy(test)
print(f"Error of the noisy images: {Flux.mse(test_in, test):.4f}")
for epoch in range(1, 6):
    for x in Flux.DataLoader(train, batchsize=64, shuffle=True, partial=False):
        AET.AEs.train_(ae, noisy(x), x, opt, loss_kwargs={"reg_function": l1, "reg_strength": 1e-3})
    print(f"Epoch {epoch}: error of the denoised images {AET.AEs.mse_loss(ae, test_in, test):.4f}")

ax = AET.plots.reconstructions(ae, test_in, n=10, shape=data.test.features.shape[:2])
ax.figure.savefig(args.out / "denoising.png", bbox_inches="tight")
