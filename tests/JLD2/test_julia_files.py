"""Julia's types beyond the recorded models, from the files of `data/write.jl`."""

import bz2
import datetime
import operator
import pickle
import struct
from collections import OrderedDict
from decimal import Decimal

import cramjam
import h5py
import jax.numpy as jnp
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


OTHERS = {
    "ordered": OrderedDict(c=1, b=3),
    "wide": (-2) ** 101,
    "precise": Decimal("0.5"),
    "pi": np.pi,
    "time": datetime.time(1, 2, 3, 4000),
    "period": np.timedelta64(5, "h"),
    "ancient": np.datetime64("-0044-03-15"),
    "static": np.array([[1, 3], [2, 4]]),
    "hermitian": np.array([[1, 2j], [0 - 2j, 4]]),
    "lower": np.array([[1, 0], [3, 4]]),
    "by_identity": [(np.zeros(1), 1)] * 2,
    "confusable": [("a", 1)] * 2,
    "by_vector": {(1, 2): 3.0},
    "types": ("Core.Float32", "Core.Array{Core.Int64, 1}", "Union{Nothing, Int64}", "Core.AbstractArray"),
    "mixed": [1j, 2j],
}


@pytest.mark.parametrize("key", OTHERS)
def test_value_of_a_library(key):
    assert_same(JLD2.load(DATA / "others.jld2", key), OTHERS[key])


def test_odd_structs():
    saved = JLD2.load(DATA / "others.jld2")
    assert (repr(saved["colour"]), repr(saved["spellings"])) == ("Colour(value=1)", "Spellings(mu=1, mu_=2)")
    assert saved["sparse"].toarray().tolist() == [0, 1.5, 0]
    assert saved["composed"].name == "Base.ComposedFunction{Base.#exp, Base.#sum}"
    [leaf] = saved["tree"].children
    assert (leaf.name, leaf.parent.name) == ("leaf", "root")
    assert leaf.parent.target is saved["tree"]


@pytest.mark.slow
def test_a_run_of_flux_0_16_resumes_with_its_own_layer_norm():
    saved = JLD2.load(DATA / "flux_0_16.jld2")
    model, x = saved["model"], saved["x"]
    np.testing.assert_allclose(model(x), saved["output"], atol=1e-5)
    as_0_14 = JLD2.load(DATA / "flux_0_16.jld2", "model", flux="0.14")
    assert np.abs(as_0_14(x) - saved["output"]).max() > 1e-3
    Flux.loadmodel_(model, saved["model_state"])
    Flux.update_(saved["opt"], model, Flux.gradient(lambda m: (m(x) ** 2).sum(), model)[0])
    np.testing.assert_allclose(model(x), saved["next_output"], atol=1e-4)


@pytest.mark.slow
def test_every_rule_of_optimisers_0_4_resumes():
    saved = JLD2.load(DATA / "rules_0_4.jld2")
    assert len(saved) == 21
    for name, (opt, weight, want) in saved.items():
        layer = {"weight": jnp.asarray(weight)}
        Flux.update_(opt, layer, {"weight": np.float32([0.5, 3])})
        np.testing.assert_allclose(layer["weight"], want, rtol=1e-5, err_msg=name)


def test_compressed_arrays():
    saved = JLD2.load(DATA / "julia_compressed.jld2")
    cube = np.arange(1, 6001).reshape(10, 20, 30, order="F")
    assert_same(saved, {"square": SQUARE, "cube": cube, "pairs": [(1, 2.5)], "bools": np.array([True])})


def lz4_blocks(data, step):
    """The format of HDF5's plugin, in which a block that does not shrink is stored as it is."""
    blocks = [data[start : start + step] for start in range(0, len(data), step)]
    blocks = [min(block, bytes(cramjam.lz4.compress_block(block, store_size=False)), key=len) for block in blocks]
    return struct.pack(">QI", len(data), step) + b"".join(struct.pack(">I", len(block)) + block for block in blocks)


