"""Every family works with every variational encoder and decoder, on every kind of input."""

import math

import jax.numpy as jnp
import numpy as np
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, HVAEs, InfoMaxVAEs, MMDVAEs, Random, RHVAEs, VAEs
from autoencodertoolkit.Flux import Chain, Dense, tanh
from tests.support import FEATURES, LATENT, arrays, batch, differs

pytestmark = pytest.mark.slow

WIDTH = 5
FAMILIES = ["VAE", "MMDVAE", "InfoMaxVAE", "HVAE", "RHVAE", "exact HVAE", "exact RHVAE"]
ENCODERS = ["JointGaussianLog", "JointGaussian"]
DECODERS = [
    "SimpleGaussian", "JointGaussianLog", "JointGaussian", "SplitGaussianLog", "SplitGaussian", "Bernoulli",
    "Categorical",
]  # fmt: skip
SHAPES = {"vector": (FEATURES,), "batch": (FEATURES, 4), "images": (3, 2, 1, 4)}

# Each family meets both encoders and both latent sizes. The exact RHVAE is slow to compile, and has one case.
COVERING = [
    (FAMILIES[i // 2], ENCODERS[(i + i // 2) % 2], DECODERS[i % 7], list(SHAPES)[i % 3], [1, 32][i % 2])
    for i in range(2 * len(FAMILIES) - 1)
]


def trunk(shape):
    return Chain(*[AET.Flatten()] * (len(shape) > 2), Dense(FEATURES, WIDTH, tanh))


def encoder_of(kind, shape, n_latent):
    spread = Dense(WIDTH, n_latent, Flux.identity if "Log" in kind else Flux.softplus)
    return getattr(AET, f"{kind}Encoder")(trunk(shape), Dense(WIDTH, n_latent), spread)


def decoder_of(kind, shape, n_latent):
    def hidden():
        return Dense(n_latent, WIDTH, tanh)

    def head(activation=Flux.identity):
        return Chain(Dense(WIDTH, FEATURES, activation), *[AET.Reshape(*shape[:-1], -1)] * (len(shape) > 2))

    spread = head(Flux.identity if "Log" in kind else Flux.softplus)
    if kind.startswith("Joint"):
        layers = hidden(), head(), spread
    elif kind.startswith("Split"):
        layers = Chain(hidden(), head()), Chain(hidden(), spread)
    elif kind == "Categorical":
        layers = (Chain(hidden(), head(), AET.ActivationOverDims(Flux.softmax, 1)),)
    else:
        layers = (Chain(hidden(), head(Flux.sigmoid)),)
    return getattr(AET, f"{kind}Decoder")(*layers)


def model_of(family, vae, shape, n_latent):
    exact = family.startswith("exact")
    match family.split()[-1]:
        case "MMDVAE":
            return MMDVAEs.MMDVAE(vae)
        case "InfoMaxVAE":
            size = list(shape[:-1]) if len(shape) > 2 else FEATURES
            return AET.InfoMaxVAE(vae, InfoMaxVAEs.MutualInfoChain(size, n_latent, [WIDTH], [tanh], Flux.identity))
        case "HVAE":
            return HVAEs.HVAE(vae, exact_dynamics=exact)
        case "RHVAE":
            chain = RHVAEs.MetricChain(trunk(shape), Dense(WIDTH, n_latent), Dense(WIDTH, math.comb(n_latent, 2)))
            centroids = Random.rand(*(shape[:-1] or shape), 3)
            return RHVAEs.RHVAE(vae, chain, centroids, math.sqrt(n_latent), 0.1, exact_dynamics=exact)
    return vae


def assert_trains(model, x):
    """One step of the family's own `train_` has a finite loss, and moves the encoder and the decoder."""
    vae = getattr(model, "vae", model)
    before = arrays(vae.encoder), arrays(vae.decoder)
    train_ = getattr(AET, f"{type(model).__name__}s").train_
    assert np.isfinite(train_(model, x, Flux.setup(Flux.Descent(0.01), model), loss_return=True)).all()
    assert differs(vae.encoder, before[0])
    assert differs(vae.decoder, before[1])


@pytest.mark.parametrize(("family", "encoder", "decoder", "data", "n_latent"), COVERING)
def test_a_step_and_a_forward_pass(family, encoder, decoder, data, n_latent):
    shape = SHAPES[data]
    vae = encoder_of(encoder, shape, n_latent) * decoder_of(decoder, shape, n_latent)
    model, x = model_of(family, vae, shape, n_latent), Random.rand(*shape)
    assert_trains(model, x)
    assert {(field.shape, field.dtype) for field in model(x)} == {(shape, np.dtype(np.float32))}


@pytest.mark.parametrize("family", ["InfoMaxVAE", "exact HVAE", "RHVAE"])
def test_networks_with_batch_norm_and_dropout(family):
    def noisy(n_in):
        return Chain(Dense(n_in, WIDTH), Flux.BatchNorm(WIDTH, tanh), Flux.Dropout(0.2))

    encoder = AET.JointGaussianLogEncoder(noisy(FEATURES), Dense(WIDTH, LATENT), Dense(WIDTH, LATENT))
    decoder = AET.SimpleGaussianDecoder(Chain(*noisy(LATENT), Dense(WIDTH, FEATURES)))
    assert_trains(model_of(family, encoder * decoder, SHAPES["batch"], LATENT), batch())
    assert np.any(encoder.encoder[1].mu != 0)
    assert np.any(decoder.decoder[1].mu != 0)


class LogisticEncoder(AET.AbstractVariationalEncoder):
    """q(z|x) is a logistic distribution of unit scale."""

    layer: Dense

    def __call__(self, x):
        return {"loc": self.layer(x)}

    def sample(self, output):
        u = Random.rand(*output.loc.shape).clip(1e-6, 1 - 1e-6)
        return output.loc + jnp.log(u / (1 - u))

    def logposterior(self, z, output):
        return -2 * jnp.log(2 * jnp.cosh((z - output.loc) / 2)).sum(0)

    def kl(self, output):
        return ((output.loc**2 + math.pi**2 / 3 + math.log(2 * math.pi)) / 2 - 2).sum(0)


class LaplaceDecoder(AET.AbstractVariationalDecoder):
    layer: Dense

    def __call__(self, z):
        return AET.record(loc=self.layer(z))

    def loglikelihood(self, x, z, output):
        return -(jnp.abs(x - output.loc) + math.log(2)).sum(0)


@pytest.mark.parametrize("family", ["MMDVAE", "HVAE", "RHVAE"])
def test_a_users_own_distributions(family):
    vae = LogisticEncoder(Dense(FEATURES, LATENT)) * LaplaceDecoder(Dense(LATENT, FEATURES))
    assert_trains(model_of(family, vae, SHAPES["batch"], LATENT), batch())


def test_a_users_gaussian_needs_only_a_forward_pass():
    class Encoder(AET.AbstractGaussianLogEncoder):
        inner: AET.JointGaussianLogEncoder

        def __call__(self, x):
            return dict(zip(["µ", "logσ"], self.inner(x), strict=True))

    class Decoder(AET.AbstractGaussianLinearDecoder):
        inner: AET.JointGaussianDecoder

        def __call__(self, z):
            return self.inner(z)._asdict()

    shape, x, draws = SHAPES["batch"], batch(), [Random.randn(LATENT, 8)] * 2
    encoder, decoder = encoder_of("JointGaussianLog", shape, LATENT), decoder_of("JointGaussian", shape, LATENT)
    with Random.replay(draws):
        own, built_in = VAEs.loss(Encoder(encoder) * Decoder(decoder), x), VAEs.loss(encoder * decoder, x)
    np.testing.assert_allclose(own, built_in, rtol=1e-6)
