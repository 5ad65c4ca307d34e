"""Only our own code and what `AET.pure` marks is trusted. All else is current on every call."""

import collections
import copy
import dataclasses
import functools
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, HVAEs, Random, VAEs
from tests.support import SIZES, assert_same, batch, compilations, make_ae, make_vae

ONE = np.ones(2, np.float32)


@dataclasses.dataclass(eq=False)
class Knob:
    value: float = 1.0


def by_method(base):
    def make(knob):
        class Layer(base):
            def __call__(self, x):
                return x * knob.value

        return Layer()

    return make


def by_subclass(knob):
    class Layer(Flux.Dense):
        def __call__(self, x):
            return super().__call__(x) * knob.value

    return Layer(np.eye(2))


def by_subclass_of_pure(knob):
    @AET.pure
    class Base(AET.Module):
        def __call__(self, x):
            return x * self.gain

    class Layer(Base):
        @property
        def gain(self):
            return knob.value

    return Layer()


def by_field(knob):
    class Layer(eqx.Module):
        knob: Knob = eqx.field(static=True)

        def __call__(self, x):
            return x * self.knob.value

    return Layer(knob)


def by_borrowed_name(knob):
    layer = by_method(AET.Module)(knob)
    type(layer).__module__, type(layer).__name__ = Flux.Dense.__module__, "Dense"
    return layer


def by_wrapping_object(knob):
    class Wrapper:
        def __call__(self, x):
            return x * knob.value

    return functools.update_wrapper(Wrapper(), jax.nn.relu)


def by_named_tuple(knob):
    class Layer(collections.namedtuple("Layer", "power")):
        def __call__(self, x):
            return x**self.power * knob.value

    return Layer(2)


def by_partial_subclass(knob):
    class Layer(functools.partial):
        def __call__(self, x):
            return super().__call__(x) * knob.value

    return Layer(Flux.identity)


