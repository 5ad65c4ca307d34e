"""Schedules for a learning rate and for β. Epochs count from 1, as in Julia."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._core.inputs import checks
from .._core.inputs.names import julia_keywords


def step_scheduler(epoch: int, epoch_change: Sequence[int], learning_rates: Sequence[float]) -> float:
    """The rate paired with the earliest of `epoch_change` that `epoch` has not passed, or else with the latest."""
    if len(epoch_change) != len(learning_rates) or not len(epoch_change):
        sizes = f"{len(epoch_change)} and {len(learning_rates)}"
        raise ValueError(f"epoch_change and learning_rates must have one length, of at least 1, got {sizes}")
    stages = sorted(zip(epoch_change, learning_rates, strict=True), key=lambda stage: stage[0])
    return float(next((rate for last, rate in stages if epoch <= last), stages[-1][1]))


@julia_keywords
def cycle_anneal(
    epoch: int, n_epoch: int, n_cycles: int, *, frac: float = 0.5, betamax: float = 1.0, betamin: float = 0.0,
    T: Callable[[float], Any] = float,
) -> float:  # fmt: skip
    """Cyclical annealing (Fu et al. 2019): β rises from βmin to βmax over the first `frac` of each cycle."""
    if not 0 <= frac <= 1:
        raise ValueError(f"frac must be between 0 and 1, got {frac}")
    period = checks.integer(n_epoch, "n_epoch") / checks.integer(n_cycles, "n_cycles")
    phase = (epoch - 1) % math.ceil(period) / period
    return T(betamin + (betamax - betamin) * phase / frac if phase < frac else betamax)
