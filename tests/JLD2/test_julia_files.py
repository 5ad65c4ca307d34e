"""Julia's types beyond the recorded models, from the files of `data/write.jl`."""

import bz2

import h5py
import numpy as np
import pytest

from autoencodertoolkit import JLD2, Flux, record
from autoencodertoolkit.JLD2._format import Struct, Type
from autoencodertoolkit.JLD2._rebuilder import Rebuilder
from tests.JLD2.helpers import DATA, assert_same

PATH = DATA / "julia.jld2"
MATRIX = np.float32([[1, 2, 3], [4, 5, 6]])
SQUARE = Flux.Dense([[1, 2], [3, 4]])
EXPECTED = {
    "a/b/c": 1,
    "a": {"b": {"c": 1}, "d": 2.5},
    "blank": "",
    "blanks": ["", "x"],
    "letter": "β",
    "bits": np.arange(1, 71).reshape(7, 10, order="F") % 3 == 0,
    "bools": np.array([True, False]),
    "no_rows": np.zeros((0, 3), np.float32),
    "no_axes": np.array(2.0),
    "complex": np.array([1 + 2j]),
    "big": -(2**70),
    "half": np.float16([1.5]),
    "stepped": np.array([9, 7, 5, 3]),
    "floats": np.array([0, 0.1, 0.2, 0.3]),
    "linear": np.array([0, 0.5, 1]),
    "upto": np.array([1, 2]),
    "adjoint": MATRIX.T,
    "row": np.array([[1, 2]]),
    "view": MATRIX[:, [2, 0]],
    "view_row": MATRIX[1, 1:],
    "view_flat": np.float32([4, 2]),
    "reshaped": np.array([[1, 3, 5], [2, 4, 6]]),
    "permuted": MATRIX.T,
    "diagonal": np.diag([1, 2]),
    "gaps": [1.5, None],
    "nothings": [None, None],
    "unset": [None],
    "anything": [1, "a", (2, "b")],
    "long": tuple(range(1, 13)),
    "ghosts": record(a=None, b=(), c=record(d=(), e=None)),
    "records": [record(a=1, b="x"), record(a=2, b="y")],
    "words": np.array([["a", "b"], ["c", "d"]], object),
    "set": {1},
    "nested": {1: {"k": np.array([1.0])}, 2: None},
    "no_keys": {},
    "listed": Flux.Chain(SQUARE, Flux.relu),
    "hollow": Flux.Dense(3, 0, Flux.sigmoid),
    "branches": Flux.Parallel(Flux.vcat, left=SQUARE, right=Flux.relu),
    "stateless": Flux.Chain(Flux.GlobalMeanPool(), Flux.flatten),
    "pooling": Flux.Chain(Flux.Upsample(2), Flux.MaxPool((2, 2))),
}


@pytest.mark.parametrize("key", EXPECTED)
def test_value(key):
    assert_same(JLD2.load(PATH, key), EXPECTED[key])


def test_compressed_arrays():
    saved = JLD2.load(DATA / "julia_compressed.jld2")
    cube = np.arange(1, 6001).reshape(10, 20, 30, order="F")
    assert_same(saved, {"square": SQUARE, "cube": cube, "pairs": [(1, 2.5)], "bools": np.array([True])})


def test_bzip2(tmp_path):
    JLD2.jldsave(path := tmp_path / "file.jld2")
    with h5py.File(path, "r+", libver=("v110", "v110")) as file:
        options = {"chunks": (3, 2), "compression": 307, "allow_unknown_filter": True}
        dataset = file.create_dataset("matrix", (3, 2), "f4", **options)
        dataset.id.write_direct_chunk((0, 0), bz2.compress(MATRIX.T.tobytes()))
    assert_same(JLD2.load(path, "matrix"), MATRIX)


def test_layers_compute():
    square, normed = JLD2.load(PATH, "square", "normed")
    assert square([1, 0]).tolist() == [1, 3]
    np.testing.assert_allclose(normed([[-1], [1]]), [[-1], [3]], atol=1e-4)


def test_shared_layer_and_frozen_leaf_resume():
    model, opt = JLD2.load(PATH, "shared", "shared_opt")
    assert model[0] is model[1]
    Flux.update_(opt, model, Flux.gradient(lambda m: m(np.ones(2)).sum(), model)[0])
    # The gradient is clipped to 1, so the velocity stays 1.
    assert model[0].weight.tolist() == [[0, 1], [2, 3]]
    assert model[0].bias.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("mine", r"Main\.Mine.*model_state"),
        ("mystery", r"NNlib\.#mystery.*model_state"),
        ("cycle", "cycle"),
        ("endless", "declares 1000000000000000 elements"),
    ],
)
def test_unreadable_entry_fails_alone(key, message):
    saved = JLD2.load(PATH)
    assert key in saved
    assert saved["a/d"] == 2.5
    for ask in (lambda: saved[key], lambda: saved.get(key), lambda: JLD2.load(PATH, key)):
        with pytest.raises(JLD2.JLD2Error, match=message):
            ask()


def test_activation_of_an_old_file_comes_from_the_type():
    dense = Struct(Type("Flux.Dense", (Type("NNlib.#elu"),)), {"weight": MATRIX.copy(), "bias": False})
    assert_same(Rebuilder(from_julia=True).entry(dense), Flux.Dense(MATRIX, False, Flux.elu))


def test_missing_entry_lists_the_others():
    with pytest.raises(KeyError, match=r"'a/x'.*\['b', 'd'\]|'a/x'.*\['d', 'b'\]"):
        JLD2.load(PATH, "a/x")
