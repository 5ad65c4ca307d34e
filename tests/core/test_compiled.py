"""Calls are compiled once, and never stale."""

import dataclasses
import functools
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import AEs, Flux, HVAEs, VAEs
from autoencodertoolkit._core.compilation import compiled
from autoencodertoolkit._cpu import xla
from autoencodertoolkit.training.step import take_step
from tests.support import FAMILIES, SIZES, assert_same, batch, compilations, make_ae, make_vae

WEIGHT = 1.0


@pytest.fixture
def added():
    """What a `reg_function` adds to the loss of a step that changes nothing."""
    model, x = make_ae(), batch()
    opt, base = Flux.setup(Flux.Descent(0), model), float(AEs.mse_loss(model, x))

    def step(function, **reg_kwargs):
        options = {"reg_function": function, "reg_kwargs": reg_kwargs}
        return pytest.approx(AEs.train_(model, x, opt, loss_kwargs=options, loss_return=True) - base, abs=1e-5)

    return step


def test_a_call_is_one_program():
    model, x = make_vae(), batch(11)
    model(batch(13))
    with compilations() as seen:
        VAEs.loss(model, x)
    assert len(seen) == 1


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda f: f, AET.pure], ids=["plain", "pure"])
def test_new_floats_rates_models_and_equal_lambdas_compile_nothing(wrap):
    def run(beta):
        model = make_vae()
        opt = Flux.setup(Flux.Adam(), model)
        Flux.adjust_(opt, float(beta) / 100)
        penalty = wrap(lambda outputs, scale: scale * jnp.mean(outputs.z**2))
        options = {"β": beta, "reg_function": penalty, "reg_kwargs": {"scale": 3 * beta}}
        VAEs.train_(model, batch(), opt, loss_kwargs=options)

    run(0.5)
    with compilations() as seen:
        for beta in (0.1, np.float32(0.2), np.float64(1.0)):
            run(beta)
    assert not seen


def test_a_changed_global_closure_attribute_or_array_takes_effect_without_compiling(added, monkeypatch):
    settings, table, count = dataclasses.make_dataclass("Settings", ["scale"])(1.0), np.ones(2, np.float32), 1

    def penalty(outputs):
        return jnp.sum(table + 0 * outputs.encoder[:, 0]) * WEIGHT * settings.scale * count

    assert added(penalty) == 2
    with compilations() as seen:
        monkeypatch.setitem(globals(), "WEIGHT", 2.0)
        assert added(penalty) == 4
        settings.scale = 0.5
        assert added(penalty) == 2
        table[0] = 3
        assert added(penalty) == 4
        count = 3
        assert added(penalty) == 12
    assert not seen


@pytest.mark.slow
def test_a_changed_computation_takes_effect(added):
    operation = jnp.sin
    penalty = lambda outputs: operation(0 * outputs.encoder[0, 0])  # noqa: E731
    assert added(penalty) == 0
    operation = jnp.cos
    assert added(penalty) == 1


def test_a_value_inside_a_users_control_flow_takes_effect(added):
    def penalty(outputs):
        return jax.lax.cond(outputs.encoder[0, 0] < 1e9, lambda: value, lambda: 0.0)

    for value in (1.0, 2.0, 1.0):
        assert added(penalty) == value


def test_a_changed_derivative_rule_takes_effect():
    def reversed_gradient(x):
        identity = jax.custom_vjp(lambda x: x)
        identity.defvjp(lambda x: (x, None), lambda _, cotangent: (-strength * cotangent,))
        return identity(x)

    for strength in (1.0, 3.0):
        assert Flux.gradient(reversed_gradient, 2.0) == (-strength,)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda f: f, AET.pure], ids=["plain", "pure"])
def test_python_can_branch_on_a_keyword(added, wrap):
    penalty = wrap(lambda outputs, scale, mode: (scale if scale > 1 else 0.0) + (10 if mode == "on" else 0))
    assert added(penalty, scale=0.5, mode="on") == 10
    assert added(penalty, scale=2.0, mode="on") == 12
    assert added(penalty, scale=3.0, mode="off") == 3


@pytest.mark.slow
def test_python_can_branch_on_an_array_among_the_keywords(added):
    def penalty(outputs, mask, level):
        return float(outputs.encoder[:, mask].shape[1] if mask.any() and level > 1 else -1)

    assert added(penalty, mask=np.arange(8) < 3, level=jnp.float32(2)) == 3
    assert added(penalty, mask=np.arange(8) < 5, level=jnp.float32(2)) == 5
    assert added(penalty, mask=np.arange(8) < 5, level=jnp.float32(0)) == -1


def test_any_object_reaches_a_plain_function_as_it_is_now(added):
    class Settings:
        scale = 1.0

    settings, penalty = (
        Settings(),
        functools.partial(lambda outputs, settings, shift: settings.scale + shift, shift=1.0),
    )
    assert added(penalty, settings=settings) == 2
    settings.scale = 5.0
    assert added(penalty, settings=settings) == 6
    with pytest.raises(AttributeError, match="a change to it would go unseen"):
        added(AET.pure(penalty), settings=settings)


def test_a_plain_function_runs_once_a_call_and_a_pure_one_once_in_all(added):
    calls = []
    plain = lambda outputs: calls.append(1) or 0.0  # noqa: E731
    for function, expected in ((plain, 3), (AET.pure(plain), 1)):
        calls.clear()
        for _ in range(3):
            added(function)
        assert len(calls) == expected


def test_pure_lambdas_that_capture_other_values_differ(added):
    for value in (1.0, 2.0):
        assert added(AET.pure(lambda outputs, value=value: value)) == value


