"""Handwritten digits to try models on, in the layout that Julia's MLDatasets gives."""

import gzip
import hashlib
import io
import math
import os
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Int

from .JLD2._atomic import replace

__all__ = ["Dataset", "Split", "digits", "mnist"]

MNIST_MIRRORS = (
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
)
# Of the decompressed bytes, which are the same however a mirror compressed them.
MNIST_SHA256 = {
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
MOST_VALUES = 2**30
"""In a file of data. That is 4 GB as float32."""
_GZIP = b"\x1f\x8b"
_TIMEOUT_SECONDS = 30


class Split(NamedTuple):
    """Images and their labels.

    Attributes:
        features: Intensities in [0, 1]. `features[:, :, 0, i].T` is image `i`, upright.
        targets: The class of each image.
    """

    features: Float32[np.ndarray, "width height 1 n"]
    targets: Int[np.ndarray, " n"]


class Dataset(NamedTuple):
    """A training set and a test set."""

    train: Split
    test: Split


def digits() -> Dataset:
    """The 8×8 digits that come with scikit-learn: the first 1437 to train on, the last 360 to test."""
    from sklearn.datasets import load_digits

    data = load_digits()
    cut = len(data.target) * 4 // 5
    return Dataset(*(_split(data.images[s], data.target[s], 16) for s in (slice(cut), slice(cut, None))))


def mnist(folder: str | os.PathLike[str] | None = None) -> Dataset:
    """MNIST's 28×28 digits, by LeCun, Cortes and Burges (CC BY-SA 3.0).

    Args:
        folder: A folder with the four IDX files under their usual names, with `-idx` or `.idx`, gzipped or
            not. It may hold other data in that format, such as Fashion-MNIST. By default MNIST is downloaded
            once into `autoencodertoolkit/mnist` under `$XDG_CACHE_HOME` or `~/.cache`.

    Raises:
        ConnectionError: If a download is needed and no mirror gives the right bytes.
        FileNotFoundError: If `folder` lacks one of the files.
        ValueError: If one of them is damaged.
    """
    root = _filled_cache() if folder is None else Path(folder).expanduser()

    def split(prefix: str) -> Split:
        images = _read_idx(root / f"{prefix}-images-idx3-ubyte", ndim=3)
        labels = _read_idx(root / f"{prefix}-labels-idx1-ubyte", ndim=1)
        if len(images) != len(labels):
            raise ValueError(f"{root} has {len(images)} {prefix} images but {len(labels)} labels")
        return _split(images, labels, 255)

    return Dataset(split("train"), split("t10k"))


def _split(images: np.ndarray, labels: np.ndarray, white: int) -> Split:
    """Turn `(n, row, column)` images into `(W, H, 1, n)`, where each image stays contiguous."""
    return Split(np.divide(images[:, None], white, dtype=np.float32).T, labels.astype(int))


def _read_idx(path: Path, ndim: int) -> np.ndarray:
    """The array of bytes in an IDX file, or in its gzipped namesake."""
    names = path.name, path.name.replace("-idx", ".idx")
    found = next((p for name in names for end in ("", ".gz") if (p := path.with_name(name + end)).is_file()), None)
    if found is None:
        raise FileNotFoundError(f"{path.parent} has neither {path.name} nor {path.name}.gz")
    with found.open("rb") as raw, gzip.open(raw) if raw.peek(2).startswith(_GZIP) else raw as file:
        try:
            magic, *shape = struct.unpack(f">{1 + ndim}I", file.read(4 * (1 + ndim)))
            size = math.prod(shape) if magic == 0x800 + ndim else -1
            if size > MOST_VALUES:
                raise ValueError(f"{found} must hold at most {MOST_VALUES:,} values, got shape {tuple(shape)}")
            data = file.read(size + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
            raise ValueError(f"{found} is damaged: {error}") from None
    if len(data) != size:
        raise ValueError(f"{found} is not a complete IDX file of bytes with {ndim} axes")
    return np.frombuffer(data, np.uint8).reshape(shape)


def _decompressed(data: bytes) -> bytes:
    """Gunzip by content, since browsers unpack a download and keep its name."""
    try:
        return gzip.decompress(data) if data.startswith(_GZIP) else data
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(str(error)) from None


def _filled_cache() -> Path:
    """The cache folder, after fetching whatever is missing or damaged in it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "autoencodertoolkit" / "mnist"
    cache.mkdir(parents=True, exist_ok=True)
    for name in MNIST_SHA256:
        path = cache / name
        if not (path.is_file() and _is_genuine(name, path.read_bytes())):
            replace(path, _from_any_mirror(name))
    return cache


def _is_genuine(name: str, data: bytes) -> bool:
    return hashlib.sha256(data).hexdigest() == MNIST_SHA256[name]


def _from_any_mirror(name: str) -> bytes:
    from http.client import HTTPException

    failures = []
    for url in (f"{mirror}{name}.gz" for mirror in MNIST_MIRRORS):
        try:
            data = _decompressed(_download(url))
        except (OSError, HTTPException, ValueError) as error:
            failures.append(f"  {url}: {error}")
            continue
        if _is_genuine(name, data):
            return data
        failures.append(f"  {url}: wrong checksum")
    advice = "If you are offline, pass a folder that holds its four IDX files to `mnist`, or use `digits()`."
    raise ConnectionError("\n".join([f"Could not download MNIST. {advice}", *failures]))


def _download(url: str) -> bytes:
    from urllib.request import urlopen

    from tqdm.auto import tqdm

    data = io.BytesIO()
    with (
        urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
        tqdm(total=response.length, desc=url.rpartition("/")[2], unit="B", unit_scale=True) as bar,
    ):
        while block := response.read(1 << 16):
            bar.update(data.write(block))
    return data.getvalue()
