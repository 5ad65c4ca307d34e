"""`fit`: the epoch loop, with validation, early stopping, checkpoints and many devices."""

from .history import History
from .loop import fit

__all__ = ["History", "fit"]
