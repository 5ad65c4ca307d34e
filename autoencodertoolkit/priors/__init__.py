"""Priors p(z) over the latent space: `VAE(encoder, decoder, prior=...)`.

To write your own, subclass `AbstractPrior`, and define `log_prob` and `draw`.
"""

from .base import AbstractPrior, check_prior, draw_from, logprior
from .flow import Flow
from .gaussian import Mixture, Normal
from .vamp import Vamp

__all__ = ["AbstractPrior", "Flow", "Mixture", "Normal", "Vamp", "check_prior", "draw_from", "logprior"]
