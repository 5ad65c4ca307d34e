"""An effect happens once, or raises. What is stored is finite."""

import copy

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import AEs, Flux, HVAEs, VAEs
from tests.support import SIZES, assert_same, batch, differs, make_ae, make_vae, unchanged

pytestmark = pytest.mark.slow

both = pytest.mark.parametrize("wrap", [lambda f: f, AET.pure], ids=["plain", "pure"])


def normalised_ae():
    return AET.Encoder(Flux.Chain(Flux.Dense(6, 2), Flux.BatchNorm(2))) * AET.Decoder(*SIZES)


TRANSFORMED = {
    "checkpoint": lambda model, x: jax.checkpoint(lambda x: model(x).decoder)(x),
    "checkpoint of a copy": lambda model, x: eqx.filter_checkpoint(lambda m, x: m(x).decoder)(model, x),
    "vmap": lambda model, x: jax.vmap(lambda x: model(x).decoder)(x[None]),
    "scan": lambda model, x: jax.lax.map(lambda x: model(x).decoder, x[None]),
    "jit": lambda model, x: jax.jit(lambda m, x: m(x).decoder)(model, x),
}


@both
@pytest.mark.parametrize("name", TRANSFORMED)
def test_statistics_that_a_transformation_would_lose_raise(name, wrap):
    model, forward = normalised_ae(), TRANSFORMED[name]
    opt, loss = Flux.setup(Flux.Adam(), model), wrap(lambda model, x: forward(model, x).sum())
    with unchanged(model, opt), pytest.raises(RuntimeError, match="would be lost"):
        AET.train_(model, batch(), opt, loss_function=loss)
    AET.train_(Flux.testmode_(model), batch(), opt, loss_function=loss)


def test_statistics_of_a_model_outside_the_gradient_raise_or_are_kept():
    teacher, student, x = normalised_ae(), make_ae(), batch()
    with pytest.raises(RuntimeError, match="closes over it"):
        Flux.gradient(lambda model: AEs.mse_loss(model, x, teacher(x).decoder), student)
    Flux.gradient(lambda model, teacher: AEs.mse_loss(model, x, teacher(x).decoder), student, teacher)
    assert teacher.encoder.encoder[1].mu.any()


def test_a_batchnorm_in_training_mode_raises_under_a_users_jit():
    with pytest.raises(RuntimeError, match="track_stats=False"):
        jax.jit(lambda model, x: model(x))(Flux.trainmode_(normalised_ae()), batch())


def counting(start, wrap):
    class Counting(AET.Module):
        calls: object

        def __call__(self, x):
            self.calls += [1] if isinstance(self.calls, list) else 1
            return x

    return wrap(Counting)(start)


@both
@pytest.mark.parametrize("start", [0, 0.0, []], ids=str)
def test_a_change_to_a_field_that_is_no_array_raises(start, wrap):
    model = AET.Encoder(Flux.Chain(counting(start, wrap), Flux.Dense(6, 2))) * AET.Decoder(*SIZES)
    for call in (lambda: model(batch()), lambda: AET.train_(model, batch(), Flux.setup(Flux.Adam(), model))):
        with pytest.raises(RuntimeError, match=r"changed .*calls"):
            call()


@both
def test_an_array_counts_each_step_and_no_validation(wrap):
    model = AET.Encoder(Flux.Chain(layer := counting(jnp.zeros((), int), wrap), Flux.Dense(6, 2))) * AET.Decoder(*SIZES)
    AET.fit(model, batch(24), Flux.Adam(), epochs=2, batchsize=8, validation=batch(16), progress=False)
    assert layer.calls == 6
    model(batch())
    assert layer.calls == 7


def test_an_assignment_inside_a_flow_raises():
    decoder = AET.SimpleGaussianDecoder(Flux.Chain(counting(jnp.zeros((), int), lambda cls: cls), Flux.Dense(2, 6)))
    with pytest.raises(RuntimeError, match="would be lost"):
        HVAEs.HVAE(make_vae().encoder * decoder)(batch())


def test_a_plain_function_gets_the_very_list_and_a_pure_one_raises():
    def loss(model, x, log):
        log.append(len(log))
        return AEs.mse_loss(model, x)

    model, log = make_ae(), []
    opt, penalty = Flux.setup(Flux.Adam(), model), lambda outputs, log: log.append(len(log)) or 0.0
    AET.train_(model, batch(), opt, loss_function=loss, loss_kwargs={"log": log})
    AET.train_(model, batch(), opt, loss_kwargs={"reg_function": penalty, "reg_kwargs": {"log": log}})
    AET.fit(model, batch(16), opt, epochs=1, batchsize=8, loss_function=loss, loss_kwargs={"log": log}, progress=False)
    assert log == [0, 1, 2, 3]
    with pytest.raises(RuntimeError, match="cannot keep"):
        AET.train_(model, batch(), opt, loss_function=AET.pure(loss), loss_kwargs={"log": log})


