"""Our side of each comparison with pythae. It needs no PyTorch."""

import numpy as np

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, flows, models, priors
from autoencodertoolkit.Flux import Chain, Dense

DRAWS = {"iwae": 5, "ciwae": 5, "miwae": 6, "piwae": 6}
DETERMINISTIC = "wae", "aae", "rae", "vqvae"
NAMES = ("vae", "capacity", *DRAWS, "betatcvae", "factorvae", "vampvae", "flowvae", "planar", "svae", *DETERMINISTIC)
OPTIONS = {"capacity": {"beta": 2.0, "capacity": 0.7}}


def build(name, x, width, latent, *, stratified=False):
    """A model with one hidden layer for the binary data `x`, with the settings that pythae can match."""
    trunk, mu = Chain(Dense(len(x), width, Flux.relu)), Dense(width, latent)
    up = Chain(Dense(latent, width, Flux.relu), Dense(width, len(x), Flux.sigmoid))
    if name in DETERMINISTIC:
        encoder = AET.Encoder(Chain(*trunk, mu))
        ae = (models.QuantisedEncoder(encoder, width, 1) if name == "vqvae" else encoder) * AET.Decoder(up)
        return {
            "wae": lambda: models.WAE(ae),
            "aae": lambda: models.AAE(ae, models.critic(latent, [width])),
            "rae": lambda: models.RAE(ae, weight_penalty=0.0),
            "vqvae": lambda: models.VQVAE(ae),
        }[name]()
    encoder, decoder = AET.JointGaussianLogEncoder(trunk, mu, Dense(width, latent)), AET.BernoulliDecoder(up)
    vae, pseudo_inputs = encoder * decoder, np.clip(x[:, :50], 0.05, 0.95)
    return {
        "iwae": lambda: models.IWAE(vae, 5),
        "ciwae": lambda: models.IWAE(vae, 5, elbo_weight=0.3),
        "miwae": lambda: models.IWAE(vae, 3, m=2),
        "piwae": lambda: models.IWAE(vae, 3, m=2, partial=True),
        "betatcvae": lambda: models.BetaTCVAE(vae, x.shape[1], beta=2.0, stratified=stratified),
        "factorvae": lambda: models.FactorVAE(vae, models.critic(latent, [width]), gamma=2.0),
        "vampvae": lambda: AET.VAE(encoder, decoder, prior=priors.Vamp(encoder, pseudo_inputs, limits=(0, 1))),
        "flowvae": lambda: (
            models.FlowEncoder(encoder, [flows.Autoregressive(latent, [width // 2] * 2) for _ in "ab"]) * decoder
        ),
        "planar": lambda: models.FlowEncoder(encoder, [flows.Planar(latent), flows.Planar(latent)]) * decoder,
        "svae": lambda: models.SphericalEncoder(trunk, mu, Dense(width, 1)) * decoder,
    }.get(name, lambda: vae)()


def networks(model):
    """The plain encoder and the decoder, of a model or of its gradient."""
    inner = AET.training.autoencoder_of(model)
    wrapped = isinstance(inner.encoder, models.FlowEncoder | models.QuantisedEncoder)
    return inner.encoder.encoder if wrapped else inner.encoder, inner.decoder


def ends(model):
    """The first and the last weight, between which all of a gradient has passed."""
    encoder, decoder = networks(model)
    return encoder.encoder[0].weight, decoder.decoder[-1].weight
