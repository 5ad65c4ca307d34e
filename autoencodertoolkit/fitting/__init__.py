"""`fit`: the epoch loop, with validation, early stopping, checkpoints and many devices."""

from .loop import fit
from .progress import History

__all__ = ["History", "fit"]
