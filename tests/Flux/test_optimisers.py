"""Optimiser states: their parts, adjusting, freezing, and the rules that Julia's recordings leave out."""

import copy

import equinox as eqx
import jax
import numpy as np
import optax
import pytest

from autoencodertoolkit import AEs, Flux, InfoMaxVAEs, VAEs
from autoencodertoolkit.Flux import Dense
from tests.support import FAMILIES, assert_same, batch, compilations, differs, make_ae, make_rhvae, unchanged


def steps_of(rule, gradients, start=0.0):
    """The successive values of one weight."""
    layer = Dense(np.full((1, 1), start), False)
    opt = Flux.setup(rule, layer)
    return [Flux.update_(opt, layer, {"weight": np.full((1, 1), g)})[1].weight.item() for g in gradients]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "reference"),
    [
        (Flux.RAdam(0.1, (0.9, 0.9)), optax.radam(0.1, 0.9, 0.9, threshold=4)),
        (Flux.RMSProp(0.1, centred=True), optax.rmsprop(0.1, eps_in_sqrt=False, centered=True)),
        (
            Flux.OptimiserChain(Flux.AccumGrad(2), Flux.Adam(0.1)),
            optax.MultiSteps(optax.adam(0.1), 2),
        ),
    ],
)
def test_rules_agree_with_optax(rule, reference):
    gradients = np.cos(np.arange(10))
    assert steps_of(rule, gradients) == pytest.approx(steps_of(reference, gradients), abs=1e-4)


@pytest.mark.parametrize(
    ("rule", "gradients", "expected"),
    [
        (Flux.Lion(0.1), [3, -2], [0.9, 1.0]),
        (Flux.Rprop(0.1), [1, 1, -1, -1], [0.9, 0.78, 0.78, 0.84]),
        (Flux.OAdam(0.1), [2, 2], [0.8, 0.7]),
        (Flux.SignDecay(λ=0.1), [0], [0.9]),
        (Flux.ClipNorm(0.5), [1e30, 0], [0.5, 0.5]),
    ],
)
def test_rules_take_the_steps_of_their_formulas(rule, gradients, expected):
    assert steps_of(rule, gradients, start=1.0) == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
def test_a_new_learning_rate_keeps_the_moments_and_compiles_nothing():
    model, x = make_ae(), batch()
    opt = Flux.setup(Flux.Adam(1e-2), model)
    AEs.train_(model, x, opt)
    start, (twin, twin_opt) = Flux.state(model), copy.deepcopy((model, opt))
    with compilations() as seen:
        Flux.adjust_(opt, 1e-3)
        AEs.train_(model, x, opt)
    AEs.train_(twin, x, twin_opt)
    assert not seen and opt.encoder.encoder.layers[0].weight.rule.η == 1e-3
    small, large = (m.encoder.encoder[0].weight - start.encoder.encoder.layers[0].weight for m in (model, twin))
    assert_same(10 * small, large, tol=1e-5)


def test_a_new_rate_for_a_part_compiles_nothing():
    model, x = make_ae(), batch()
    opt = Flux.setup(Flux.Adam(1e-2), model)
    AEs.train_(model, x, opt)
    decoder = copy.deepcopy(model.decoder)
    with unchanged(model.encoder), compilations() as seen:
        Flux.adjust_(opt.encoder, 0.0)
        AEs.train_(model, x, opt)
    assert not seen and differs(model.decoder, decoder)


def test_a_part_can_have_its_own_rate():
    model = make_ae()
    opt, before = Flux.setup(Flux.AdamW(1e-2, lambda_=0.1), model), copy.deepcopy(model)
    Flux.adjust_(opt.decoder, η=0, λ=0)
    AEs.train_(model, batch(), opt)
    assert_same(model.decoder, before.decoder)
    assert differs(model.encoder, before.encoder)


@pytest.mark.slow
@pytest.mark.parametrize("rule", [Flux.Adam(0.01), optax.adamw(0.01)], ids=["Flux", "optax"])
def test_freeze_and_thaw(rule):
    model, x = make_ae(), batch()
    opt, before = Flux.setup(rule, model), copy.deepcopy(model)
    Flux.freeze_(opt.encoder)
    AEs.train_(model, x, opt)
    assert_same(model.encoder, before.encoder)
    assert differs(model.decoder, before.decoder)
    Flux.thaw_(opt)
    AEs.train_(model, x, opt)
    assert differs(model.encoder, before.encoder)


@pytest.mark.slow
def test_a_thawed_part_takes_its_own_first_step():
    model, x = make_ae(), batch()
    opt, layer = Flux.setup(Flux.Adam(0.01), model), model.decoder.decoder[1]
    Flux.freeze_(opt.decoder)
    for _ in range(3):
        AEs.train_(model, x, opt)
    Flux.thaw_(opt.decoder)
    Flux.loadmodel_(opt, Flux.state(opt))
    AEs.train_(model, x, opt)
    assert_same(abs(layer.bias), np.full(6, 0.01), tol=1e-5)  # Adam's first step is η in every element


