"""The digits, and MNIST from a folder or from a local server."""

import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from sklearn.datasets import load_digits

from autoencodertoolkit import datasets

IMAGES = np.arange(24, dtype=np.uint8).reshape(4, 2, 3) * 11
LABELS = np.uint8([3, 1, 4, 1])


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


FILES = dict(zip(datasets.MNIST_SHA256, map(idx, [IMAGES, LABELS, IMAGES[:1], LABELS[:1]]), strict=True))


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "good").mkdir()
    for name, data in FILES.items():
        (folder / f"{name}.gz").write_bytes(gzip.compress(data))
    return folder


@pytest.fixture
def server(folder, tmp_path, monkeypatch):
    """Two mirrors, of which the first has nothing."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        mirrors = [f"http://127.0.0.1:{server.server_port}/{name}/" for name in ("bad", "good")]
        monkeypatch.setattr(datasets, "MNIST_MIRRORS", mirrors)
        monkeypatch.setattr(datasets, "MNIST_SHA256", {k: hashlib.sha256(v).hexdigest() for k, v in FILES.items()})
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def go_offline(server):
    server.shutdown()
    server.server_close()


def check(data):
    assert (data.train.features.shape, data.test.features.shape) == ((3, 2, 1, 4), (3, 2, 1, 1))
    assert (data.train.features.dtype, data.train.targets.dtype) == (np.float32, int)
    assert np.array_equal(data.train.features[:, :, 0, 2].T, IMAGES[2] / np.float32(255))
    assert data.train.targets.tolist() == [3, 1, 4, 1]


def test_digits():
    (train, test), source = datasets.digits(), load_digits()
    assert (train.features.shape, test.features.shape) == ((8, 8, 1, 1437), (8, 8, 1, 360))
    assert (train.features.dtype, train.features.min(), train.features.max()) == (np.float32, 0, 1)
    assert np.array_equal(test.features[:, :, 0, -1].T, source.images[-1] / 16)
    assert np.array_equal(np.concatenate([train.targets, test.targets]), source.target)


def test_folder_gzipped_or_not(folder):
    check(datasets.mnist(folder))
    for name, data in FILES.items():
        (folder / f"{name}.gz").unlink()
        with pytest.raises(FileNotFoundError, match=name):
            datasets.mnist(folder)
        (folder / name).write_bytes(data)
    check(datasets.mnist(str(folder)))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "damaged"),
        (gzip.compress(idx(IMAGES))[:-9], "damaged"),
        (idx(IMAGES)[:-1], "not a complete IDX file"),
        (b"<html>" * 9, "not a complete IDX file"),
        (idx(IMAGES[:3]), "3 train images but 4 labels"),
    ],
    ids=["empty", "cut gzip", "cut", "web page", "too few"],
)
def test_damaged_folder(folder, data, message):
    (folder / "train-images-idx3-ubyte.gz").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        datasets.mnist(folder)


def test_download_is_cached_and_repaired(server, tmp_path, capsys):
    check(datasets.mnist())
    assert "100%" in capsys.readouterr().err
    (tmp_path / "cache/autoencodertoolkit/mnist/train-labels-idx1-ubyte").write_bytes(idx(LABELS[::-1]))
    check(datasets.mnist())
    go_offline(server)
    check(datasets.mnist())


def test_wrong_bytes_are_not_kept(server, folder, tmp_path):
    (folder / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES + 1)))
    with pytest.raises(ConnectionError, match=r"(?s)404.*wrong checksum"):
        datasets.mnist()
    assert not list((tmp_path / "cache/autoencodertoolkit/mnist").iterdir())


def test_offline(server):
    go_offline(server)
    with pytest.raises(ConnectionError, match="offline, pass a folder"):
        datasets.mnist()
