"""What `fit` returns."""

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

HIGHER_IS_BETTER = "loglikelihood", "elbo", "bound", "information", "perplexity", "accuracy"


@dataclasses.dataclass
class History:
    """The mean of each loss and named term, for each epoch.

    Attributes:
        train_loss: The first loss of the model. `val_loss` is that on the validation data, if there is any.
        compared_from: The first epoch that had the loss of the last one. Under a schedule, such as a warm-up of β,
            the earlier ones measured something else.
        metrics: Every loss and term by name, such as "loss" and "kl", with "val_" in front for the validation data.
            One that an epoch did not report is NaN there.
        monitor: The metric that decides the best epoch, which is its lowest, or with "-" in front its highest.
    """

    train_loss: list[float] = dataclasses.field(default_factory=list)
    val_loss: list[float] = dataclasses.field(default_factory=list)
    compared_from: int = 1
    metrics: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    monitor: str | None = None

    def __post_init__(self) -> None:
        losses = {"loss": self.train_loss, "val_loss": self.val_loss}
        self.metrics = {name: values for name, values in losses.items() if len(values)} | self.metrics

    def append(self, means: dict[str, float]) -> None:
        """Adds an epoch."""
        done = len(self.train_loss)
        for name in self.metrics | means:
            self.metrics.setdefault(name, [math.nan] * done).append(means.get(name, math.nan))
        self.train_loss, self.val_loss = self.metrics["loss"], self.metrics.get("val_loss", [])

    @property
    def best_epoch(self) -> int:
        """The best epoch by `monitor`, counted from 1. By default that is the validation loss, or else the loss."""
        name = (self.monitor or "").removeprefix("-")
        sign = -1 if name != (self.monitor or "") or name.endswith(HIGHER_IS_BETTER) else 1
        values = self.metrics.get(name, []) if name else self.val_loss or self.train_loss
        losses = sign * np.array(values[self.compared_from - 1 :], float)
        return self.compared_from + int(np.where(np.isnan(losses), np.inf, losses).argmin()) if losses.size else 0

    def to_frame(self) -> "pd.DataFrame":
        """A column for each metric, and a row for each epoch."""
        import pandas as pd

        return pd.DataFrame(self.metrics, index=pd.RangeIndex(1, len(self.train_loss) + 1, name="epoch"))
