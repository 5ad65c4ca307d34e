"""How a table's model is trained without tuning: a warm-up, then falling rates, each until it stops helping."""

import dataclasses
import math
from typing import Any

import numpy as np

from .. import Flux
from .._core.mutation.graph import arrays_of, set_arrays
from ..fitting import History, fit
from ..training import autoencoder_of
from .families import loss_keywords
from .rows import Rows

STEPS = 6000
_WARM_UP, _PATIENCE = 300, 400  # in steps
_STAGES = (1.0, 0.7), (0.2, 0.9), (0.04, 1.0)
"""The factor on the learning rate in each stage, and the share of the epochs by which it ends."""


def train(
    model: Any, family: str, rows: Rows, validation: Rows | None, *, epochs: int | None, rate: float, beta: float,
    optimism: float, progress: bool,
) -> History:  # fmt: skip
    """Trains `model` in place. With `validation`, it ends with the weights that did best on that.

    Its initial weights have seen those rows too, which flatters their loss by `optimism`.
    The history has the losses with the full `beta` in the warm-up too, so that all its epochs can be compared.
    """
    epochs = epochs or int(np.clip(STEPS // len(rows), 5, 500))
    warm_up = min(math.ceil(_WARM_UP / len(rows)), epochs // 5)
    patience = None if validation is None else int(np.clip(_PATIENCE // len(rows), 3, 40))
    opt, whole = Flux.setup(Flux.Adam(0.0), model), History()
    best, lowest = arrays_of(model), math.inf
    if validation is not None and _is_plain(model):  # a small table may support no more than the linear solution
        few, keywords = dataclasses.replace(rows, index=rows.index[: rows.batchsize]), loss_keywords(family, beta)
        start = fit(model, few, opt, epochs=1, validation=validation, loss_kwargs=keywords, progress=False)
        lowest = start.val_loss[0] + optimism

    def warmth(epoch: int) -> float:
        """The share of the rate and of β in an epoch of the current stage."""
        return min((len(whole.train_loss) + epoch) / (warm_up + 1), 1.0)

    def set_rate(finished: int, history: History) -> None:
        Flux.adjust_(opt, rate * factor * warmth(finished + 1))

    for factor, share in _STAGES:  # noqa: B007 (set_rate reads it)
        if (left := math.ceil(share * epochs) - len(whole.train_loss)) < 1:
            continue
        set_rate(0, whole)
        history = fit(
            model, rows, opt, epochs=left, validation=validation, patience=patience, callback=set_rate,
            loss_kwargs=lambda epoch: loss_keywords(family, beta, warmth(epoch)), progress=progress,
        )  # fmt: skip
        patience = patience and max(patience // 2, 3)  # a lower rate helps at once, or not at all
        for values in zip(*history.metrics.values(), strict=True):
            spared = beta * (1 - warmth(1)) if loss_keywords(family, beta) else 0.0
            whole.append(_with_more_kl(dict(zip(history.metrics, values, strict=True)), spared))
        if validation is not None and history.val_loss[history.best_epoch - 1] < lowest:
            best, lowest = arrays_of(model), history.val_loss[history.best_epoch - 1]
    if math.isfinite(lowest):
        set_arrays(model, best)
    return whole


def _with_more_kl(means: dict[str, float], weight: float) -> dict[str, float]:
    losses = {"loss": "kl", "val_loss": "val_kl"}
    return means | {loss: means[loss] + weight * means[kl] for loss, kl in losses.items() if weight and kl in means}


def _is_plain(model: Any) -> bool:
    """Whether the encoder and the decoder are all that there is to train."""
    inner = autoencoder_of(model)
    return len(arrays_of(model)) == len(arrays_of(inner.encoder)) + len(arrays_of(inner.decoder))
