"""pythae's model for each of ours, with the same weights."""

import numpy as np
import torch
from pythae import models as theirs
from pythae.models.base.base_utils import ModelOutput
from pythae.models.nn import BaseDecoder, BaseDiscriminator, BaseEncoder
from torch import nn

from autoencodertoolkit import Flux
from autoencodertoolkit.training import autoencoder_of
from parity.against_pythae.cases import DETERMINISTIC, networks

ACTIVATIONS = {Flux.relu: nn.ReLU, Flux.leakyrelu: nn.LeakyReLU, Flux.sigmoid: nn.Sigmoid, Flux.identity: nn.Identity}


def network(base, forward, *parts):
    class Network(base):
        def __init__(self):
            super().__init__()
            self.parts = nn.ModuleList(parts)

        def forward(self, x):
            return forward(x.flatten(1), *self.parts)

    return Network()


class Twin:
    """Holds pythae's `model`, and which of its tensors stands for which of our arrays."""

    def __init__(self, name, ours, n_input, dataset_size):
        self.name, self.links, self.dataset_size, inner = name, [], dataset_size, autoencoder_of(ours)
        encoder, decoder = networks(ours)
        latent = decoder.decoder[0].weight.shape[1]
        parts = [self._encoder(encoder), self._decoder(decoder)]
        if name == "aae":
            critic = self.layers(ours.critic)
            parts.append(network(BaseDiscriminator, lambda z, f: ModelOutput(embedding=f(z).sigmoid()), critic))
        cls, config, options = self._settings(ours, inner, latent)
        options |= {} if name in DETERMINISTIC else {"reconstruction_loss": "bce"}
        self.model = getattr(theirs, cls)(
            getattr(theirs, config)(input_dim=(n_input,), latent_dim=latent, **options), *parts
        )
        self._link_extras(ours, inner)

    def link(self, tensor, module, field, view=lambda array: array):
        """Copies our array to the tensor. `view` turns either into the other."""
        tensor.data.copy_(torch.tensor(view(np.array(getattr(module, field)))))
        self.links.append((tensor, module, field, view))

    def copy_back(self):
        for tensor, module, field, view in self.links:
            setattr(module, field, view(tensor.detach().numpy()))

    def layers(self, chain):
        found = []
        for dense in chain:
            found += nn.Linear(*dense.weight.shape[::-1]), ACTIVATIONS[dense.sigma]()
            self.link(found[-2].weight, dense, "weight")
            self.link(found[-2].bias, dense, "bias")
        return nn.Sequential(*found)

    def losses(self, x):
        """Each loss with the parameters that it trains."""
        model, output = self.model, self.model({"data": x}, dataset_size=self.dataset_size, epoch=100)
        if self.name == "piwae":
            return [(output.encoder_loss, model.encoder), (output.decoder_loss, model.decoder)]
        if self.name in ("factorvae", "aae"):
            both = nn.ModuleList([model.encoder, model.decoder])
            return [(output.autoencoder_loss, both), (output.discriminator_loss, model.discriminator)]
        return [(output.loss, model)]

    def backward(self, x):
        """Leaves each loss's gradient in its parameters, and returns the losses."""
        losses = self.losses(x)
        for loss, part in losses:
            loss.backward(inputs=[p for p in part.parameters() if p.requires_grad], retain_graph=len(losses) > 1)
        return [loss.item() for loss, _ in losses]

    def _encoder(self, encoder):
        trunk = self.layers(encoder.encoder)
        if self.name in DETERMINISTIC:
            return network(BaseEncoder, lambda x, f: ModelOutput(embedding=(z := f(x)), log_covariance=0 * z), trunk)

        def forward(x, trunk, mu, spread):
            value = spread(hidden := trunk(x))
            return ModelOutput(embedding=mu(hidden), log_covariance=2 * value, log_concentration=value)

        heads = encoder.mu, encoder.kappa if self.name == "svae" else encoder.logsigma
        return network(BaseEncoder, forward, trunk, *(self.layers([head]) for head in heads))

    def _decoder(self, decoder):
        return network(BaseDecoder, lambda z, f: ModelOutput(reconstruction=f(z)), self.layers(decoder.decoder))

    def _settings(self, ours, inner, latent):
        match self.name:
            case "vae" | "svae":
                return self.name.upper(), f"{self.name.upper()}Config", {}
            case "capacity":
                return "DisentangledBetaVAE", "DisentangledBetaVAEConfig", {"beta": 2.0, "C": 0.7, "warmup_epoch": 1}
            case "iwae":
                return "IWAE", "IWAEConfig", {"number_samples": ours.k}
            case "ciwae":
                return "CIWAE", "CIWAEConfig", {"number_samples": ours.k, "beta": ours.elbo_weight}
            case "miwae" | "piwae":  # pythae's two numbers have each other's meaning
                options = {"number_gradient_estimates": ours.k, "number_samples": ours.m}
                return self.name.upper(), f"{self.name.upper()}Config", options
            case "betatcvae":
                return "BetaTCVAE", "BetaTCVAEConfig", {"beta": ours.beta, "use_mss": ours.stratified}
            case "factorvae":
                return "FactorVAE", "FactorVAEConfig", {"gamma": ours.gamma}
            case "vampvae":
                return "VAMP", "VAMPConfig", {"number_components": inner.prior.pseudo_inputs.shape[1]}
            case "flowvae":
                hidden = len(inner.encoder.layers[0].network[0].weight)
                return "VAE_IAF", "VAE_IAF_Config", {"n_hidden_in_made": 2, "hidden_size": hidden}
            case "planar":
                return "VAE_LinNF", "VAE_LinNF_Config", {}
            case "wae":
                return "WAE_MMD", "WAE_MMD_Config", {"reg_weight": ours.lambda_}
            case "aae":
                options = {
                    "adversarial_loss_scale": 1.0,
                    "reconstruction_loss_scale": 2.0,
                    "deterministic_posterior": True,
                }
                return "Adversarial_AE", "Adversarial_AE_Config", options
            case "rae":
                return "RAE_L2", "RAE_L2_Config", {"embedding_weight": ours.beta}
        options = {"commitment_loss_factor": ours.beta * latent, "num_embeddings": len(inner.encoder.counts)}
        return "VQVAE", "VQVAEConfig", options | {"use_ema": True}

    def _link_extras(self, ours, inner):
        model = self.model
        match self.name:
            case "factorvae":
                critic = self.layers(ours.critic)
                model.discriminator = network(nn.Module, lambda z, f: nn.functional.pad(f(z), (0, 1)), critic)
            case "vampvae":
                model.pseudo_inputs[0].bias = None
                self.link(model.pseudo_inputs[0].weight, inner.prior, "pseudo_inputs")
            case "flowvae":
                for made, flow in zip(model.iaf_flow.net[::-1], inner.encoder.layers, strict=True):
                    for linear, dense in zip(made.net[::2], flow.network, strict=True):
                        self.link(linear.weight, dense, "weight")
                        self.link(linear.bias, dense, "bias")
            case "planar":  # pythae has no constraint, so it is given û
                for layer, flow in zip(model.net, inner.encoder.layers, strict=True):
                    for tensor, value in zip((layer.w, layer.u, layer.b), flow.coefficients(None), strict=True):
                        tensor.data.copy_(torch.tensor(np.array(value).T))
            case "vqvae":
                self.link(model.quantizer.embeddings, inner.encoder, "codebook", np.transpose)
