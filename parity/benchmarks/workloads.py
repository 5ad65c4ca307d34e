"""The workloads of `torch_peer.py` and `julia_peer.jl`, through the public API."""

from itertools import pairwise

import numpy as np

import autoencodertoolkit as AET
from autoencodertoolkit import (
    AEs,
    Flux,
    HVAEs,
    InfoMaxVAEs,
    MMDVAEs,
    Random,
    RHVAEs,
    VAEs,
    flows,
    models,
    priors,
    utils,
)
from autoencodertoolkit.diffgeo import NeuralGeodesics as NG
from autoencodertoolkit.Flux import Chain, Conv, ConvTranspose, Dense, identity, leakyrelu, relu, sigmoid

FLOW = {"K": 10, "epsilon": 1e-3, "beta0": 0.3, "logp_prefactor": [10.0, 0.1, 0.1], "logq_prefactor": [0.1] * 3}


def binary(*shape):
    return (Random.rand(np.float32, *shape) > 0.87).astype(np.float32)


def hidden(activation, *sizes):
    return [Dense(pair, activation) for pair in pairwise(sizes)]


def gaussian(trunk, width, latent):
    return AET.JointGaussianLogEncoder(Chain(*trunk), Dense(width, latent), Dense(width, latent))


def wide(n_in=8):
    return hidden(leakyrelu, n_in, 128, 128, 128, 128)


def wide_vae():
    return gaussian(wide(), 128, 2) * AET.SimpleGaussianDecoder(Chain(*wide(2), Dense(128, 8)))


def wide_rhvae(exact_dynamics=False):
    metric = RHVAEs.MetricChain(Chain(*wide()), Dense(128, 2), Dense(128, 1))
    return RHVAEs.RHVAE(wide_vae(), metric, Random.randn(np.float32, 8, 256), 0.5, 0.01, exact_dynamics=exact_dynamics)


def tiny_model():
    return AET.Encoder(10, 2, [32], [relu], identity) * AET.Decoder(10, 2, [32], [relu], identity)


def stepper(train_, model, *args, **kwargs):
    opt, args = Flux.setup(Flux.Adam(1e-4), model), Flux.gpu(args)
    return lambda: train_(model, *args, opt, loss_return=True, **kwargs)


def tiny_ae():
    return stepper(AEs.train_, tiny_model(), Random.randn(np.float32, 10, 32))


def tiny_ae_fit():
    model, data = tiny_model(), Random.randn(np.float32, 10, 32 * 256)
    opt = Flux.setup(Flux.Adam(1e-4), model)

    def run():
        AET.fit(model, data, opt, epochs=4, batchsize=32, progress=False)

    run.steps = 4 * 256
    return run


def wide_ae():
    model = AET.Encoder(Chain(*wide(), Dense(128, 2))) * AET.Decoder(Chain(*wide(2), Dense(128, 8)))
    return stepper(AEs.train_, model, Random.randn(np.float32, 8, 256))


def mlp_vae():
    decoder = AET.BernoulliDecoder(Chain(Dense(10, 512, relu), Dense(512, 784, sigmoid)))
    return stepper(VAEs.train_, gaussian(hidden(relu, 784, 512), 512, 10) * decoder, binary(784, 128))


def conv_vae():
    halving = {"stride": 2, "pad": 1}
    down = [Conv((4, 4), (1, 32), relu, **halving), Conv((4, 4), (32, 64), relu, **halving), AET.Flatten()]
    up = Chain(
        Dense(2, 256),
        *hidden(relu, 256, 256, 3136),
        AET.Reshape(7, 7, 64, -1),
        ConvTranspose((4, 4), (64, 32), relu, **halving),
        ConvTranspose((4, 4), (32, 1), Flux.sigmoid_fast, **halving),
    )
    model = gaussian([*down, *hidden(relu, 3136, 256, 256)], 256, 2) * AET.BernoulliDecoder(up)
    return stepper(VAEs.train_, model, binary(28, 28, 1, 64))


def mmd_vae():
    return stepper(MMDVAEs.train_, MMDVAEs.MMDVAE(wide_vae()), Random.randn(np.float32, 8, 256))


def infomax_vae():
    critic = InfoMaxVAEs.MutualInfoChain(8, 2, [128, 128], [relu, relu], identity)
    return stepper(InfoMaxVAEs.train_, InfoMaxVAEs.InfoMaxVAE(wide_vae(), critic), Random.randn(np.float32, 8, 256))


def hvae(exact_dynamics=False):
    model = HVAEs.HVAE(wide_vae(), exact_dynamics=exact_dynamics)
    return stepper(HVAEs.train_, model, Random.randn(np.float32, 8, 256), loss_kwargs=FLOW)


def hvae_exact():
    return hvae(exact_dynamics=True)


def rhvae():
    return stepper(RHVAEs.train_, wide_rhvae(), Random.randn(np.float32, 8, 256), loss_kwargs=FLOW)


def rhvae_exact():
    return stepper(RHVAEs.train_, wide_rhvae(exact_dynamics=True), Random.randn(np.float32, 8, 256), loss_kwargs=FLOW)


def wide_step(model):
    return stepper(AET.train_, model, Random.randn(np.float32, 8, 256))


def vae():
    return wide_step(wide_vae())


def iwae():
    return wide_step(models.IWAE(wide_vae(), 10))


def beta_tc_vae():
    return wide_step(models.BetaTCVAE(wide_vae(), 256))


def vamp():
    plain = wide_vae()
    return wide_step(AET.VAE(plain.encoder, plain.decoder, prior=priors.Vamp(plain.encoder, Random.rand(8, 50))))


def vae_iaf():
    plain = wide_vae()
    layers = [flows.Autoregressive(2, (128, 128, 128)) for _ in range(2)]
    return wide_step(models.FlowEncoder(plain.encoder, layers) * plain.decoder)


def groups():
    """100 batches of 5 to 500 samples."""
    return [np.ones((8, n), np.float32) for n in np.random.default_rng(0).integers(5, 501, 100)]


def ragged_encode():
    encoder, batches = wide_vae().encoder, groups()
    return lambda: [encoder(x).mu for x in batches]


def ragged_metric():
    model, batches = wide_rhvae(), groups()
    return lambda: [(model.vae.decoder(z := model.vae.encoder(x).mu).mu, RHVAEs.G_inv(z, model)) for x in batches]


def geodesic():
    curve = NG.NeuralGeodesic(Chain(*hidden(Flux.tanh, 1, 32, 32, 32, 32), Dense(32, 2)), [-1, -1], [1, 1])
    return stepper(NG.train_, curve, wide_rhvae(), np.linspace(0, 1, 50, dtype=np.float32))


def encode_one():
    encoder, x = wide_vae().encoder, Flux.gpu(Random.randn(np.float32, 8))
    return lambda: np.asarray(encoder(x).mu)


def metric_grid():
    model, z = wide_rhvae(), Flux.gpu(Random.randn(np.float32, 2, 62_500))
    return lambda: np.asarray(utils.slogdet(RHVAEs.G_inv(z, model)))
