"""Pictures of a model. Each function draws on the Matplotlib axes `ax`, or on new ones, and returns them.

Images are `(W, H, C, N)`, as in Julia, and are shown upright. For flattened images, give their `shape`.
"""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import evaluation
from ._core.inputs import checks
from ._core.inputs.arrays import numbers
from .diffgeo.pullback import Manifold
from .diffgeo.spaces import MetricFunction, metric_of
from .distributions import latent_size
from .encoders import AbstractEncoder
from .evaluation import encode, first_of, reconstruct
from .fitting import History
from .RHVAEs import RHVAE
from .RHVAEs.metric import parameters_of
from .training import AbstractAutoEncoder, autoencoder_of
from .typing import Condition, Data, Options
from .utils import slogdet

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["latent", "losses", "manifold", "metric_volume", "reconstructions"]

Limits = tuple[float, float] | tuple[tuple[float, float], tuple[float, float]]
Extent = tuple[float, float, float, float]

_MOST_CLASSES = 20


def losses(history: History, *, names: Sequence[str] | None = None, ax: "Axes | None" = None) -> "Axes":
    """Each loss and named term by epoch, or those in `names`. The validation data's curve of a term is dashed."""
    if unknown := [name for name in names or () if name not in history.metrics]:
        raise ValueError(f"names must be among {list(history.metrics)}, got {unknown}")
    ax, colours = _axes(ax), {"loss": 0, "val_loss": 1}
    for name in names or history.metrics:
        values, term = history.metrics[name], name if name in colours else name.removeprefix("val_")
        label = {"loss": "training", "val_loss": "validation"}.get(name, name).replace("$", r"\$")
        style: dict[str, Any] = {} if name.endswith("val_loss") or name == "loss" else {"linewidth": 1}
        style.update(color=f"C{colours.setdefault(term, len(colours))}", linestyle="-" if term == name else "--")
        ax.plot(np.arange(1, len(values) + 1), values, marker="." if len(values) < 30 else None, label=label, **style)
    ax.set(xlabel="epoch", ylabel="loss")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend(fontsize="small")
    return ax


def reconstructions(
    model: AbstractAutoEncoder, x: Data, *, condition: Condition = None, n: int = 8,
    shape: tuple[int, ...] | None = None, ax: "Axes | None" = None,
) -> "Axes":  # fmt: skip
    """The first `n` samples of `x`, with what the model decodes from the mean of their codes.

    Images stand above their reconstructions. Other data is drawn as points, with its reconstruction as a line.
    """
    x, n = _batch(x), checks.integer(n, "n")
    if condition is not None:
        condition = checks.per_sample(numbers(condition, "condition"), x.shape[-1])[..., :n]
    decoded, ax = np.asarray(reconstruct(model, x := x[..., :n], condition=condition)), _axes(ax)
    if shape is None and x.ndim == 2:
        for index, (data, reconstruction) in enumerate(zip(x.T, decoded.T, strict=True)):
            ax.plot(data, ".", color=f"C{index}", label=None if index else "data")
            ax.plot(reconstruction, color=f"C{index}", linewidth=1, label=None if index else "reconstruction")
        ax.set(xlabel="feature", ylabel="value")
        ax.locator_params(axis="x", integer=True)
        ax.legend()
        return ax
    shape = x.shape[:-1] if shape is None else shape
    _mosaic(ax, np.concatenate([_images(x, shape), _images(decoded, shape)]), 2, (0, x.shape[-1], 2, 0))
    ax.set_xticks([])
    ax.set_yticks([0.5, 1.5], ["data", "decoded"])
    return ax


