"""Data as users have it gives the right result. Bad input gives a clear error and changes nothing."""

import copy
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import AEs, Flux, Random, VAEs
from tests.support import FAMILIES, SIZES, assert_same, batch, make_ae, make_vae, unchanged

pytestmark = pytest.mark.slow


def mapped(x, folder):
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r")


FORMS = {
    "float64": lambda x, _: x.astype(np.float64),
    "float16": lambda x, _: x.astype(np.float16),
    "uint8": lambda x, _: x.astype(np.uint8),
    "int64": lambda x, _: x.astype(np.int64),
    "bool": lambda x, _: x.astype(bool),
    "big-endian": lambda x, _: x.astype(">f4"),
    "list": lambda x, _: x.tolist(),
    "jax": lambda x, _: jnp.asarray(x),
    "jax bool": lambda x, _: jnp.asarray(x, bool),
    "fortran": lambda x, _: np.asfortranarray(x),
    "strided": lambda x, _: np.repeat(x[::-1], 2, 1)[::-1, ::2],
    "matrix": lambda x, _: x.view(np.matrix),
    "masked": lambda x, _: np.ma.masked_invalid(x),
    "frame": lambda x, _: pd.DataFrame(x.T).T,
    "nullable frame": lambda x, _: pd.DataFrame(x).astype("Float64"),
    "read-only map": mapped,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_data_gives_the_result_of_float32(form, tmp_path):
    x, model = (batch() > 0).astype(np.float32), make_ae()
    given, twin = FORMS[form](x, tmp_path), copy.deepcopy(model)
    for _ in range(2):
        assert_same(model(given), model(x))
    for run in (lambda m, x: AEs.train_(m, x, Flux.setup(Flux.Adam(), m), loss_return=True), fitted):
        assert run(model, given) == run(twin, x)
    assert_same(model, twin)
    assert model.encoder.encoder[0].weight.dtype == np.float32
    assert Flux.mse(given, 0 * x) == Flux.mse(x, 0 * x)


def fitted(model, x):
    return AET.fit(model, x, Flux.Adam(), epochs=1, batchsize=4, shuffle=False, progress=False).train_loss


def poisoned(value):
    x = np.ones((6, 8))
    x[2, 3] = value
    return x


X = np.ones((6, 8), np.float32)
BAD_STEPS = {
    "transposed": (lambda m, o: (m, X.T, o), ValueError, r"got \(8, 6\).*pass x.T"),
    "a frame of rows": (lambda m, o: (m, pd.DataFrame(X.T), o), ValueError, "pass x.T"),
    "empty": (lambda m, o: (m, X[:, :0], o), ValueError, "at least one sample"),
    "ragged": (lambda m, o: (m, [[1, 2], [3]], o), ValueError, "x must be a rectangular array"),
    "text": (lambda m, o: (m, X.astype(str), o), TypeError, "x must hold real numbers"),
    "complex": (lambda m, o: (m, X * 1j, o), TypeError, "x must hold real numbers"),
    "None": (lambda m, o: (m, None, o), TypeError, "x must be an array, got None"),
    "a pair in one argument": (lambda m, o: (m, (X, X), o), TypeError, "x must be an array, got tuple"),
    "a loader": (lambda m, o: (m, Flux.DataLoader(X), o), TypeError, "x must be an array, got DataLoader"),
    "NaN": (lambda m, o: (m, poisoned(np.nan), o), FloatingPointError, "data holds NaN"),
    "Inf": (lambda m, o: (m, poisoned(np.inf), o), FloatingPointError, "data holds NaN or Inf"),
    "masked": (lambda m, o: (m, np.ma.masked_equal(poisoned(9), 9), o), FloatingPointError, "data holds NaN"),
    "a target that broadcasts": (lambda m, o: (m, X, X[:, :1], o), ValueError, r"\(6, 8\), got \(6, 1\)"),
    "swapped": (lambda m, o: (m, o, X), TypeError, "opt must be the state that Flux.setup"),
    "model last": (lambda m, o: (X, m, o), TypeError, "must be of type"),
    "a bare rule": (lambda m, o: (m, X, Flux.Adam()), TypeError, "opt must be the state.*got Adam"),
    "no optimiser": (lambda m, o: (m, X), TypeError, r"required positional argument: .opt."),
    "another model's state": (
        lambda m, o: (m, X, Flux.setup(Flux.Adam(), Flux.Dense(2, 2))),
        ValueError,
        "Flux.setup on this",
    ),
}


@pytest.mark.parametrize("case", BAD_STEPS)
@pytest.mark.parametrize("family", ["AEs", "VAEs", "InfoMaxVAEs"])
def test_a_bad_step_names_its_cause_and_changes_nothing(family, case):
    arguments, error, message = BAD_STEPS[case]
    model = FAMILIES[family]()
    opt = Flux.setup(Flux.Adam(), model)
    with unchanged(model, opt), pytest.raises(error, match=message):
        getattr(AET, family).train_(*arguments(model, opt))


def raises_inside(model, x):
    raise KeyError("mine")


BAD_OPTIONS = {
    "misspelt": ({"loss_kwargs": {"betta": 1.0}}, TypeError, "betta"),
    "no dict": ({"loss_kwargs": 0.5}, TypeError, "loss_kwargs must be a dict"),
    "not a scalar": (
        {"loss_function": lambda m, x: m(x).mu},
        ValueError,
        r"loss_function must return a scalar.*\(6, 8\)",
    ),
    "no result": ({"loss_function": lambda m, x: None}, ValueError, "must return a scalar, got None"),
    "not a function": ({"loss_function": "mse"}, TypeError, "loss_function must be a function.*'mse'"),
    "own exception": ({"loss_function": raises_inside}, KeyError, "mine"),
    "finite loss, infinite gradient": (
        {
            "loss_function": lambda m, x: jnp.sqrt(
                m.encoder.mu.weight - jax.lax.stop_gradient(m.encoder.mu.weight)
            ).sum()
        },
        FloatingPointError,
        "gradient is not finite",
    ),
    "an integer for a key": ({"key": 3}, TypeError, "key must be a JAX key"),
}


@pytest.mark.parametrize("case", BAD_OPTIONS)
def test_a_bad_option_changes_nothing_and_the_next_step_works(case):
    options, error, message = BAD_OPTIONS[case]
    model = make_vae()
    opt = Flux.setup(Flux.Adam(), model)
    with unchanged(model, opt), pytest.raises(error, match=message):
        VAEs.train_(model, X, opt, **options)
    assert np.isfinite(VAEs.train_(model, X, opt, loss_return=True))


@pytest.mark.parametrize(("width", "position"), [(20, (0, 0)), (128, (-1, -1)), (300, (64, 3))])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_one_bad_element_in_a_large_gradient_is_found(value, width, position):
    layer, weight = Flux.Dense(width, width), np.full((width, width), 1e30)
    opt = Flux.setup(Flux.Descent(1e-30), layer)
    Flux.update_(opt, layer, {"weight": weight, "bias": None})
    weight[position] = value
    with unchanged(layer, opt), pytest.raises(FloatingPointError):
        Flux.update_(opt, layer, {"weight": weight, "bias": None})


def test_a_state_for_other_widths_names_the_array():
    other = AET.Encoder(6, 2, [7], [Flux.tanh], Flux.identity) * AET.Decoder(*SIZES)
    with pytest.raises(ValueError, match=r"encoder.encoder.layers\[0\].weight the model has shape \(5, 6\)"):
        AEs.train_(make_ae(), X, Flux.setup(Flux.Adam(), other))


def test_train_refuses_another_family_and_a_transformation():
    model = make_ae()
    opt = Flux.setup(Flux.Adam(), model)
    with pytest.raises(TypeError, match="model must be of type VAE, got AE"):
        VAEs.train_(model, X, opt)
    with unchanged(model), pytest.raises(RuntimeError, match="cannot run under jit"):
        jax.jit(lambda x: AEs.train_(model, x, opt))(X)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_ctrl_c_at_any_moment_leaves_a_whole_step():
    model = AET.Encoder(6, 2, [128, 128], [Flux.tanh] * 2, Flux.identity) * AET.Decoder(*SIZES)
    opt, x = Flux.setup(Flux.Adam(1e-3, (0.9, 0.99999)), model), batch()
    twin, twin_opt = copy.deepcopy((model, opt))
    AEs.train_(model, x, opt)

    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in Random.rand(150):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 1e-5 + float(delay) / 1000)
                for _ in range(10_000):
                    AEs.train_(model, x, opt)
    finally:
        signal.signal(signal.SIGALRM, previous)

    _, beta_t = opt.encoder.encoder.layers[0].bias.state[2]
    for _ in range(round(np.log(float(beta_t)) / np.log(float(np.float32(0.99999)))) - 1):
        AEs.train_(twin, x, twin_opt)
    assert_same((model, opt), (twin, twin_opt))
