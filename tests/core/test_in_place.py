"""Models change in place, and nothing that a user holds changes with them."""

import copy
import gc
import pickle
import threading
import weakref

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import AEs, Flux, Random, RHVAEs, VAEs
from autoencodertoolkit._core.inputs.arrays import aligned_empty
from autoencodertoolkit.Flux import Chain, Dense
from tests.support import FAMILIES, SIZES, arrays, assert_same, batch, differs, make_ae, make_rhvae, make_vae, unchanged


def wide_ae():
    """Large enough that its steps reuse memory."""
    return AET.Encoder(6, 2, [128, 128], [Flux.tanh] * 2, Flux.identity) * AET.Decoder(*SIZES)


def trained(model, x, steps=3, rule=None):
    opt = Flux.setup(rule or Flux.Adam(0.01), model)
    for _ in range(steps):
        AET.train_(model, x, opt)
    return model


def test_training_a_model_trains_its_parts():
    encoder, decoder, x = AET.Encoder(*SIZES), AET.Decoder(*SIZES), batch()
    before = encoder(x)
    ae = trained(encoder * decoder, x)
    assert differs(encoder(x), before)
    assert_same(encoder(x), ae(x, latent=True).encoder)


@pytest.mark.slow
def test_training_an_rhvae_trains_its_vae_and_updates_its_metric():
    model = make_rhvae()
    vae, before = model.vae, copy.deepcopy(model.vae)
    trained(model, batch(), steps=1)
    assert differs(vae, before)
    assert_same(model.M, RHVAEs.update_metric(model).M, tol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("rule", [Flux.Descent(0.1), optax.sgd(0.1)], ids=["Flux", "optax"])
def test_a_layer_used_twice_is_one_parameter(rule):
    shared, x = Dense(6, 6, Flux.tanh), batch()
    ae = AET.Encoder(Chain(shared)) * AET.Decoder(Chain(shared))

    def by_hand(weight):
        return jnp.mean((jnp.tanh(weight @ jnp.tanh(weight @ x)) - x) ** 2)

    total = jax.grad(by_hand)(shared.weight)
    (grad,) = Flux.gradient(lambda model: AEs.mse_loss(model, x), ae)
    assert_same((grad.encoder.encoder[0].weight, grad.decoder.decoder[0].weight), (total, 0 * total), tol=1e-6)

    expected, twin = shared.weight - 0.1 * total, copy.deepcopy(ae)
    trained(ae, x, 1, rule)
    Flux.update_(Flux.setup(rule, twin), twin, grad)
    assert_same((shared.weight, twin.decoder.decoder[0].weight), (expected, expected), tol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.parametrize("family", ["VAEs", "RHVAEs"])
def test_a_copy_is_independent_and_trains_alike(family, duplicate):
    model, x, key = FAMILIES[family](), batch(), jax.random.key(0)
    opt = Flux.setup(Flux.Adam(0.01), model)
    AET.train_(model, x, opt, key=key)
    twin, twin_opt = duplicate((model, opt))
    with unchanged(twin, twin_opt):
        AET.train_(model, x, opt, key=key)
    AET.train_(twin, x, twin_opt, key=key)
    assert_same(twin, model)


@pytest.mark.slow
def test_two_optimisers_take_turns():
    model, x = wide_ae(), batch()
    twin, rules = copy.deepcopy(model), (Flux.Adam(0.01), Flux.Momentum(0.01))
    opts, twin_opts = ([Flux.setup(rule, m) for rule in rules] for m in (model, twin))
    for step in range(6):
        AEs.train_(model, x, opts[step % 2])
    for step in range(6):
        Flux.update_(twin_opts[step % 2], twin, Flux.gradient(lambda m: AEs.mse_loss(m, x), twin)[0])
    assert_same(model, twin, tol=1e-5)


HOLDERS = {
    "attribute": lambda model, opt: model.encoder.encoder[1].weight,
    "numpy view": lambda model, opt: np.asarray(model.encoder.encoder[1].weight),
    "state": lambda model, opt: Flux.state(model),
    "leaves": lambda model, opt: jax.tree.leaves(model),
    "shallow copy": lambda model, opt: copy.copy(model.encoder.encoder[1]),
    "f32": lambda model, opt: Flux.f32(model),
    "returned by a gradient": lambda model, opt: Flux.withgradient(lambda m: (0.0, m.encoder.encoder[1].weight), model),
    "optimiser state": lambda model, opt: (Flux.state(opt), opt.encoder.encoder.layers[1].weight.state),
    "copied optimiser": lambda model, opt: jax.tree.leaves(opt),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_arrays_that_a_user_holds_stay_valid(holder):
    model, x = wide_ae(), batch()
    opt = Flux.setup(Flux.Adam(0.01), model)
    for _ in range(3):
        AEs.train_(model, x, opt)
    held = HOLDERS[holder](model, opt)
    before = arrays(held)
    for _ in range(4):
        AEs.train_(model, x, opt)
    assert_same(held, before)


def test_a_jit_that_closes_over_a_model_keeps_its_old_weights():
    model, x = trained(wide_ae(), batch()), batch()
    frozen = jax.jit(lambda x: model(x).decoder)
    before = np.array(frozen(x))
    trained(model, x, 4)
    assert_same(frozen(x), before)


def test_a_kept_bias_is_unchanged():
    bias = np.zeros(6, np.float32)
    ae = AET.Encoder(Dense(Random.randn(6, 6), bias)) * AET.Decoder(Dense(Random.randn(6, 6), bias))
    trained(ae, batch())
    assert ae.encoder.encoder.bias.any() and not bias.any()


def aligned(shape):
    """Memory that JAX uses without a copy."""
    return aligned_empty(shape, np.dtype(np.float32))


@pytest.mark.slow
@pytest.mark.parametrize(("n", "transposed"), [(4096, False), (44_000, False), (44_000, True)])
def test_a_call_has_read_its_inputs_when_it_returns(n, transposed):
    model, batches = make_ae() if n > 4096 else wide_ae(), [batch(n) for _ in range(6)]
    buffer = aligned((n, 6)).T if transposed else aligned((6, n))
    twin = copy.deepcopy(model)
    opt, twin_opt = Flux.setup(Flux.Adam(0.01), model), Flux.setup(Flux.Adam(0.01), twin)
    results = []
    for x in batches:
        buffer[...] = x
        results.append((model(buffer), AEs.mse_loss(model, x_in=buffer), Chain(Flux.identity)(buffer)))
        buffer[...] = 2 * x
        AEs.train_(model, buffer, opt)
        buffer[...] = np.nan
    for x, result in zip(batches, results, strict=True):
        assert_same(result, (twin(x), AEs.mse_loss(twin, x_in=x), x))
        AEs.train_(twin, 2 * x, twin_opt)


def test_assignment_copies_checks_and_takes_effect():
    layer, weight, x = Dense(2, 2), aligned((2, 2)), np.float32([1, 0])
    layer(x)
    weight[...] = [[1, 2], [3, 4]]
    layer.weight = weight
    weight[...] = 0
    assert layer(x).tolist() == [1, 3]
    layer.σ = jnp.negative
    assert layer(x).tolist() == [-1, -3]
    with pytest.raises(ValueError, match=r"Dense.weight must have shape \(2, 2\), got \(2, 3\)"):
        layer.weight = np.ones((2, 3))
    with pytest.raises(AttributeError, match="wieght"):
        layer.wieght = weight


def test_replacing_a_part_takes_effect():
    ae, x = make_ae(), batch()
    ae(x)
    ae.decoder = AET.Decoder(Chain(Flux.identity))
    assert_same(ae(x).decoder, ae.encoder(x))


@pytest.mark.slow
def test_a_plain_equinox_and_optax_loop_equals_train():
    model, x, rule = make_ae(), batch(), optax.adam(0.01)
    plain, state = model, rule.init(eqx.filter(model, eqx.is_array))

    @eqx.filter_jit
    def step(model, state):
        updates, state = rule.update(eqx.filter_grad(AEs.mse_loss)(model, x), state)
        return eqx.apply_updates(model, updates), state

    with unchanged(model):
        for _ in range(3):
            plain, state = step(plain, state)
    assert_same(trained(copy.deepcopy(model), x, rule=rule), plain, tol=1e-6)
    assert_same(trained(model, x), plain, tol=1e-5)


def test_tree_at_makes_an_independent_model():
    model = make_ae()
    edited = eqx.tree_at(lambda m: m.encoder.encoder.layers[0].bias, model, jnp.ones(5))
    with unchanged(model):
        trained(edited, batch())
    assert edited.encoder.encoder[0].bias.min() > 0.9


class Gain(eqx.Module):
    gains: list
    offsets: tuple

    def __call__(self, x):
        return x * self.gains[0][:, None] + self.offsets[0]


@pytest.mark.slow
@pytest.mark.parametrize("ones", [jnp.ones, np.ones])
def test_a_users_own_module_is_trained_in_place(ones):
    gain = Gain([ones(6)], (jnp.zeros(()),))
    ae = AET.Encoder(Chain(gain, lambda x: 2 * x, Dense(6, 2))) * AET.Decoder(*SIZES)
    trained(ae, batch())
    assert differs(gain.gains[0], np.ones(6)) and gain.offsets[0] != 0
    gain.gains[0] = jnp.zeros(6)
    assert_same(ae.encoder(batch()), ae.encoder(batch()))  # with no gain, two different batches have one code


def test_return_value_and_printing(capsys):
    model, x = make_ae(), batch()
    opt = Flux.setup(Flux.Adam(), model)
    assert AEs.train_(model, x, opt) is None
    loss = AEs.train_(model, x, opt, verbose=True, loss_return=True)
    assert type(loss) is float
    assert float(capsys.readouterr().out.removeprefix("Loss: ")) == pytest.approx(loss)


def test_a_model_prints_as_a_tree_with_its_parameter_count():
    text = repr(make_vae())
    assert "mu=Dense(5, 2)," in text and "Dense(6, 5, tanh)," in text
    assert text.endswith(f"# Total: {sum(array.size for array in arrays(make_vae()))} parameters")


@pytest.mark.slow
def test_threads_train_separate_models_with_their_own_replay():
    models, x = [make_vae() for _ in range(4)], batch()
    draws = [[Random.randn(2, 8) for _ in range(20)] for _ in models]

    def run(model, noise):
        opt = Flux.setup(Flux.Adam(0.01), model)
        with Random.replay(noise):
            for _ in noise:
                VAEs.train_(model, x, opt, loss_kwargs={"reg_function": lambda out: jnp.mean(out.z**2)})

    twins = copy.deepcopy(models)
    threads = [threading.Thread(target=run, args=pair) for pair in zip(models, draws, strict=True)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for twin, noise in zip(twins, draws, strict=True):
        run(twin, noise)
    assert_same(models, twins)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda f: f, AET.pure], ids=["plain", "pure"])
def test_the_cache_keeps_no_model_alive(wrap):
    def use():
        model, x = make_vae(), batch(3)
        loss = wrap(lambda m, x: VAEs.loss(m, x) + 0 * len(model.encoder.encoder))
        VAEs.train_(model, x, Flux.setup(Flux.Adam(), model), loss_function=loss)
        model.encoder(x)
        return weakref.ref(model), weakref.ref(model.encoder.mu)

    references = use()
    gc.collect()
    assert [reference() for reference in references] == [None, None]
