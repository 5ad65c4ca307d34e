"""What `save` writes, `load` gives back."""

import copy
import datetime
import operator
import subprocess
import sys
import tracemalloc
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2, Flux, Random
from autoencodertoolkit.JLD2 import _table
from tests.JLD2.data import format_1_more
from tests.JLD2.helpers import DATA, assert_same, families, outputs

DTYPES = st.sampled_from(["?", "u1", "u4", "i4", "i8", "f2", "f4", "f8", "c8", "c16"]).map(np.dtype)
LEAVES = st.one_of(
    st.none() | st.booleans() | st.integers() | st.floats() | st.complex_numbers() | st.text() | st.binary(),
    npst.arrays(DTYPES, npst.array_shapes(min_dims=0, min_side=0, max_side=3)),
    DTYPES.flatmap(npst.from_dtype),
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=8,
)
RULES = [
    Flux.OptimiserChain(Flux.ClipNorm(), Flux.Adam())
    if cls is Flux.OptimiserChain
    else cls(*[2][: cls is Flux.AccumGrad])
    for name, cls in _table.CLASSES.items()
    if name.startswith("Optimisers.")
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "file.jld2"


def again(path, value):
    JLD2.jldsave(path, value=value)
    return JLD2.load(path, "value")


@pytest.mark.slow
@settings(max_examples=100, deadline=None)
@given(value=VALUES)
def test_plain_values(path, value):
    assert_same(again(path, value), value)


@pytest.mark.slow
@pytest.mark.parametrize(
    "value",
    [
        [range(1, 9, 2), {1, "a"}, 2**70, [2**63, 1], [2**64, 2**65], [0.5] * 10_000, [np.float32(1)] * 3],
        {"": 1, ".": 2, "a/b": 3, "%41": 4, "value": 5, "\0": "\0", "_types": 6},
        [Fraction(1, 3), Fraction(2**70, 3), range(0), range(9, 2, -2), set(), [1j], np.array("a"), np.array(None)],
        [datetime.date(2024, 2, 29), datetime.datetime(1, 1, 1), datetime.datetime(2024, 2, 29, 1, 2, 3, 4)],
        [(1j,) * 11, (None,) * 11, (1, "a") * 3000, AET.record(**{f"k{i}": i for i in range(1100)}), "x" * 100_000],
        [{None}, {None: None}, {(): (None, ())}, {"f": jax.nn.relu, "g": Flux.relu}, ((jax.nn.relu,), Flux.relu)],
        {(1, 2): AET.record(mu=1, value=None)},
        [jnp.ones((2, 3)), jnp.uint32(7), jnp.zeros((0, 2), bool)],
        [np.array([["a"], ["bc"]]), np.array([1, "a", None], object), np.arange(24).reshape(2, 3, 4)[:, ::2].T],
        [np.arange(300 * 1024, dtype="f4").reshape(shape) for shape in [(1024, 300), (3, 100, 1024), -1]],
    ],
)
def test_awkward_values(path, value):
    assert_same(again(path, value), value)


def test_a_sparse_matrix(path):
    matrix = scipy.sparse.coo_array(([1.0, 2.0, 3.0], ([0, 0, 2], [1, 1, 0])), (3, 4))
    assert_same(again(path, matrix).toarray(), matrix.toarray())


def test_order_is_kept(path):
    entries = {name: dict.fromkeys("zyxwvutsrqponm", 1) for name in "qwertyuiopasd"}
    JLD2.save(path, entries)
    saved = JLD2.load(path)
    assert (list(saved), list(saved["q"])) == (list(entries), list(entries["q"]))


def test_models_and_their_states(path):
    layers = Flux.Chain(
        conv=Flux.Conv((3, 2), (2, 4), jax.nn.relu, stride=2, pad=Flux.SamePad(), groups=2, bias=False),
        back=Flux.ConvTranspose((3,), (1, 2), outpad=1, stride=2),
        norms=Flux.Chain(Flux.BatchNorm(2, affine=False), Flux.LayerNorm(2, Flux.gelu), Flux.Dropout(0.1, dims=3)),
        odd=Flux.Chain(Flux.LayerNorm(2, jax.nn.elu, affine=False, eps=1 / 3, flux="0.15"), Flux.AlphaDropout(0.1)),
        pools=Flux.Parallel(operator.add, Flux.MeanPool((2,)), Flux.AdaptiveMaxPool((1,)), Flux.Upsample(2)),
        skip=Flux.SkipConnection(Flux.Scale(2), Flux.vcat),
        ours=Flux.Chain(AET.Reshape(2, -1), AET.Flatten(), AET.ActivationOverDims(Flux.softmax, 1)),
    )
    models = [layers, *families().values()]
    for value in models, [Flux.state(model) for model in models]:
        assert_same(again(path, value), value)


def test_every_function_of_the_table(path):
    functions = list(_table.FUNCTIONS.values())
    assert again(path, functions) == functions


def test_sharing_is_kept_and_not_invented(path):
    layer = Flux.Dense(2, 2)
    twin = copy.copy(layer)
    chain, alone = again(path, (Flux.Chain(layer, layer, twin), layer))
    assert chain[0] is chain[1] is alone
    assert chain[2] is not alone


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)
def test_state_of_every_rule(path, rule):
    opt = Flux.setup(rule, Flux.Dense(2, 2))
    Flux.freeze_(opt.bias)
    loaded = again(path, opt)
    assert_same(Flux.state(loaded), Flux.state(opt))
    assert_same(loaded.weight.rule, opt.weight.rule)