LAYERS = {
    "AET.Module": by_method(AET.Module),
    "eqx.Module": by_method(eqx.Module),
    "subclass": by_subclass,
    "subclass of a pure class": by_subclass_of_pure,
    "field": by_field,
    "borrowed name": by_borrowed_name,
    "wrapping object": by_wrapping_object,
    "named tuple": by_named_tuple,
    "partial subclass": by_partial_subclass,
    "checkpoint": lambda knob: lambda x: jax.checkpoint(lambda x: x * knob.value)(x),
    "vmap": lambda knob: jax.vmap(lambda x: x * knob.value),
    "vectorize": lambda knob: jnp.vectorize(lambda x: x * knob.value),
    "filter_vmap": lambda knob: eqx.filter_vmap(lambda x: x * knob.value),
    "Lambda": lambda knob: eqx.nn.Lambda(lambda x: x * knob.value),
    "cond": lambda knob: lambda x: jax.lax.cond(x[0] > 0, lambda: x * knob.value, lambda: x),
    "scan": lambda knob: lambda x: jax.lax.map(lambda v: v * knob.value, x),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_a_users_layer_is_current_without_compiling(kind):
    model = Flux.Chain(LAYERS[kind](knob := Knob(2.0)))
    assert_same(model(ONE), 2 * ONE)
    knob.value = 5.0
    with compilations() as seen:
        assert_same(model(ONE), 5 * ONE)
    assert not seen


def test_a_method_that_is_added_or_replaced_later_takes_effect():
    class Encoder(AET.JointGaussianLogEncoder):
        pass

    encoder = Encoder(*SIZES)
    output = encoder(batch())
    AET.encoder_kl(encoder, output)
    for value in (1.0, 2.0):
        Encoder.kl = lambda self, output, value=value: value + 0 * output.mu[0]
        assert_same(AET.encoder_kl(encoder, output), np.full(8, value))


def test_a_frozen_modules_field_that_is_forced_takes_effect():
    class Layer(eqx.Module):
        gain: float

        def __call__(self, x):
            return x * self.gain

    model = Flux.Chain(layer := Layer(1.0))
    model(ONE)
    object.__setattr__(layer, "gain", 3.0)
    assert_same(model(ONE), 3 * ONE)


@pytest.mark.slow
def test_a_models_own_loss_is_current_in_train_and_fit():
    class Model(AET.AbstractVAEVariant):
        def loss(self, x):
            return 0 * VAEs.loss(self.vae, x) + knob.value

    model, knob = Model(make_vae()), Knob()
    opt = Flux.setup(Flux.Adam(), model)
    for knob.value in (1.0, 2.0):
        assert AET.train_(model, batch(), opt, loss_return=True) == knob.value
        assert AET.fit(model, batch(16), opt, epochs=1, batchsize=8, progress=False).train_loss == [knob.value]


@pytest.mark.slow
def test_a_decoders_method_is_current_inside_a_flow():
    class Decoder(AET.SimpleGaussianDecoder):
        def loglikelihood(self, x, z, output):
            return super().loglikelihood(x, z, output, sigma=knob.value)

    knob, x, options = Knob(), batch(), {"epsilon": 0.1, "key": jax.random.key(0)}
    vae = make_vae()
    own = HVAEs.HVAE(vae.encoder * Decoder(vae.decoder.decoder))
    for knob.value in (1.0, 0.5):
        likelihood = {"reconstruction_loglikelihood": functools.partial(AET.decoder_loglikelihood, sigma=knob.value)}
        want = HVAEs.loss(HVAEs.HVAE(vae), x, grad_U_kwargs=likelihood, **options)
        assert_same(HVAEs.loss(own, x, **options), want, tol=1e-5)


def test_a_pure_class_runs_once_and_cannot_read_what_may_change():
    @dataclasses.dataclass(frozen=True)
    class Frozen:
        value: float

    @AET.pure
    class Layer(AET.Module):
        knob: Knob

        def __call__(self, x):
            calls.append(1)
            return x * self.knob.value

    calls, model = [], Flux.Chain(Layer(Frozen(3.0)))
    assert [model(ONE)[0] for _ in range(3)] == [3, 3, 3] and calls == [1]
    with pytest.raises(AttributeError, match="a change to it would go unseen"):
        Flux.Chain(Layer(Knob()))(ONE)


def test_equal_pure_lambdas_that_read_other_globals_differ():
    namespace = {}
    for namespace["gain"] in (1.0, 2.0):
        assert Flux.Chain(AET.pure(eval("lambda x: gain * x", namespace)))(ONE)[0] == namespace["gain"]


def with_gradient(knob):
    return jax.custom_gradient(lambda x: (x, lambda cotangent: knob.value * cotangent))


def with_vjp(knob):
    function = jax.custom_vjp(Flux.identity)
    function.defvjp(lambda x: (x, None), lambda _, cotangent: (knob.value * cotangent,))
    return function


def with_jvp(knob):
    function = jax.custom_jvp(jax.nn.relu.fun)
    function.defjvps(lambda tangent, *_: knob.value * tangent)
    return function


@pytest.mark.slow
@pytest.mark.parametrize("rule", [with_gradient, with_vjp, with_jvp])
@pytest.mark.parametrize(
    "inside", [lambda f: f, lambda f: lambda x: jax.lax.map(lambda v: f(v), x)], ids=["top", "scan"]
)
def test_a_derivative_rule_is_current(rule, inside):
    function = inside(rule(knob := Knob()))
    for knob.value in (2.0, -1.0, 2.0):
        assert_same(Flux.gradient(lambda x: function(x).sum(), ONE)[0], knob.value * ONE)


class Scaled(Flux.Optimisers.AbstractRule):
    knob = Knob()

    def apply(self, state, x, dx):
        return state, self.knob.value * dx


RULES = {
    "schedule": lambda: optax.sgd(lambda _: Scaled.knob.value),
    "joined": lambda: optax.sgd(optax.join_schedules([lambda _: Scaled.knob.value], [])),
    "injected": lambda: optax.inject_hyperparams(optax.sgd)(lambda _: Scaled.knob.value),
    "stateless": lambda: optax.stateless_with_tree_map(lambda dx, _: -Scaled.knob.value * dx),
    "Flux": lambda: Flux.OptimiserChain(Scaled()),
}


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
def test_a_users_part_of_an_optimiser_is_current(rule):
    model = Flux.Dense(np.eye(2))
    opt = Flux.setup(RULES[rule](), model)
    for Scaled.knob.value in (1.0, 0.25):
        Flux.update_(opt, model, {"weight": None, "bias": ONE})
    assert_same(model.bias, -1.25 * ONE)


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [lambda: optax.adamw(optax.cosine_decay_schedule(0.1, 9)), lambda: AET.pure(optax.sgd(lambda _: 0.1))],
    ids=["optax alone", "marked"],
)
def test_an_optax_rule_that_cannot_change_is_traced_once(rule, monkeypatch):
    model = make_ae()
    opt = Flux.setup(rule(), model)
    AET.train_(model, batch(), opt)
    monkeypatch.setattr(AET._core.internals, "to_jaxpr", lambda *_: pytest.fail("traced again"))
    assert np.isfinite(AET.train_(model, batch(), opt, loss_return=True))


def test_a_callable_tree_with_weights_is_refused():
    class Layer(collections.namedtuple("Layer", "weight")):
        def __call__(self, x):
            return x * self.weight

    with pytest.raises(TypeError, match=r"must be an equinox\.Module, got a Layer"):
        Flux.Chain(Layer(jnp.ones(2)))(ONE)


@AET.pure
def doubled(x):
    return 2 * x


def tripled(x):
    return 3 * x


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_pure_function_can_be_copied_and_pickled(duplicate):
    assert_same(duplicate(Flux.Chain(doubled, AET.pure(tripled)))(ONE), 6 * ONE)


def test_a_users_layer_draws_fresh_noise():
    class Noisy(AET.Module):
        def __call__(self, x):
            return x + Random.randn(2)

    model = Flux.Chain(Noisy())
    assert model(ONE)[0] != model(ONE)[0]
