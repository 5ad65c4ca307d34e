"""Families that Julia lacks. Each is one file that uses only public names, as yours would."""

from .aae import AAE
from .betatcvae import BetaTCVAE
from .critics import critic
from .cvae import CAE, CVAE
from .factorvae import FactorVAE
from .flowvae import FlowEncoder
from .iwae import IWAE
from .rae import RAE
from .svae import Sphere, SphericalEncoder
from .vqvae import VQVAE, QuantisedEncoder
from .wae import WAE

__all__ = [
    "AAE", "CAE", "CVAE", "IWAE", "RAE", "VQVAE", "WAE", "BetaTCVAE", "FactorVAE", "FlowEncoder", "QuantisedEncoder",
    "Sphere", "SphericalEncoder", "critic",
]  # fmt: skip