@pytest.mark.slow
def test_resumed_run_equals_an_unbroken_one(path):
    model, x = families()["vae"], Random.randn(3, 8)
    opt = Flux.setup(Flux.AdamW(0.01), model)

    def train(model, opt):
        Random.seed_(0)
        return [AET.train_(model, x, opt, loss_return=True) for _ in range(3)], model, Flux.state(opt)

    train(model, opt)
    resumed = again(path, (model, opt))
    assert_same(train(*resumed), train(model, opt))


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_every_format_version_loads(version):
    saved = JLD2.load(DATA / f"format_{version}.jld2")
    models, x = saved["models"], saved["x"]
    assert {k: type(model) for k, model in models.items()} == {k: type(m) for k, m in families().items()}
    for name, output in outputs(models, x).items():
        np.testing.assert_allclose(output, saved["outputs"][name], atol=1e-5)
    assert (models["hvae"].exact_dynamics, models["rhvae"].T) == (True, 0.8)
    assert saved["run/notes"] == {"epoch": 3, "losses": [0.5, 0.25], 1: None}
    assert_same(saved["state"], Flux.state(models["ae"]))
    AET.train_(models["ae"], x, saved["opt"])
    np.testing.assert_allclose(models["ae"](x).decoder, saved["after_next_step"], atol=1e-5)


def test_every_kind_of_value_of_format_version_1():
    saved = JLD2.load(DATA / "format_1_more.jld2")
    for key, value in format_1_more.values().items():
        assert_same(saved[key], value)
    assert saved["layers"][0] is saved["layers"][1]
    for name, model in families().items():
        assert_same(Flux.state(Flux.loadmodel_(model, saved["states"][name])), Flux.state(saved["models"][name]))


def test_result_is_independent_of_the_file(path):
    JLD2.jldsave(path, x=np.ones(10**6))
    saved = JLD2.load(path)
    path.write_bytes(b"")
    saved["x"] += 1
    assert (saved["x"] == 2).all()


def test_model_and_state_are_held_once(path):
    model = Flux.Dense(np.ones((1000, 8000), np.float32))
    JLD2.jldsave(path, state=Flux.state(model), model=model)
    tracemalloc.start()
    saved = JLD2.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * model.weight.nbytes
    assert saved["model"].weight is saved["state"].weight


class Dense(Flux.Dense):
    """A user's class under one of our names."""


@pytest.mark.parametrize(
    "value",
    [
        Flux.Chain(lambda x: x),
        Flux.Dense(1, 1, np.tanh),
        Dense(1, 1),
        optax.adam(0.1),
        Flux.setup(optax.sgd(1), Flux.Dense(1, 1)),
    ],
)
def test_code_is_refused(path, value):
    JLD2.jldsave(path, old=1)
    with pytest.raises(TypeError, match=r"cannot save 'value.*Flux\.state"):
        again(path, value)
    assert JLD2.load(path) == {"old": 1}


def test_bad_arguments(path):
    loop = []
    loop.append(loop)
    for entries, error, message in [
        ({"a": loop}, ValueError, "contains itself"),
        ({"a": 1, "a/b": 2}, ValueError, "inside another"),
        ({"a//b": 1}, ValueError, "cannot name"),
        ({1: 1}, TypeError, "must be a string"),
        ({"a": jax.random.key(0)}, TypeError, "dtype key"),
        ([1], TypeError, "must be a dict"),
    ]:
        with pytest.raises(error, match=message):
            JLD2.save(path, entries)
    with pytest.raises(FileNotFoundError, match=r"absent.file\.jld2"):
        JLD2.jldsave(path.parent / "absent" / "file.jld2")


@pytest.mark.slow
def test_import_leaves_h5py_alone():
    code = "import sys, autoencodertoolkit.JLD2, autoencodertoolkit.datasets; sys.exit('h5py' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_labels_of_a_table_are_refused_with_a_remedy_that_works(tmp_path):
    columns = pd.Index(["dose", "growth"])
    with pytest.raises(TypeError, match=r"cannot save 'columns'.*np\.asarray"):
        JLD2.jldsave(tmp_path / "table.jld2", columns=columns)
    JLD2.jldsave(tmp_path / "table.jld2", columns=np.asarray(columns))
    assert JLD2.load(tmp_path / "table.jld2", "columns").tolist() == ["dose", "growth"]
