"""What `--data` names, if that is an array: images, or a table of numbers."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from .. import Random, datasets
from .._core.inputs.arrays import numbers


class Images(NamedTuple):
    """Samples in [0, 1], as flat columns.

    Attributes:
        labels: Those of the test samples, if there are any.
        shape: That of an image, unless they came flat.
        shift: The samples are `(x - shift) / scale`, for the columns `x` that the user gave.
    """

    train: np.ndarray
    test: np.ndarray
    labels: np.ndarray | None
    shape: tuple[int, ...] | None
    shift: float = 0.0
    scale: float = 1.0


def read(path: Path | None, samples: str | None) -> Images | np.ndarray | Path:
    """Images, or a table with a sample in each row, or else the path of what should be a CSV file."""
    is_array = path is not None and path.suffix.lower() == ".npy" and not path.is_dir()
    if samples is not None and not is_array:
        raise ValueError(f"--samples needs --data to be a .npy file, got {path or 'no --data'}")
    if path is None or path.is_dir():
        first, second = datasets.digits() if path is None else datasets.mnist(path)
        return Images(_columns(first.features), _columns(second.features), second.targets, first.features.shape[:3])
    if not is_array:
        return path
    x = _read_array(path, samples)
    is_image, low, high = x.ndim == 3 or (x.ndim == 4 and x.shape[2] in (1, 3)), float(x.min()), float(x.max())
    is_bytes, rows = x.dtype == np.uint8 and high > 127, _columns(x).T
    if not (is_image or is_bytes or (low >= 0 and high <= 1 and _is_binary(rows))):
        return rows
    if not np.isfinite(high - low):
        raise ValueError(f"--data must be finite, got {np.sum(~np.isfinite(x))} entries that are NaN or Inf")
    shift, scale = (0.0, 1.0) if low >= 0 and high <= 1 else (0.0, 255.0) if is_bytes else (low, high - low or 1.0)
    if (shift, scale) != (0, 1):
        rows = np.divide(rows - np.float64(shift) if shift else rows, scale, out=np.empty(rows.shape, np.float32))
    with Random.seeded(0):
        parts = np.split(Random.randperm(len(rows)), [round(0.8 * len(rows))])
    train, test = (np.asarray(rows[index], np.float32 if rows.itemsize > 1 else None).T for index in parts)
    return Images(train, test, None, x.shape[:-1] if is_image else None, shift, scale)


def _columns(x: np.ndarray) -> np.ndarray:
    return x.reshape(-1, x.shape[-1], order="F")


def _is_binary(rows: np.ndarray) -> bool:
    return rows.dtype.kind != "f" or np.count_nonzero(rows == 0) + np.count_nonzero(rows == 1) == rows.size


def _read_array(path: Path, samples: str | None) -> np.ndarray:
    """A .npy file in Julia's layout."""
    try:
        mapped = np.lib.format.open_memmap(path, "r")
    except (ValueError, OverflowError) as error:
        raise ValueError(f"--data must be a .npy file of numbers, got {path}: {error}") from None
    if mapped.size > datasets.MOST_VALUES:
        raise ValueError(f"--data must hold at most {datasets.MOST_VALUES:,} values, got shape {mapped.shape}")
    x = numbers(mapped, "--data")
    if (
        samples is None
        and x.size
        and max(x.shape, default=0) >= 5
        and (x.ndim == 2 or (x.ndim > 2 and x.shape[-1] < max(x.shape)))
        and np.isfinite(x).any()
    ):
        raise ValueError(f"--data has shape {x.shape}: say where its samples are, with --samples first or last")
    if samples == "first":
        channels_first = x.ndim == 4 and x.shape[1] in (1, 3) and x.shape[3] not in (1, 3)
        x = x.transpose(2, 1, 3, 0) if x.ndim == 4 and not channels_first else x.T
    if x.ndim < 2 or x.shape[-1] < 5 or not x.size:
        raise ValueError(f"--data must have an axis of features and at least 5 samples, got shape {x.shape}")
    if not np.isfinite(x[..., 0]).any() and not np.isfinite(x).any():
        raise ValueError(f"--data must hold numbers, got {x.size} entries that are NaN or Inf")
    return x
