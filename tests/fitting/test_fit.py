"""`fit` is a loop of `train_`, with validation, early stopping and checkpoints."""

import copy
import signal
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2, AEs, Flux, Random, VAEs
from tests.support import FAMILIES, SIZES, assert_same, batch, compilations, make_ae, make_vae, unchanged

pytestmark = pytest.mark.slow


def fit(model, data, opt=None, **options):
    return AET.fit(model, data, opt or Flux.Adam(0.01), **{"epochs": 2, "batchsize": 8, "progress": False} | options)


@pytest.mark.parametrize("family", FAMILIES)
def test_fit_equals_a_loop_of_train(family):
    model, x = FAMILIES[family](), batch(24)
    twin = copy.deepcopy(model)
    Random.seed_(1)
    history = fit(model, x)
    Random.seed_(1)
    opt, loader, train_ = (
        Flux.setup(Flux.Adam(0.01), twin),
        Flux.DataLoader(x, batchsize=8, shuffle=True),
        getattr(AET, family).train_,
    )
    losses = [np.mean([np.ravel(train_(twin, b, opt, loss_return=True))[0] for b in loader]) for _ in range(2)]
    assert history.train_loss == pytest.approx(losses, rel=1e-5) and history.val_loss == []
    assert_same(model, twin, tol=1e-4)


@pytest.mark.parametrize("form", ["pair", "loader", "list"])
def test_pairs_and_batches_weigh_every_sample_equally(form):
    model, pair = make_ae(), (batch(21), batch(21))
    loader = Flux.DataLoader(pair, batchsize=8)
    data = {"pair": pair, "loader": loader, "list": list(loader)}[form]
    history = fit(model, data, Flux.Descent(0), validation=data)
    assert history.train_loss + history.val_loss == pytest.approx([float(AEs.mse_loss(model, *pair))] * 4)


def test_a_source_may_refill_one_buffer():
    class Refilled:
        def __iter__(self):
            buffer = np.empty((6, 8), np.float32)
            for buffer[...] in np.split(x, 3, axis=1):
                yield buffer

    model, x = make_ae(), batch(24)
    assert fit(copy.deepcopy(model), Refilled()).train_loss == pytest.approx(fit(model, x, shuffle=False).train_loss)


def test_keywords_follow_the_epoch_without_compiling():
    model, x, seen_epochs = make_ae(), batch(16), []
    options = {"loss_function": AET.pure(lambda m, x, level: level + 0 * AEs.mse_loss(m, x))}
    options["loss_kwargs"] = lambda epoch: {"level": epoch / 2}
    fit(model, x, epochs=1, **options)
    with compilations() as seen:
        history = fit(model, x, epochs=3, callback=lambda epoch, history: seen_epochs.append(epoch), **options)
    assert history.train_loss == [0.5, 1, 1.5] and seen_epochs == [1, 2, 3] and not seen


def test_a_plain_function_runs_on_every_step():
    calls = []
    history = fit(make_ae(), batch(32), epochs=1, loss_function=lambda m, x: calls.append(1) or float(len(calls)))
    assert history.train_loss == [2.5]


def test_a_callback_can_stop_the_run():
    assert len(fit(make_ae(), batch(16), epochs=9, callback=lambda epoch, _: epoch == 3).train_loss) == 3


def test_a_step_that_is_not_finite_leaves_the_last_good_one():
    model, x = make_ae(), batch(32)
    twin, opt = copy.deepcopy(model), Flux.setup(Flux.Adam(0.01), model)
    fit(twin, x[:, :16], epochs=1, shuffle=False)
    x[0, 20] = np.nan
    with pytest.raises(FloatingPointError, match="data holds NaN"):
        fit(model, x, opt, shuffle=False)
    assert_same(model, twin, tol=1e-6)
    assert opt.decoder.decoder.layers[0].bias.state[2][0] == pytest.approx(0.9**3)


class Own(AET.AbstractModel):
    vae: VAEs.VAE
    gain: jnp.ndarray

    def loss(self, x):
        return VAEs.loss(self.vae, self.gain * x, x)


def run(path, epochs, rule=None, callback=None, seed=0, **options):
    """A whole script, as it would run in a new process."""
    Random.seed_(0)
    x = batch(20)
    Random.seed_(seed)
    model = Own(make_vae(), jnp.ones(()))
    return model, fit(model, x, rule, epochs=epochs, validation=x[:, :4], checkpoint=path, callback=callback, **options)


