"""States, devices and batches."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoencodertoolkit import Flux
from autoencodertoolkit.Flux import Chain, ConvTranspose, Dense
from tests.support import assert_same, batch, make_rhvae, unchanged


def test_a_state_has_julias_keys():
    assert Flux.state(Dense(2, 2, bias=False))[1:] == (False, ())
    assert Flux.state(make_rhvae())._fields == ("vae", "metric_chain")
    assert Flux.state(Flux.BatchNorm(1)).σ2.tolist() == [1]


@pytest.mark.parametrize("has_outpad", [True, False])
def test_states_of_other_flux_versions_load(has_outpad):
    layer, source = ConvTranspose((3,), (1, 2)), ConvTranspose((3,), (1, 2))
    state = {key: value for key, value in Flux.state(source)._asdict().items() if has_outpad or key != "outpad"}
    assert_same(Flux.loadmodel_(layer, state), source)


def test_a_state_without_a_bias_zeroes_the_bias():
    assert not Flux.loadmodel_(Dense(np.eye(2), np.ones(2)), Dense(2, 2, bias=False)).bias.any()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: Chain(Dense(2, 3), Dense(3, 5)), r"layers\[1\].weight must have shape \(4, 3\), got \(5, 3\)"),
        (lambda: Chain(Dense(2, 3)), r"entries \(0, 1\) at layers"),
        (lambda: Chain(Dense(2, 3), Flux.BatchNorm(3)), r"at layers\[1\]"),
        (
            lambda: Chain(Dense(2, 3), Dense(np.ones((4, 3)), np.ones(4))),
            r"array at layers\[1\].bias, where the model has none",
        ),
        (lambda: {"model_state": Flux.state(Dense(2, 3))}, r"entries \('layers',\) at the top, got \('model_state',\)"),
    ],
)
def test_a_state_that_does_not_fit_names_the_layer_and_changes_nothing(source, message):
    model = Chain(Dense(2, 3), Dense(3, 4, bias=False))
    with unchanged(model), pytest.raises(ValueError, match=message):
        Flux.loadmodel_(model, source())


def test_a_shared_layer_refuses_two_values():
    with pytest.raises(ValueError, match="shared layer"):
        Flux.loadmodel_(Chain(*[Dense(2, 2)] * 2), Chain(Dense(2, 2), Dense(2, 2)))


def test_without_an_accelerator_gpu_returns_its_argument():
    model, x = Flux.gpu(Dense(2, 2)), Flux.gpu(batch())
    assert Flux.gpu(model) is model and Flux.gpu(x) is x
    assert_same(Flux.cpu(model), model)
    assert Flux.f32([1, 2]).dtype == np.float32 and Flux.f64(batch()).dtype == np.float64


@pytest.mark.parametrize(("partial", "sizes"), [(True, [5, 5, 2]), (False, [5, 5])])
def test_the_last_batch(partial, sizes):
    loader = Flux.DataLoader(np.arange(12)[None], batchsize=5, shuffle=True, partial=partial)
    first, second = np.hstack(list(loader))[0], np.hstack(list(loader))[0]
    assert [x.shape[1] for x in loader] == sizes and len(loader) == len(sizes)
    assert len(set(first)) == sum(sizes) and first.tolist() != second.tolist()


@given(n=st.integers(1, 40), batchsize=st.integers(1, 50))
def test_the_parts_of_a_pair_stay_together(n, batchsize):
    data = {"y": np.arange(n), "x": np.arange(n) * np.ones((2, 3, 1))}
    batches = list(Flux.DataLoader(data, batchsize=batchsize, shuffle=True))
    assert all(list(b) == ["y", "x"] and (b["x"] == b["y"]).all() for b in batches)
    assert sorted(np.hstack([b["y"] for b in batches])) == list(range(n))


def test_a_loader_refuses_parts_of_different_lengths():
    with pytest.raises(ValueError, match=r"same number of samples.*\(6, 8\), \(6, 7\)"):
        Flux.DataLoader((batch(8), batch(7)))


def test_splitobs_partitions_the_samples():
    parts = Flux.splitobs(range(100), at=(0.5, 0.3), shuffle=True)
    assert [len(part) for part in parts] == [50, 30, 20] and sorted(np.hstack(parts)) == list(range(100))
    (x, y), _ = Flux.splitobs((batch(10), np.arange(10)), at=0.7)
    assert x.shape == (6, 7) and y.tolist() == list(range(7))


def test_one_hot_codes_round_trip():
    hot = Flux.onehotbatch("cabz", "abc", "a")
    assert hot.shape == (3, 4) and "".join(Flux.onecold(hot, "abc")) == "caba" and Flux.onecold(hot)[0] == 2
    with pytest.raises(ValueError, match="got 7"):
        Flux.onehotbatch([1, 7], range(3))


def test_a_large_array_gives_its_current_samples_in_every_pass():
    x = np.arange(300 * 2 * 1000, dtype=np.float32).reshape(300, 2, 1000)
    loader = Flux.DataLoader(x, batchsize=300, shuffle=True)
    for _ in range(2):
        joined = np.concatenate(list(loader), axis=-1)
        assert_same(joined[..., np.argsort(joined[0, 0])], x)
        x *= 2
