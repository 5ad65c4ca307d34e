"""The state of one call of `fit`."""

import dataclasses
from collections.abc import Callable
from typing import Any

from .._core.mutation.graph import arrays_of
from ..Flux.Optimisers.state import OptimiserState
from . import settings
from .batches import Batches
from .history import History
from .settings import Settings


@dataclasses.dataclass
class Run:
    """Everything that the rest of a run depends on, but for the random stream.

    Attributes:
        loss_function: The user's, if any.
        keywords: The loss's keywords in each epoch.
        epochs: The number asked for.
        best: The model's arrays after its best epoch.
        last_loss: The settings of the loss in the last epoch.
        schedule: The settings of the keywords, for each epoch in which they changed.
    """

    model: Any
    opt: OptimiserState
    training: Batches
    validation: Batches | None
    loss_function: Any
    keywords: Callable[[int], dict[str, Any]]
    epochs: int
    history: History = dataclasses.field(default_factory=History)
    best: list[Any] = dataclasses.field(default_factory=list)
    last_loss: Settings = dataclasses.field(default_factory=dict)
    schedule: dict[int, Settings] = dataclasses.field(default_factory=dict)

    @property
    def done(self) -> int:
        """The number of epochs that have been run."""
        return len(self.history.train_loss)

    def loss_settings(self) -> Settings:
        """What the loss depends on, beside its keywords, the weights and the data."""
        return settings.of_model(self.model) | settings.of_value(self.loss_function, "loss_function")

    def record(self, means: dict[str, float], keywords: dict[str, Any]) -> None:
        """Adds an epoch, whose loss is compared only with those that had the same settings."""
        history, scheduled = self.history, settings.of_keywords(keywords)
        history.append(means)
        before, self.last_loss = self.last_loss, self.loss_settings() | scheduled
        if settings.differences(before, self.last_loss):
            history.compared_from = self.done
        if not self.schedule or next(reversed(self.schedule.values())) != scheduled:
            self.schedule[self.done] = scheduled

    def keep_if_best(self) -> None:
        """Keeps the weights, if this epoch is the best so far."""
        if self.history.best_epoch == self.done:
            self.best = arrays_of(self.model)

    def next_change(self) -> int | None:
        """The next epoch whose keywords differ from those of the last."""
        for epoch in range(self.done + 1, self.epochs + 1):
            if settings.differences(self.last_loss, settings.of_keywords(self.keywords(epoch))):
                return epoch
        return None
