"""`Flux.Train`: the names under which Flux offers the functions of `Optimisers`."""

from typing import TYPE_CHECKING

from .._core.inputs.absent import explaining
from .Optimisers import adjust_, freeze_, setup, thaw_, update_

__all__ = ["adjust_", "freeze_", "setup", "thaw_", "update_"]

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = explaining(__name__)