@pytest.mark.slow
def test_an_array_that_a_gradient_left_out_takes_its_own_first_step():
    model, x = make_ae(), batch()
    opt = Flux.setup(Flux.Adam(0.01), model)
    for _ in range(3):
        (grad,) = Flux.gradient(lambda model: AEs.mse_loss(model, x), model)
        Flux.update_(opt, model, eqx.tree_at(lambda grad: grad.decoder, grad, None))
    before = np.array(model.decoder.decoder[1].weight)
    Flux.update_(opt, model, Flux.gradient(lambda model: AEs.mse_loss(model, x), model)[0])
    np.testing.assert_allclose(abs(model.decoder.decoder[1].weight - before), 0.01, rtol=1e-3)


@pytest.mark.slow
def test_a_part_of_a_state_trains_that_part_of_the_model():
    model, x, key = make_rhvae(), batch(), jax.random.key(0)
    opt, twin = Flux.setup(Flux.Adam(0.01), model), copy.deepcopy(model.vae)
    with unchanged(model.metric_chain):
        VAEs.train_(model.vae, x, opt.vae, key=key)
    VAEs.train_(twin, x, Flux.setup(Flux.Adam(0.01), twin), key=key)
    assert_same(model.vae, twin, tol=1e-6)
    assert opt.metric_chain.diag.bias.state[2] == pytest.approx((0.9, 0.999))


@pytest.mark.slow
def test_optax_trains_both_parts_of_an_infomax_vae_as_a_flux_rule_does():
    model, x, key = FAMILIES["InfoMaxVAEs"](), batch(), jax.random.key(0)
    twin = copy.deepcopy(model)
    for trained, rule in ((model, optax.sgd(0.01, 0.9)), (twin, Flux.Momentum(0.01))):
        opt = Flux.setup(rule, trained)
        for _ in range(2):
            InfoMaxVAEs.train_(trained, x, opt, key=key)
    assert_same(model, twin, tol=1e-5)


def test_a_tuple_of_models_is_a_model():
    model, x = make_ae(), batch()
    twin, parts = copy.deepcopy(model), (model.encoder, model.decoder)
    val, grad = Flux.withgradient(lambda parts: Flux.mse(parts[1](parts[0](x)), x), parts)
    Flux.update_(Flux.setup(Flux.Adam(), parts), parts, grad[0])
    assert val == pytest.approx(AEs.train_(twin, x, Flux.setup(Flux.Adam(), twin), loss_return=True))
    assert_same(model, twin, tol=1e-6)


def test_gradients_of_arrays_and_numbers_with_extra_results():
    val, grad = Flux.withgradient(lambda v, a, n: ((a * v**n).sum(), {"a": a}), np.float64([1, 2]), 3.0, 2)
    assert (val[0], val[1]["a"], grad[0].tolist(), grad[1], grad[2]) == (15, 3, [6, 12], 5, None)


@pytest.mark.parametrize("rule", [Flux.Adam(0.01), optax.adam(0.01)], ids=["Flux", "optax"])
def test_the_state_of_an_optimiser_restores_it(rule):
    model, x = make_ae(), batch()
    opt = Flux.setup(rule, model)
    AEs.train_(model, x, opt)
    twin = copy.deepcopy(model)
    twin_opt = Flux.loadmodel_(Flux.setup(rule, twin), Flux.state(opt))
    AEs.train_(model, x, opt)
    AEs.train_(twin, x, twin_opt)
    assert_same(model, twin)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m, o: Flux.Adam(10 ^ -3), ValueError, r"10\^-3"),
        (lambda m, o: Flux.adjust_(o, 10 ^ -3), ValueError, r"10\^-3"),
        (lambda m, o: Flux.Adam(1e-3, 0.9), TypeError, "beta must be 2 numbers"),
        (lambda m, o: Flux.adjust_(o, lr=0.1), TypeError, "got 'lr'"),
        (lambda m, o: Flux.setup(m, Flux.Adam()), TypeError, "rule must be a rule"),
        (lambda m, o: Flux.setup(Flux.Adam, m), TypeError, "rule must be a rule"),
        (lambda m, o: Flux.freeze_(m.encoder), TypeError, "opt must be the state"),
        (lambda m, o: o.encodr, AttributeError, "no field 'encodr'"),
        (lambda m, o: Flux.update_(o, m, (m,)), ValueError, r"did you mean grad\[0\]"),
        (lambda m, o: Flux.gradient(lambda m: m(batch()).decoder, m), ValueError, "f must return a scalar"),
    ],
)
def test_errors_name_their_cause(call, error, message):
    model = make_ae()
    opt = Flux.setup(Flux.Adam(), model)
    with unchanged(model, opt), pytest.raises(error, match=message):
        call(model, opt)


@pytest.mark.parametrize(("couple", "decays"), [(False, [0.5, 0.5]), (True, [0.05, 0.1])])
def test_adamws_decay_follows_the_learning_rate_if_coupled(couple, decays):
    layer = Flux.Dense([[1.0]], False)
    opt = Flux.setup(Flux.AdamW(0.1, lambda_=0.5, couple=couple), layer)
    for rate, decay in zip([0.1, 0.2], decays, strict=True):
        Flux.adjust_(opt, rate)
        before = layer.weight.item()
        Flux.update_(opt, layer, {"weight": np.float32([[3]])})
        assert layer.weight.item() == pytest.approx(before - rate - decay * before, abs=1e-5)
