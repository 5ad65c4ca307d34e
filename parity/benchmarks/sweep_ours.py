"""Our side of `sweep.py`."""

import itertools
import tempfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2, AEs, Flux, Random, RHVAEs, VAEs
from autoencodertoolkit.Flux import Chain, Conv, ConvTranspose, Dense, relu
from parity.benchmarks.workloads import FLOW, gaussian, hidden, stepper, wide, wide_rhvae, wide_vae

FOLDER = tempfile.TemporaryDirectory()
FILE = Path(FOLDER.name, "model.jld2")


def network(sizes, normalised=False):
    layers = hidden(relu, *sizes[:-1])
    if normalised:
        layers = [part for d in layers for part in (d, Flux.BatchNorm(len(d.weight)), Flux.Dropout(0.1))]
    return Chain(*layers, Dense(*sizes[-2:]))


def problem(sizes, n, normalised=False):
    model = AET.Encoder(network(sizes, normalised)) * AET.Decoder(network(sizes[::-1], normalised))
    return model, Random.randn(np.float32, sizes[0], n)


def step(sizes, n, rule="Adam", normalised=False):
    model, x = problem(sizes, n, normalised)
    opt = Flux.setup(getattr(Flux, rule)() if rule == "AdaDelta" else getattr(Flux, rule)(1e-4), model)
    return lambda: AEs.train_(model, x, opt, loss_return=True)


def regularised(sizes, n, pure):
    def penalty(outputs):
        return 0.1 * jnp.mean(outputs.encoder**2)

    return stepper(AEs.train_, *problem(sizes, n), loss_kwargs={"reg_function": AET.pure(penalty) if pure else penalty})


def by_hand(sizes, n, pure):
    model, x = problem(sizes, n)
    opt, loss = Flux.setup(Flux.Adam(1e-4), model), AET.pure(lambda model, x: AEs.mse_loss(model, x))

    def run():
        value, grad = (
            Flux.withgradient(loss, model, x) if pure else Flux.withgradient(lambda m: AEs.mse_loss(m, x), model)
        )
        Flux.update_(opt, model, grad[0])
        return value.item()

    return run


def own_layer(sizes, n, pure, fitted):
    class Gain(AET.Module):
        gain: jnp.ndarray

        def __call__(self, x):
            return self.gain * x

    plain, x = problem(sizes, n)
    layer = (AET.pure(Gain) if pure else Gain)(jnp.ones((sizes[-1], 1)))
    model = AET.Encoder(Chain(*plain.encoder.encoder, layer)) * plain.decoder
    if not fitted:
        return stepper(AEs.train_, model, x)
    opt, data = Flux.setup(Flux.Adam(1e-4), model), np.tile(x, 64)

    def run():
        AET.fit(model, data, opt, epochs=1, batchsize=n, progress=False)

    run.steps = 64
    return run


def part(what, sizes, n):
    (features, width, latent), (ae, x), labels = sizes, problem(sizes, n), np.arange(n) % 5

    def networks(extra):
        up = AET.SimpleGaussianDecoder(network([latent + extra, width, features]))
        return gaussian(hidden(relu, features + extra, width), width, latent), up

    match what:
        case "tied AE":
            first, second = ae.encoder.encoder
            up = Chain(Dense(Flux.transpose(second.weight), True, relu), Dense(Flux.transpose(first.weight)))
            return stepper(AET.train_, ae.encoder * AET.Decoder(up), x)
        case "CVAE":
            return stepper(AET.train_, AET.models.CVAE(*networks(5), n_classes=5), x, condition=labels)
        case "mixture prior":
            return stepper(AET.train_, AET.VAE(*networks(0), prior=AET.priors.Mixture(Random.randn(latent, 10))), x)
        case "WAE":
            return stepper(AET.train_, AET.models.WAE(ae), x)
        case "VQ-VAE":
            return stepper(
                AET.train_, AET.models.VQVAE(AET.models.QuantisedEncoder(ae.encoder, 128, 2) * ae.decoder), x
            )
    return lambda: AET.evaluation.reconstruct(ae, x)


