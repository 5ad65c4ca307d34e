"""Optimisers.jl: the update rules, and the functions on an optimiser's state."""

from typing import TYPE_CHECKING

from ..._core.inputs.absent import explaining
from .rules import (
    AbstractRule,
    AccumGrad,
    AdaBelief,
    AdaDelta,
    AdaGrad,
    Adam,
    AdaMax,
    AdamW,
    AdamWRule,
    AMSGrad,
    ClipGrad,
    ClipNorm,
    Descent,
    Lion,
    Momentum,
    NAdam,
    Nesterov,
    OAdam,
    OptimiserChain,
    RAdam,
    RMSProp,
    Rprop,
    SignDecay,
    WeightDecay,
)
from .state import Leaf, OptimiserState
from .update import adjust_, freeze_, setup, thaw_, update_

__all__ = [
    "AMSGrad", "AbstractRule", "AccumGrad", "AdaBelief", "AdaDelta", "AdaGrad", "AdaMax", "Adam", "AdamW", "AdamWRule",
    "ClipGrad", "ClipNorm", "Descent", "Leaf", "Lion", "Momentum", "NAdam", "Nesterov", "OAdam",
    "OptimiserChain", "OptimiserState", "RAdam", "RMSProp", "Rprop", "SignDecay", "WeightDecay", "adjust_",
    "freeze_", "setup", "thaw_", "update_",
]  # fmt: skip

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = explaining(__name__)
