"""The geometry of a latent space."""

from . import NeuralGeodesics
from .bulk import geodesics
from .interpolation import interpolate
from .maps import exp_map, log_map
from .pairwise import distances
from .pullback import pullback_metric

__all__ = ["NeuralGeodesics", "distances", "exp_map", "geodesics", "interpolate", "log_map", "pullback_metric"]
