"""`Flux.Train`: the names under which Flux offers the functions of `Optimisers`."""

from .Optimisers import adjust_, freeze_, setup, thaw_, update_

__all__ = ["adjust_", "freeze_", "setup", "thaw_", "update_"]
