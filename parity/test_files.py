"""The JLD2 files that Julia wrote, as `files.jl` describes them."""

from pathlib import Path

import jax
import numpy as np
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2, AEs, Flux, RHVAEs
from tests.JLD2.helpers import assert_same

FOLDER = Path(__file__).parent / "recordings" / "jld2"
MODELS = sorted({path.stem for path in FOLDER.glob("*.jld2")} - {"values", "ae_closure"})


def load(name):
    return JLD2.load(FOLDER / f"{name}.jld2")


def agree(got, want, tol=1e-5):
    assert got.shape == want.shape
    assert np.abs(got - want).max() <= tol * max(1, np.abs(want).max())


def output(model, x):
    if isinstance(model, AEs.AE):
        return model(x).decoder
    if hasattr(model, "z_init"):
        return model(x)
    vae = getattr(model, "vae", model)
    return vae.decoder(vae.encoder(x).mu)[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_model_gives_its_stored_output(name, tmp_path):
    saved = load(name)
    model, x, want = saved["model"], saved["input"], saved["output"]
    agree(output(model, x), want)

    JLD2.save(tmp_path / "again.jld2", saved)
    again = JLD2.load(tmp_path / "again.jld2")
    assert np.array_equal(output(again["model"], x), output(model, x))

    zeros = jax.tree.map(lambda leaf: 0 * leaf if np.ndim(leaf) else leaf, Flux.state(model))
    for state in saved["model_state"], again["model_state"]:
        Flux.loadmodel_(model, zeros)
        assert not np.allclose(output(model, x), want)
        agree(output(Flux.loadmodel_(model, state), x), want)


def test_float64_follows_jax():
    assert load("ae_float64")["model"].encoder.encoder[0].weight.dtype == np.float32
    with jax.enable_x64():
        saved = load("ae_float64")
        agree(saved["model"](saved["input"]).decoder, saved["output"], tol=1e-12)


def test_metric_and_critic():
    rhvae, infomax = load("rhvae"), load("infomaxvae")
    agree(RHVAEs.G_inv(rhvae["z"], rhvae["model"]), rhvae["G_inv"])
    agree(infomax["model"].mi(infomax["input"], infomax["z"]), infomax["mi"])


def test_a_model_with_a_closure_has_a_state_too():
    saved = load("ae_closure")
    state = saved["model_state"]
    (latent, size), hidden = state.encoder.encoder.layers[0].weight.shape, state.decoder.decoder.layers[0].bias.size
    encoder = AET.Encoder(Flux.Chain(Flux.Dense(size, latent), lambda v: 2 * v))
    decoder = AET.Decoder(Flux.Chain(Flux.Dense(latent, hidden, Flux.tanh), Flux.Dense(hidden, size)))
    agree(output(Flux.loadmodel_(encoder * decoder, state), saved["input"]), saved["output"])


@pytest.mark.slow
def test_optimiser_takes_julias_next_step():
    saved = load("ae_optimiser")
    AEs.train_(saved["model"], saved["input"], saved["opt"])
    agree(output(saved["model"], saved["input"]), saved["output_after_one_more_step"])


def test_plain_values():
    expected = {
        "epoch": 12,
        "loss": np.float32(0.5),
        "rate": 1e-3,
        "done": True,
        "name": "β-run",
        "tag": "central",
        "absent": None,
        "indices": np.array([3, 1, 2]),
        "losses": np.float32([3, 2, 1]),
        "matrix": np.float32([[1, 2, 3], [4, 5, 6]]),
        "cube": np.arange(1.0, 25).reshape(2, 3, 4, order="F"),
        "mask": np.array([False, True, True]),
        "labels": ["a", "b"],
        "ragged": [np.array([1.0]), np.array([2.0, 3.0])],
        "empty": np.float32([]),
        "span": np.arange(1, 5),
        "pair": (1, 2.5),
        "options": (10, np.float32(1e-3)),
        "table": {"a": 1, "b": 2},
        "symbols": {"μ": np.array([1.0, 2.0])},
    }
    values = load("values")
    assert (values["options"].K, values["options"].ϵ) == expected["options"]
    values["options"] = tuple(values["options"])
    assert_same(values, expected)
