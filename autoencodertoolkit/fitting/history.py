"""What `fit` returns."""

import dataclasses

import numpy as np


@dataclasses.dataclass
class History:
    """The mean loss of each epoch. `val_loss` stays empty without validation data.

    Attributes:
        compared_from: The first epoch that had the loss of the last one. Under a schedule, such as a warm-up of β,
            the earlier ones measured something else.
    """

    train_loss: list[float] = dataclasses.field(default_factory=list)
    val_loss: list[float] = dataclasses.field(default_factory=list)
    compared_from: int = 1

    @property
    def best_epoch(self) -> int:
        """The epoch, counted from 1, with the lowest validation loss, or without any the lowest training loss."""
        losses = np.array((self.val_loss or self.train_loss)[self.compared_from - 1 :], float)
        return self.compared_from + int(np.where(np.isnan(losses), np.inf, losses).argmin()) if losses.size else 0