def compressed(path, number, chunk, shape, dtype):
    JLD2.jldsave(path)
    with h5py.File(path, "r+", libver=("v110", "v110")) as file:
        options = {"chunks": shape[::-1], "compression": number, "allow_unknown_filter": True}
        file.create_dataset("matrix", shape[::-1], dtype, **options).id.write_direct_chunk((0, 0), bytes(chunk))
    return JLD2.load(path, "matrix")


@pytest.mark.parametrize(
    ("number", "compress"),
    [
        (307, bz2.compress),
        (32015, cramjam.zstd.compress),
        (32004, cramjam.lz4.compress),
        (32004, lambda data: lz4_blocks(data, 2**30)),
        (32004, lambda data: lz4_blocks(data, 1000)),
    ],
)
def test_filters(tmp_path, number, compress):
    matrix = np.zeros((500, 1000), np.float32)  # which shrinks further than deflate can make it
    matrix[:250, 0] = np.random.default_rng(0).random(250)
    assert_same(compressed(tmp_path / "file.jld2", number, compress(matrix.T.tobytes()), matrix.shape, "f4"), matrix)


def test_compressed_data_may_not_declare_any_size(tmp_path):
    with pytest.raises(JLD2.JLD2Error, match="too many to unpack"):
        compressed(tmp_path / "file.jld2", 32015, cramjam.zstd.compress(bytes(100)), (2**15, 2**15), "u1")


def test_shuffle_and_deflate_of_jld2_0_6():
    assert JLD2.load(DATA / "shuffle.jld2", "w").tolist() == [[1, 2, 3], [4, 5, 6]]


def test_adamw_of_optimisers_0_4_resumes():
    """AdamW(0.1, (0.9, 0.999), 0.5) after one step. By hand: w - 0.1 (sign g + 0.5 w)."""
    opt, state = JLD2.load(DATA / "adamw.jld2", "opt", "model_state")
    model = Flux.loadmodel_(Flux.Dense(2, 1), state)
    Flux.update_(opt, model, {"weight": np.float32([[1, -1]]), "bias": np.float32([1])})
    np.testing.assert_allclose(model.weight, [[0.7075, 2.0]], atol=1e-5)
    assert_same(opt.weight.rule, Flux.AdamW(0.1, (0.9, 0.999), 0.5, couple=True))


def test_any_struct_is_a_record_with_its_name():
    mine = JLD2.load(PATH, "mine")
    for same in mine, pickle.loads(pickle.dumps(mine)):
        assert (repr(same), same.julia_type, same.x, same["x"]) == ("Mine(x=1)", "Main.Mine", 1, 1)


def test_an_unknown_activation_is_missing_until_it_is_supplied():
    layer = JLD2.load(PATH, "mystery")
    assert layer.weight.tolist() == MATRIX.tolist()
    with pytest.raises(JLD2.JLD2Error, match=r'functions=\{"NNlib\.#mystery": lambda x: \.\.\.\}'):
        layer([1, 0, 0])
    assert JLD2.load(PATH, "mystery", functions={"NNlib.#mystery": operator.neg})([1, 0, 0]).tolist() == [-1, -4]


def test_a_model_with_a_closure_gives_its_weights_to_a_new_one():
    """The file holds Chain(Dense([1 2; 3 4], [5, 6]), x -> 2x)."""
    model = Flux.loadmodel_(Flux.Chain(Flux.Dense(2, 2), lambda v: 2 * v), JLD2.load(DATA / "closure.jld2", "model"))
    assert model([1, 0]).tolist() == [12, 18]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"functions": [abs]}, "functions must be a dict"),
        ({"functions": {"f": 1}}, "'f'"),
        ({"flux": 0.15}, "flux must"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        JLD2.load(PATH, **options)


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
    dense = Struct(
        Type("Flux.Dense", (Type("NNlib.#elu"), Type("Core.Array"), Type("Core.Bool"))),
        {"weight": MATRIX.copy(), "bias": False},
    )
    assert_same(Rebuilder({}, str).entry(dense, from_julia=True), Flux.Dense(MATRIX, False, Flux.elu))


def test_missing_entry_lists_the_others():
    with pytest.raises(KeyError, match=r"'a/x'.*\['b', 'd'\]|'a/x'.*\['d', 'b'\]"):
        JLD2.load(PATH, "a/x")
