"""A checkpoint resumes its own run and no other, and `patience` compares like with like."""

import copy
import functools
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2, AEs, Flux, Random, RHVAEs
from tests.support import FAMILIES, SIZES, assert_same, differs, make_ae, make_rhvae, unchanged

X = np.sin(np.arange(96, dtype=np.float32)).reshape(6, 16)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jld2"


def fit(model=None, data=X, opt=None, **options):
    options = {"epochs": 2, "batchsize": 8, "progress": False} | options
    return AET.fit(model or make_ae(), data, opt or Flux.Adam(0.01), **options)


def dropping(p):
    return AET.Encoder(Flux.Chain(Flux.Dropout(p), Flux.Dense(6, 2))) * AET.Decoder(*SIZES)


def frozen(part):
    Flux.freeze_(getattr(opt := Flux.setup(Flux.Adam(), model := make_ae()), part))
    return {"model": model, "opt": opt}


def weighted(weight):
    return lambda model, x: weight * AEs.mse_loss(model, x)


PAIRS = {
    "eta=0.5": lambda n: {"opt": Flux.Adam(n / 4)},
    "opt.*was 0.25 and is 0.5": lambda n: {"opt": optax.sgd(optax.constant_schedule(n / 4))},
    "scale_by_adamax": lambda n: {"opt": (optax.adam, optax.adamax)[n - 1](0.01)},
    "frozen was": lambda n: frozen(("encoder", "decoder")[n - 1]),
    "checksum of data": lambda n: {"data": n * X},
    "shape of data": lambda n: {"data": X[:, : 8 * n]},
    "checksum of validation": lambda n: {"validation": n * X[:, :8]},
    "batchsize of data was 8 and is 16": lambda n: {"batchsize": 8 * n},
    "key of data": lambda n: {"data": Flux.DataLoader(X, batchsize=8, shuffle=True, key=jax.random.key(n))},
    "reg_strength.*in epoch 2": lambda n: {"loss_kwargs": lambda epoch: {"reg_strength": float(n * (epoch - 1))}},
    "list of loss_kwargs": lambda n: {"loss_kwargs": [{}, {"reg_strength": 2.0}][n - 1]},
    "weight was 1 and is 2": lambda n: {"loss_function": weighted(n)},
    "the code of loss_function": lambda n: {"loss_function": (lambda m, x: m.loss(x), lambda m, x: -m.loss(x))[n - 1]},
    r"\.p was 0.25 and is 0.5": lambda n: {"model": dropping(n / 4)},
    "epochs must be at least the 2": lambda n: {"epochs": 3 - n},
    "validation must be given": lambda n: {"validation": (None, X)[n - 1]},
}


@pytest.mark.slow
@pytest.mark.parametrize("difference", PAIRS)
def test_another_run_is_refused_with_its_difference_and_nothing_changes(path, difference):
    fit(checkpoint=path, **PAIRS[difference](1))
    saved, options = path.read_bytes(), {"model": make_ae()} | PAIRS[difference](2)
    with unchanged(options["model"], options.get("opt")), pytest.raises(ValueError, match=difference):
        fit(checkpoint=path, **options)
    assert path.read_bytes() == saved
    assert len(fit(checkpoint=path, **PAIRS[difference](1)).train_loss) == 2


def test_other_dynamics_or_centroids_are_refused_unless_the_whole_model_was_drawn_anew(path):
    def model(seed, centroids=None, **options):
        Random.seed_(seed)
        made = make_rhvae(**options)
        return made if centroids is None else RHVAEs.RHVAE(made.vae, made.metric_chain, centroids, 1.0, 0.1)

    fit(first := model(0), epochs=0, checkpoint=path)
    for other, difference in ((model(0, exact_dynamics=False), "exact_dynamics"), (model(0, X[:, :4]), "centroids")):
        with pytest.raises(ValueError, match=difference):
            fit(other, epochs=0, checkpoint=path)
    fit(unseeded := model(1), epochs=0, checkpoint=path)
    assert_same(unseeded, first)


def test_allowed_changes_are_honoured_and_announced(path, capsys):
    opt = Flux.setup(Flux.Adam(0.01), model := make_ae())
    fit(model, opt=opt, checkpoint=path)
    assert not capsys.readouterr().err
    Flux.freeze_(opt.encoder)
    with unchanged(model.encoder):
        fit(model, opt=opt, epochs=3, checkpoint=path, allow_changes=True)
    assert "Resuming from checkpoint" in (said := capsys.readouterr().err) and "frozen was False and is True" in said
    assert len(fit(model, opt=opt, epochs=4, checkpoint=path).train_loss) == 4


@pytest.mark.slow
@pytest.mark.parametrize("rule", [Flux.Adam(0.01), optax.adam(0.01, mu_dtype=jnp.bfloat16)], ids=["Flux", "bfloat16"])
def test_a_run_with_a_callback_and_a_keyed_loader_resumes_exactly(path, rule):
    def run(epochs, **options):
        Random.seed_(0)
        opt = Flux.setup(rule, model := make_ae())
        loader = Flux.DataLoader(X, batchsize=8, shuffle=True, key=jax.random.key(0))
        fit(model, loader, opt, epochs=epochs, callback=lambda *_: Flux.freeze_(opt.encoder), **options)
        return model

    run(2, checkpoint=path)
    assert_same(run(4, checkpoint=path), run(4))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["AEs", "RHVAEs"])