def assert_same_run(got, want):
    assert_same(got[0], want[0])
    assert got[1] == want[1] and len(got[1].train_loss) == len(got[1].val_loss) == 8


@pytest.mark.parametrize(
    "options", [{}, {"rule": optax.adamw(0.01)}, {"patience": 20}], ids=["Flux", "optax", "patience"]
)
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, options):
    run(tmp_path / "run.jld2", 3, **options)
    assert_same_run(run(tmp_path / "run.jld2", 8, seed=5, **options), run(None, 8, **options))


@pytest.mark.parametrize("when", [1, 4])
def test_a_run_resumes_after_ctrl_c(tmp_path, when, request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "run.jld2", 8, callback=lambda epoch, _: epoch == when and signal.raise_signal(signal.SIGINT))
    assert_same_run(run(tmp_path / "run.jld2", 8, seed=5), run(None, 8))


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_run_resumes_after_sigkill(tmp_path, pytestconfig):
    script = f"""if True:
        import signal
        from tests.fitting.test_fit import run
        kill = lambda epoch, _: epoch == 5 and signal.raise_signal(signal.SIGKILL)
        run({str(tmp_path / "run.jld2")!r}, 8, callback=kill)
    """
    assert subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath).returncode == -signal.SIGKILL
    assert_same_run(run(tmp_path / "run.jld2", 8, seed=5), run(None, 8))


OTHERS = {
    "family": lambda: (make_vae(), Flux.Adam()),
    "width": lambda: (AET.Encoder(6, 2, [7], [Flux.tanh], Flux.identity) * AET.Decoder(*SIZES), Flux.Adam()),
    "activation": lambda: (AET.Encoder(6, 2, [5], [Flux.relu], Flux.identity) * AET.Decoder(*SIZES), Flux.Adam()),
    "rule": lambda: (make_ae(), Flux.AdaMax()),
}


@pytest.mark.parametrize("other", OTHERS)
def test_a_checkpoint_of_another_model_is_refused_and_kept(tmp_path, other):
    path, (model, rule) = tmp_path / "run.jld2", OTHERS[other]()
    fit(make_ae(), batch(16), checkpoint=path)
    saved = path.read_bytes()
    with unchanged(model), pytest.raises(ValueError, match="different model or rule"):
        fit(model, batch(16), rule, checkpoint=path)
    assert path.read_bytes() == saved


def test_a_file_that_is_no_checkpoint_is_kept(tmp_path):
    JLD2.jldsave(tmp_path / "model.jld2", epoch=3)
    with pytest.raises(ValueError, match="a file that fit wrote"):
        fit(make_ae(), batch(16), checkpoint=tmp_path / "model.jld2")
    assert JLD2.load(tmp_path / "model.jld2", "epoch") == 3


def test_a_gap_in_the_validation_data_is_an_error_and_no_early_stop():
    validation = batch(8)
    validation[2, 5] = np.nan
    with pytest.raises(FloatingPointError, match="validation holds NaN"):
        fit(make_ae(), batch(16), validation=validation, patience=1)


def test_the_bar_shows_the_loss(capsys):
    fit(make_ae(), batch(16), progress=True)
    assert "loss=" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"data": np.ones((100, 6))}, ValueError, r"data has shape \(100, 6\).*data\.T"),
        ({"validation": np.ones((100, 6))}, ValueError, r"validation has shape \(100, 6\).*validation\.T"),
        ({"data": np.ones((6, 0))}, ValueError, "data must hold at least one sample"),
        ({"data": (np.ones((6, 9)), np.ones((6, 8)))}, ValueError, "same number of samples"),
        ({"data": iter([np.ones((6, 8))])}, TypeError, "iterated once for each epoch"),
        ({"epochs": 2.5}, TypeError, "epochs must be an integer"),
        ({"batchsize": 0}, ValueError, "batchsize must be at least 1"),
        ({"devices": 99}, ValueError, "devices must be between 1 and"),
        ({"checkpoint": "no/such/folder/run.jld2"}, FileNotFoundError, "no/such/folder"),
    ],
)
def test_bad_input_fails_before_any_step(options, error, message):
    model = make_ae()
    with unchanged(model), pytest.raises(error, match=message):
        fit(model, **{"data": batch(16)} | options)
