"""The geometry of a latent space."""

from . import NeuralGeodesics
from .bulk import geodesics
from .pullback import pullback_metric

__all__ = [
    "NeuralGeodesics", "geodesics", "pullback_metric",
]  # fmt: skip