def test_a_checkpoint_of_release_0_1_0_goes_on_as_it_did_there(path, family):
    later = {"AEs": [0.4947239, 0.4760371], "RHVAEs": [7.246458, 7.446515]}[family]
    shutil.copy(Path(__file__).parent / "data" / f"{family}_0.1.0.jld2", path)
    model = make_rhvae(exact_dynamics=False) if family == "RHVAEs" else FAMILIES[family]()
    earlier = JLD2.load(path, "train_loss").tolist()
    with pytest.raises(ValueError, match="other hyperparameters"):
        fit(model, opt=Flux.Adam(0.5), checkpoint=path)
    with Random.replay(draws_of_0_1_0(JLD2.load(path, "fit_checkpoint")["stream"], normals=4 * (family == "RHVAEs"))):
        assert fit(model, epochs=4, checkpoint=path).train_loss == pytest.approx(earlier + later, rel=1e-5)


def draws_of_0_1_0(position, normals):
    """Two epochs of the draws of that release, whose generator was NumPy's."""
    state, inc, has_uint32, uinteger = (int.from_bytes(row.tobytes(), "little") for row in position.reshape(4, 16))
    rng = np.random.default_rng()
    rng.bit_generator.state |= {"state": {"state": state, "inc": inc}, "has_uint32": has_uint32, "uinteger": uinteger}
    for _ in range(2):
        yield rng.permutation(16)
        yield from rng.standard_normal((normals, 2, 8), np.float32)


def test_a_checkpoint_of_another_generator_seeds_the_stream(path):
    def resumed(seed):
        shutil.copy(Path(__file__).parent / "data" / "AEs_0.1.0.jld2", path)
        Random.seed_(seed)
        return fit(epochs=4, checkpoint=path).train_loss, Random.rand()

    assert resumed(1) == resumed(2)


def scripted(levels, patiences, **options):
    """Runs in which each epoch's validation loss is about its level. Returns the epoch of the final weights."""

    class Validation:
        def __iter__(self):
            yield X[:, :8] + 10 * levels[len(snapshots)]

    model, snapshots = make_ae(), {}
    options |= {"validation": Validation(), "callback": lambda n, _: snapshots.update({n: copy.deepcopy(model)})}
    for epochs, patience in patiences.items():
        history = fit(model, epochs=epochs, patience=patience, **options)
    assert [n for n in snapshots if not differs(snapshots[n], model)] == [history.best_epoch]
    return len(history.val_loss), history.best_epoch


def test_patience_restores_the_best_epoch():
    assert scripted([3, 1, 2, 2, 0], {5: 2}) == (4, 2)


@pytest.mark.parametrize("patiences", [{1: 9, 3: None, 5: 9}, {3: None, 5: 3}], ids=str)
def test_patience_restores_the_best_epoch_of_an_earlier_call(path, patiences):
    assert scripted([3, 1, 2, 2, 2], patiences, checkpoint=path) == (5, 2)


@pytest.mark.parametrize(
    ("strengths", "expected"),
    [([0, 1, 2, 3, 3, 3, 3], (6, 4)), ([0, 0, 0, 0, 1, 1, 1], (7, 5)), ([1, 1, 1, 1, 0, 1, 1], (7, 6))],
    ids=["warm-up", "late step", "cycle"],
)
def test_patience_waits_for_the_end_of_a_schedule(strengths, expected):
    schedule = lambda epoch: {"reg_strength": float(strengths[epoch - 1])}  # noqa: E731
    assert scripted(range(1, 8), {7: 2}, loss_kwargs=schedule) == expected


def test_patience_sees_a_schedule_that_a_callback_runs():
    state = {"weight": 1.0}
    options = {"loss_function": lambda m, x: state["weight"] * m.loss(x), "patience": 1, "epochs": 4}
    history = fit(callback=lambda epoch, _: state.update(weight=2.0**epoch), **options)
    assert (len(history.train_loss), history.best_epoch) == (4, 4)


SCHEDULES = {
    "warm-up": lambda epoch: min(1.0, epoch / 30),
    "cycles": functools.partial(AET.utils.cycle_anneal, n_epoch=60, n_cycles=3),
}


@pytest.mark.slow
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_patience_ends_within_a_nat_of_the_unstopped_run(schedule):
    train, test = (Flux.flatten(split.features) for split in AET.datasets.digits())

    def elbo(patience):
        Random.seed_(0)
        sizes = 64, 4, [64], [Flux.relu]
        vae = AET.JointGaussianLogEncoder(*sizes, Flux.identity) * AET.BernoulliDecoder(*sizes, Flux.sigmoid)
        options = {"validation": test, "loss_kwargs": lambda epoch: {"beta": SCHEDULES[schedule](epoch)}}
        fit(vae, train, epochs=60, batchsize=64, patience=patience, **options)
        return AET.evaluation.elbo(vae, test).elbo

    assert elbo(5) == pytest.approx(elbo(None), abs=1)