def test_a_layer_or_activation_that_is_a_function_is_never_stale():
    chain, x = Flux.Chain(Flux.Dense(np.eye(6), False, lambda x: gain * x), lambda x: x[:rows]), batch()
    for gain, rows in ((1.0, 6), (2.0, 6), (2.0, 3)):
        assert_same(chain(x), gain * x[:rows])


def test_a_wrapper_of_one_of_our_functions_is_never_stale():
    chain, x = Flux.Chain(functools.wraps(Flux.identity)(lambda x: gain * x)), batch()
    for gain in (1.0, 2.0):
        assert_same(chain(x), gain * x)


@pytest.mark.slow
def test_a_model_that_a_loss_closes_over_is_read_as_it_is_now():
    teacher, student, x = make_ae(), make_ae(), batch()
    opt = Flux.setup(Flux.Adam(0.1), teacher)
    for _ in range(2):
        AEs.train_(teacher, x, opt)
        value, _ = Flux.withgradient(lambda model: AEs.mse_loss(model, x, teacher(x).decoder), student)
        assert_same(value, AEs.mse_loss(student, x, teacher(x).decoder), tol=1e-6)


@pytest.mark.slow
def test_a_function_inside_our_own_loop_is_never_stale():
    model, x, key = HVAEs.HVAE(make_vae()), batch(), jax.random.key(0)
    options = {"epsilon": 0.1, "key": key}
    for stiffness in (1.0, 5.0):

        def logprior(z):
            return -stiffness * (z**2).sum(0)  # noqa: B023

        fresh = HVAEs.loss(model, x, grad_U_kwargs={"latent_logprior": AET.pure(logprior)}, **options)
        assert_same(HVAEs.loss(model, x, grad_U_kwargs={"latent_logprior": logprior}, **options), fresh, tol=1e-5)


def test_numpy_inside_a_users_function_says_to_use_jax(added):
    with pytest.raises(jax.errors.TracerArrayConversionError) as caught:
        added(lambda outputs: np.exp(outputs.encoder).sum())
    assert "use jax.numpy in place of numpy" in caught.value.__notes__[0]


@pytest.mark.slow
def test_a_jitted_function_or_an_equinox_layer_is_a_layer():
    x, linear = batch(), eqx.nn.Linear(6, 2, key=jax.random.key(0))
    chain = Flux.Chain(eqx.filter_jit(lambda x: x + 1), jax.jit(lambda x: 2 * x), linear)
    assert_same(chain(x[:, 0]), linear(2 * (x[:, 0] + 1)), tol=1e-6)


def test_an_option_that_xla_lacks_is_left_out():
    assert not xla._is_supported("xla_cpu_no_such_option", "")


@pytest.mark.slow
@pytest.mark.parametrize("spelling", ["β", "beta", "\N{GREEK BETA SYMBOL}"])
def test_keywords_and_fields_answer_to_both_spellings(spelling):
    model, x, key = make_vae(), batch(), jax.random.key(0)
    assert VAEs.loss(model, x, key=key, **{spelling: 0.2}) == VAEs.loss(model, x, key=key, beta=0.2)
    output = model.encoder(x)
    assert output._fields == ("mu", "logsigma")
    assert output.µ is output.mu is output["\N{MICRO SIGN}"] and model.encoder.logσ is model.encoder.logsigma
    with pytest.raises(TypeError, match="one spelling"):
        VAEs.loss(model, x, β=1.0, beta=2.0)


def test_a_users_function_gets_its_keywords_as_they_were_spelt(added):
    assert added(lambda outputs, µ, β: µ + β, **{"\N{MICRO SIGN}": 1.0, "β": 2.0}) == 3


@pytest.mark.slow
def test_float64_models_compute_in_float64():
    with pytest.raises(RuntimeError, match="jax_enable_x64"):
        Flux.f64(make_ae())
    with jax.enable_x64():
        single, x = AET.Encoder(*SIZES) * AET.Decoder(*SIZES), batch().astype(np.float64)
        double = Flux.f64(single)
        for model, dtype in ((single, np.float32), (double, np.float64)):
            AEs.train_(model, x, Flux.setup(Flux.Adam(), model), loss_kwargs={"reg_strength": 0.5})
            assert model(x).decoder.dtype == model.encoder.encoder[0].weight.dtype == dtype


@pytest.mark.slow
def test_importing_changes_no_setting_and_loads_nothing_heavy():
    script = """if True:
        import os, sys, jax, equinox, optax, numpy
        look = lambda: (dict(jax.config.values), dict(os.environ), numpy.geterr(), numpy.get_printoptions())
        before = look()
        import autoencodertoolkit
        assert look() == before
        assert not {"matplotlib", "h5py", "sklearn", "distreqx", "tqdm"} & set(sys.modules)
        assert not jax._src.xla_bridge.backends_are_initialized()  # jax.distributed must still be able to start
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_an_accelerator_gets_float32_products_and_none_of_the_cpus_paths(family, monkeypatch):
    model, x = FAMILIES[family](), batch(2048)
    opt = Flux.setup(Flux.Adam(), model)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(compiled, "_cache", {})
    step = compiled.prepare(take_step, model, opt, None, x)[0].traced.jaxpr
    assert not xla.options(step)
    in_own_jit = jax.make_jaxpr(lambda model: model.loss(x, **({} if family == "AEs" else {"key": jax.random.key(0)})))
    for text in map(str, (step, in_own_jit(model))):
        assert "flux_" not in text
        assert text.count("precision=(Precision.HIGHEST") == text.count("dot_general") > 0
