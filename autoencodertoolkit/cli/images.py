"""The job for images."""

import argparse
import functools
import math
import sys
from typing import Any

import numpy as np

from .. import JLD2, Flux, Random
from ..fitting import History, fit
from ..sklearn.families import FAMILIES, check_size, loss_keywords
from ..sklearn.files import entries_of
from ..sklearn.parts import PixelParts
from . import picture
from .arrays import Images
from .folder import Folder
from .options import FOR_TABLES

_STEPS = 3000


def run(images: Images, options: argparse.Namespace) -> None:
    """Trains each model, saves it, and draws them all."""
    if given := [name for name in FOR_TABLES if getattr(options, name)]:
        raise ValueError(f"--{given[0]} needs --data to be a table, got images")
    families = list(dict.fromkeys(options.model))
    for family in families:
        check_size(family, len(images.train), options.latent, options.hidden)
    folder, panels = Folder(options.out, ["overview.png", *(f"{family}.jld2" for family in families)]), {}
    print(_describe(images))
    for family in families:
        model, history = _train(family, images, options)
        entries = entries_of(model, history, images.shift, images.scale)
        folder.write(f"{family}.jld2", functools.partial(JLD2.save, entries=entries))
        panels[family] = picture.Panel(model, history, images.test, None, images.labels)
    folder.write("overview.png", functools.partial(picture.draw, panels, images.shape))
    folder.announce()


def _describe(images: Images) -> str:
    kind = f"{len(images.train)} features" if images.shape is None else "{}x{} pixels".format(*images.shape)
    rescaled = (images.shift, images.scale) != (0, 1)
    note = ", rescaled as (x - shift) / scale, which are saved with each model" if rescaled else ""
    return f"{images.train.shape[1]} training and {images.test.shape[1]} test samples of {kind}{note}"


def _train(name: str, images: Images, options: argparse.Namespace) -> tuple[Any, History]:
    family, n = FAMILIES[name], images.train.shape[1]
    epochs = options.epochs or int(np.clip(math.ceil(_STEPS / math.ceil(n / options.batchsize)), 5, 150))
    with Random.seeded(options.seed):
        some = images.train[:, :: math.ceil(n / 5000)]
        model = family.build(PixelParts(some, None, options.latent, options.hidden, family.deterministic, n))
        few = n < 100 * options.batchsize  # else a smaller last batch is not worth a program of its own
        history = fit(
            model, images.train, Flux.Adam(options.rate), epochs=epochs, batchsize=options.batchsize, partial=few,
            validation=images.test, loss_kwargs=loss_keywords(name, 1.0), progress=sys.stderr.isatty(),
        )  # fmt: skip
    first, last = history.val_loss[0], history.val_loss[-1]
    if not math.isfinite(last):
        raise FloatingPointError(f"the {name}'s test loss is not finite: try a smaller --rate")
    print(f"{name}: train loss {history.train_loss[-1]:.5g}, test loss {last:.5g} (after the first epoch {first:.5g})")
    return model, history
