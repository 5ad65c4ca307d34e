"""Optimisers.jl: the update rules, and the functions on an optimiser's state."""

from .rules import (
    AbstractRule,
    AccumGrad,
    AdaBelief,
    AdaDelta,
    AdaGrad,
    Adam,
    AdaMax,
    AdamW,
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
    "AMSGrad", "AbstractRule", "AccumGrad", "AdaBelief", "AdaDelta", "AdaGrad", "AdaMax", "Adam", "AdamW",
    "ClipGrad", "ClipNorm", "Descent", "Leaf", "Lion", "Momentum", "NAdam", "Nesterov", "OAdam",
    "OptimiserChain", "OptimiserState", "RAdam", "RMSProp", "Rprop", "SignDecay", "WeightDecay", "adjust_",
    "freeze_", "setup", "thaw_", "update_",
]  # fmt: skip