def forward(sizes, n):
    model, x = problem(sizes, n)
    return lambda: np.asarray(model(x).decoder)


def loss(sizes, n):
    model, x = problem(sizes, n)
    return lambda: AEs.mse_loss(model, x).item()


def rhvae(latent):
    vae = gaussian(wide(), 128, latent) * AET.SimpleGaussianDecoder(Chain(*wide(latent), Dense(128, 8)))
    metric = RHVAEs.MetricChain(8, latent, [128] * 4, [Flux.leakyrelu] * 4, Flux.identity)
    model = RHVAEs.RHVAE(vae, metric, Random.randn(np.float32, 8, 64), latent**0.5, 0.01, exact_dynamics=False)
    return stepper(RHVAEs.train_, model, Random.randn(np.float32, 8, 64), loss_kwargs=FLOW | {"K": 3})


def images(n):
    down = Chain(
        Conv((3, 3), (3, 16), relu, pad=1), Flux.MaxPool((2, 2)), Conv((3, 3), (16, 32), relu, pad=1, stride=2)
    )
    up = Chain(
        ConvTranspose((3, 3), (32, 16), relu, pad=1, stride=2, outpad=1), Flux.Upsample(2), Conv((3, 3), (16, 3), pad=1)
    )
    return stepper(AEs.train_, AET.Encoder(down) * AET.Decoder(up), Random.rand(np.float32, 64, 64, 3, n))


def strided(n):
    halving = {"stride": 2, "pad": 1}
    down = Chain(Conv((4, 4), (3, 32), relu, **halving), Conv((4, 4), (32, 64), relu, **halving))
    up = Chain(ConvTranspose((4, 4), (64, 32), relu, **halving), ConvTranspose((4, 4), (32, 3), **halving))
    return stepper(AEs.train_, AET.Encoder(down) * AET.Decoder(up), Random.rand(np.float32, 32, 32, 3, n))


def volumes(n):
    k = 3, 3, 3
    down = Chain(Conv(k, (1, 16), relu, pad=1), Flux.MeanPool((2, 2, 2)), Conv(k, (16, 32), relu, pad=1))
    up = ConvTranspose(k, (32, 1), pad=1, stride=2, outpad=1)
    return stepper(AEs.train_, AET.Encoder(down) * AET.Decoder(up), Random.rand(np.float32, 16, 16, 16, 1, n))


def grouped(groups):
    down = Chain(Conv((1, 1), (3, 32), relu), Conv((3, 3), (32, 32), relu, pad=1, groups=groups))
    return stepper(
        AEs.train_, AET.Encoder(down) * AET.Decoder(Conv((1, 1), (32, 3))), Random.rand(np.float32, 32, 32, 3, 32)
    )


def loader():
    batches = Flux.DataLoader(Random.rand(np.float32, 784, 10_000), batchsize=128, shuffle=True)
    return lambda: sum(1 for _ in batches)


def pullback(n):
    decoder, z = wide_vae().decoder, Random.randn(np.float32, 2, n)
    return lambda: np.asarray(AET.diffgeo.pullback_metric(decoder, z))


def update_metric():
    model = wide_rhvae()
    return lambda: RHVAEs.update_metric_(model) or np.asarray(model.M)


def files():
    model, _ = problem([784, 512, 8], 1)

    def run():
        JLD2.jldsave(FILE, model_state=Flux.state(model))
        Flux.loadmodel_(model, JLD2.load(FILE, "model_state"))

    return run


def script():
    """Batches with a smaller last one, a new β, a validation loss and a checkpoint."""
    model, epochs, held_out = wide_vae(), itertools.count(1), Random.randn(np.float32, 8, 1000)
    opt, batches = (
        Flux.setup(Flux.Adam(1e-4), model),
        Flux.DataLoader(Random.randn(np.float32, 8, 10_000), batchsize=256, shuffle=True),
    )

    def run():
        beta = AET.utils.cycle_anneal(next(epochs), 100, 4)
        for x in batches:
            VAEs.train_(model, x, opt, loss_kwargs={"beta": beta})
        JLD2.jldsave(FILE, model_state=Flux.state(model), loss=float(VAEs.loss(model, held_out)))

    return run