def test_validation_changes_neither_statistics_nor_the_stream():
    def run(**options):
        AET.Random.seed_(0)
        encoder = AET.JointGaussianLogEncoder(Flux.BatchNorm(6, active=True), Flux.Dense(6, 2), Flux.Dense(6, 2))
        model = encoder * AET.SimpleGaussianDecoder(*SIZES)
        AET.fit(model, x, Flux.Adam(0.01), epochs=2, batchsize=8, progress=False, **options)
        return model

    x = batch(16)
    assert_same(run(validation=x + 5), run())


def test_a_callback_is_that_of_its_own_step():
    model, seen = make_ae(), []
    opt = Flux.setup(Flux.Adam(), model)
    for step in range(3):

        def loss(model, x, step=step):
            jax.debug.callback(lambda value: seen.append((step, float(value))), value := AEs.mse_loss(model, x))
            return value

        value = AET.train_(model, batch(), opt, loss_function=loss, loss_return=True)
        jax.effects_barrier()
        assert seen[step:] == [(step, value)]


OVERFLOWS = {
    "weights": (Flux.Descent(1e38), 100),
    "Adam's square": (Flux.Adam(), 1e11),
    "RMSProp's square": (Flux.RMSProp(), 1e11),
    "optax's square": (optax.adam(1e-3), 1e11),
}


@pytest.mark.parametrize("width", [2, 400])
@pytest.mark.parametrize("name", OVERFLOWS)
def test_a_step_stores_nothing_that_is_not_finite(name, width):
    model, (rule, scale) = AET.Encoder(Flux.Dense(6, width)) * AET.Decoder(Flux.Dense(width, 6)), OVERFLOWS[name]
    opt, x = Flux.setup(rule, model), scale * batch(16)
    assert np.isfinite(AEs.mse_loss(model, x))
    for step in (lambda: AET.train_(model, x, opt), lambda: AET.fit(model, x, opt, epochs=1, batchsize=8)):
        with unchanged(model, opt), pytest.raises(FloatingPointError):
            step()


def test_running_statistics_stay_finite():
    layer, x = Flux.BatchNorm(6), batch()
    x[0, 0] = 1e20
    with unchanged(layer), pytest.raises(FloatingPointError, match="running statistic"):
        Flux.gradient(lambda layer: layer(x).sum(), layer)


def test_the_error_of_a_ruined_step_names_its_cause():
    def error(model, x):
        with pytest.raises(FloatingPointError) as caught:
            AET.train_(model, x, Flux.setup(Flux.Adam(), model))
        assert "learning rate" not in str(caught.value)
        return str(caught.value)

    model = make_vae()
    assert "unscaled" in error(model, 1e20 * batch())
    model.encoder.logsigma.bias = np.full(2, 60)
    assert "encoder's log σ" in error(model, batch())


@pytest.mark.parametrize("family", ["VAE", "HVAE"])
def test_disable_jit_gives_the_same_step_with_values(family):
    model, x, key = make_vae() if family == "VAE" else HVAEs.HVAE(make_vae()), batch(), jax.random.key(0)
    twin, seen = copy.deepcopy(model), []

    def loss(model, x):
        seen.append(float(jax.lax.stop_gradient(value := model.loss(x))))
        return value

    want = AET.train_(twin, x, Flux.setup(Flux.Descent(), twin), key=key, loss_return=True)
    assert differs(model, twin)
    with jax.disable_jit():
        opt = Flux.setup(Flux.Descent(), model)
        with unchanged(model), pytest.raises(FloatingPointError):
            AET.train_(model, np.nan * x, opt)
        AET.train_(model, x, opt, loss_function=loss, key=key)
        assert type(model(x).mu) is np.ndarray
    assert seen == [pytest.approx(want)]
    assert_same(model, twin, tol=1e-5)


@both
def test_no_tracer_leaks(wrap):
    model = make_vae()
    with jax.checking_leaks():
        loss = wrap(lambda model, x: VAEs.loss(model, x, beta=0.5))
        AET.fit(model, batch(6), Flux.Adam(), epochs=1, batchsize=3, loss_function=loss, progress=False)
        assert np.isfinite(Flux.withgradient(loss, model, batch(3)).val)
