"""What a model is, and one training step, written once for every model."""

from .._core.compilation.compiled import compiled
from .._core.inputs.checks import per_sample
from .._core.scope import is_training, repeated, report, require
from .model import (
    AbstractAutoEncoder,
    AbstractDeterministicAutoEncoder,
    AbstractModel,
    AbstractVariationalAutoEncoder,
    Objective,
    autoencoder_of,
    penalty,
    target,
)
from .step import train_, trainer

__all__ = [
    "AbstractAutoEncoder", "AbstractDeterministicAutoEncoder", "AbstractModel", "AbstractVariationalAutoEncoder",
    "Objective", "autoencoder_of", "compiled", "is_training", "penalty", "per_sample", "repeated",
    "report", "require", "target",
    "train_", "trainer",
]  # fmt: skip