def latent(
    model: AbstractAutoEncoder | AbstractEncoder, x: Data, labels: Data | None = None, *, condition: Condition = None,
    dims: tuple[int, int] = (1, 2), ax: "Axes | None" = None,
) -> "Axes":  # fmt: skip
    """The mean code of each sample in two latent dimensions, counted from 1, coloured by `labels`.

    Up to 20 distinct labels get a legend, and more a colour bar. A single dimension is drawn against the index.
    """
    z, ax = first_of(encode(model, _batch(x), condition=condition)), _axes(ax)
    across, up = (z[0], np.arange(z.shape[1])) if len(z) == 1 else z[_plane(dims, len(z))]
    ax.set(xlabel=f"$z_{{{dims[0]}}}$", ylabel="sample" if len(z) == 1 else f"$z_{{{dims[1]}}}$")
    style: dict[str, Any] = {"s": float(np.clip(10_000 / z.shape[1], 2, 16)), "linewidths": 0}
    if labels is None:
        ax.scatter(across, up, **style)
        return ax
    labels = np.asarray(labels)
    if labels.shape != z.shape[1:]:
        raise ValueError(f"labels must have one entry for each of the {z.shape[1]} samples, got shape {labels.shape}")
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) > _MOST_CLASSES:
        ax.figure.colorbar(ax.scatter(across, up, c=labels if labels.dtype.kind in "fiu" else codes, **style), ax=ax)
        return ax
    count = 10 if len(classes) <= 10 else 20
    dots = ax.scatter(across, up, c=codes, cmap=f"tab{count}", vmin=-0.5, vmax=count - 0.5, **style)
    keys = [ax.scatter([], [], color=colour, s=30, linewidths=0) for colour in dots.to_rgba(np.arange(len(classes)))]
    names = [f"{label:g}" if labels.dtype.kind == "f" else str(label).replace("$", r"\$") for label in classes]
    ax.legend(keys, names, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False, handletextpad=0)
    return ax


