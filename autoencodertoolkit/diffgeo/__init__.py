"""The geometry of a latent space."""

from . import NeuralGeodesics
from .pullback import pullback_metric

__all__ = [
    "NeuralGeodesics", "pullback_metric",
]  # fmt: skip
