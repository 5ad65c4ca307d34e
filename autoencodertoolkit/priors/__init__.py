"""Priors p(z) over the latent space: `VAE(encoder, decoder, prior=...)`.

To write your own, subclass `AbstractPrior`, and define `log_prob` and `draw`.
"""

from .base import AbstractPrior, logprior
from .gaussian import Mixture, Normal

__all__ = ["AbstractPrior", "Mixture", "Normal", "logprior"]