def manifold(
    model: AbstractAutoEncoder, *, condition: Condition = None, n: int = 20, limits: Limits = (-3, 3),
    shape: tuple[int, ...] | None = None, n_latent: int | None = None, ax: "Axes | None" = None,
) -> "Axes":  # fmt: skip
    """The images decoded from an n × n grid over the first two latent dimensions, with any others at zero.

    `limits` is one range for both dimensions, or one for each. A single dimension gives one row of images.
    `n_latent` is needed only if the decoder does not start with a `Dense` layer.
    """
    grid, extent = _grid(limits, checks.integer(n, "n", least=2))
    size = latent_size(autoencoder_of(model), condition, n_latent)
    z = grid[:1, :n] if size == 1 else np.pad(grid, ((0, size - 2), (0, 0)))
    images, ax = _images(np.asarray(evaluation.decoded(model, z, condition=condition)), shape), _axes(ax)
    _mosaic(ax, images, len(images) // n, extent)
    ax.set(xlabel="$z_1$", ylabel="$z_2$")
    ax.yaxis.set_visible(size > 1)
    return ax


def metric_volume(
    model: Manifold | Options = None, *, metric: MetricFunction | None = None, condition: Condition = None,
    dims: tuple[int, int] = (1, 2), through: Data = None, limits: Limits = (-4, 4), n: int = 150,
    geodesics: Data = None, ax: "Axes | None" = None,
) -> "Axes":  # fmt: skip
    """log √det G over a latent plane, under an RHVAE's metric, a decoder's pullback, or your own `metric`.

    The plane runs along the two `dims`, counted from 1, `through` a latent point: by default the mean of an RHVAE's
    centroids, or else the origin. `geodesics` is what `diffgeo.geodesics` returned, or curves of shape
    `(latent, points)` or `(latent, points, curves)`, which are projected on the plane.
    """
    grid, extent = _grid(limits, checks.integer(n, "n", least=2))
    point = _centre(model, condition) if through is None else numbers(through, "through")
    if point.ndim != 1 or len(point) < 2:
        raise ValueError(
            f"a picture of the metric needs two latent dimensions or more, got a point of shape {point.shape}"
        )
    axes, z = _plane(dims, len(point)), np.repeat(point[:, None].astype(float), n * n, 1)
    z[axes] = grid
    volume = np.asarray(slogdet(metric_of(model, z, metric=metric, condition=condition))).reshape(n, n) / 2
    ax = _axes(ax)
    ax.figure.colorbar(ax.imshow(volume, extent=extent, cmap="viridis"), ax=ax, label=r"$\log \sqrt{\det G}$")
    if geodesics is not None:
        curves = np.asarray(getattr(geodesics, "curves", geodesics))
        if curves.ndim not in (2, 3) or len(curves) != len(point):
            raise ValueError(f"geodesics must have shape ({len(point)}, points[, curves]), got {curves.shape}")
        ax.plot(*curves[axes], color="white", linewidth=1.5, marker="o", markersize=4, markevery=[0, -1])
    ax.set(xlabel=f"$z_{{{dims[0]}}}$", ylabel=f"$z_{{{dims[1]}}}$", xlim=extent[:2], ylim=extent[2:])
    return ax


def _centre(model: Any, condition: Condition) -> np.ndarray:
    if isinstance(model, RHVAE | tuple | dict):
        return np.asarray(parameters_of(model)[0]).mean(1)
    with contextlib.suppress(ValueError):  # then nothing shows the size of z
        return np.zeros(latent_size(model, condition, None))
    return np.zeros(2)


def _plane(dims: tuple[int, int], n_latent: int) -> list[int]:
    if np.shape(dims) != (2,) or dims[0] == dims[1]:
        raise ValueError(f"dims must be two latent dimensions, such as (1, 2), got {dims}")
    return [checks.axis(dim, n_latent) for dim in dims]


def _axes(ax: "Axes | None") -> "Axes":
    if ax is None:
        import matplotlib.pyplot as plt

        return plt.subplots(layout="constrained")[1]
    return ax


def _batch(x: Data) -> np.ndarray:
    x = numbers(x, "x")
    return x[:, None] if x.ndim == 1 else x


def _grid(limits: Limits, n: int) -> tuple[np.ndarray, Extent]:
    """The points of a grid in reading order, from the top left, and the extent of the cells around them."""
    ranges = numbers(limits, "limits")
    if ranges.shape not in ((2,), (2, 2)) or not (np.isfinite(ranges).all() and (np.diff(ranges) > 0).all()):
        raise ValueError(f"limits must be (low, high), or one such pair for each dimension, got {limits}")
    (left, right), (bottom, top) = np.broadcast_to(ranges, (2, 2))
    dx, dy = (right - left) / (2 * n - 2), (top - bottom) / (2 * n - 2)
    points = np.meshgrid(np.linspace(left, right, n), np.linspace(top, bottom, n))
    return np.reshape(points, (2, -1)), (left - dx, right + dx, bottom - dy, top + dy)


def _images(x: np.ndarray, shape: tuple[int, ...] | None) -> np.ndarray:
    """A batch in Matplotlib's order, `(N, H, W, C)`."""
    shape = x.shape[:-1] if shape is None else tuple(shape)
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)) or np.prod(shape) != np.prod(x.shape[:-1]):
        raise ValueError(f"shape must be (W, H) or (W, H, 3) for samples of shape {x.shape[:-1]}, got {shape}")
    return x.reshape((*shape[:2], -1, x.shape[-1]), order="F").transpose(3, 1, 0, 2)


def _mosaic(ax: "Axes", images: np.ndarray, rows: int, extent: Extent) -> None:
    _, height, width, channels = images.shape
    tiles = images.reshape(rows, -1, height, width, channels).swapaxes(1, 2).reshape(rows * height, -1, channels)
    aspect = abs((extent[1] - extent[0]) / (extent[3] - extent[2])) * tiles.shape[0] / tiles.shape[1]
    picture = tiles[..., 0] if channels == 1 else tiles.clip(0, 1)
    # Probabilities keep their own scale, so that a faint image looks faint.
    scale: dict[str, Any] = {"vmin": 0, "vmax": 1} if picture.min() >= 0 and picture.max() <= 1 else {}
    ax.imshow(picture, cmap="gray_r", extent=extent, aspect=aspect, **scale)
    gutter: dict[str, Any] = {"color": "white", "linewidth": min(3, 40 * rows / len(images))}
    ax.vlines(np.linspace(*extent[:2], len(images) // rows + 1)[1:-1], *extent[2:], **gutter)
    ax.hlines(np.linspace(*extent[2:], rows + 1)[1:-1], *extent[:2], **gutter)
