"""The overview: a row of pictures for each model."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import plots
from ..fitting import History
from ..JLD2._atomic import replacing


class Panel(NamedTuple):
    """A model, and some samples as it takes them."""

    model: Any
    history: History
    x: np.ndarray
    condition: np.ndarray | None
    labels: np.ndarray | None


def draw(panels: dict[str, Panel], shape: tuple[int, ...] | None, path: Path) -> None:
    """The losses, some reconstructions and the codes. `shape` is that of an image."""
    from matplotlib.figure import Figure

    height = 4 * len(panels)
    figure = Figure(figsize=(14, height))
    # Fixed margins, because measuring the text for a constrained layout doubles the time.
    margins = {"left": 0.06, "right": 0.88, "bottom": 0.55 / height, "top": 1 - 0.35 / height, "hspace": 0.3}
    rows = figure.subplots(len(panels), 3, squeeze=False, width_ratios=(1, 1.4, 1.1), gridspec_kw=margins)
    for (family, (model, history, x, condition, labels)), (left, middle, right) in zip(
        panels.items(), rows, strict=True
    ):
        losses = [name for name in ("loss", "val_loss") if name in history.metrics]
        plots.losses(history, names=losses, ax=left).set_title(f"{family}: loss")
        plots.reconstructions(model, x, condition=condition, n=3 if shape is None else 8, shape=shape, ax=middle)
        middle.set_title("reconstructions")
        plots.latent(model, x, labels, condition=condition, ax=right).set_title("latent space")
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=100)
