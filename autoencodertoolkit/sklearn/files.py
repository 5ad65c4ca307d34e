"""What every file of the estimator and the command line holds."""

from typing import Any

import numpy as np

from .. import Flux
from ..fitting import History


def entries_of(model: Any, history: History, shift: Any, scale: Any) -> dict[str, Any]:
    """The model, its losses, and the units in which it takes data: (x - shift) / scale."""
    losses = {name: np.array(getattr(history, name)) for name in ("train_loss", "val_loss")}
    return {"model": model, "model_state": Flux.state(model), "shift": shift, "scale": scale} | losses
