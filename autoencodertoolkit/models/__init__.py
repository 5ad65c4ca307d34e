"""Families that Julia lacks. Each is one file that uses only public names, as yours would."""

from .cvae import CAE, CVAE
from .iwae import IWAE

__all__ = ["CAE", "CVAE", "IWAE"]
