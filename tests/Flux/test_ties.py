"""Tied weights: an array that a constructor takes from another layer is one parameter."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from autoencodertoolkit import JLD2, Flux
from autoencodertoolkit.Flux import Chain, Dense
from tests.support import assert_same, batch


def step(model, x, rule=None):
    opt = Flux.setup(rule or Flux.Descent(0.1), model)
    Flux.update_(opt, model, Flux.gradient(lambda model: Flux.mse(model(x), x), model)[0])


def classic():
    down = Dense(6, 2, Flux.tanh, bias=False)
    return Chain(down, Dense(Flux.transpose(down.weight), False))


def twice():
    first = Dense(6, 6, Flux.tanh)
    return Chain(first, Dense(first.weight, first.bias))


def is_tied(model):
    step(model, batch())
    return np.array_equal(model[0].weight, model[1].weight.T if len(model[0].weight) == 2 else model[1].weight)


@pytest.mark.parametrize("rule", [Flux.Descent(0.1), optax.sgd(0.1)], ids=["Flux", "optax"])
def test_a_transposed_tie_gets_the_sum_of_both_gradients(rule):
    model, x = classic(), batch()
    W = model[0].weight
    expected = W - 0.1 * jax.grad(lambda W: jnp.mean((W.T @ jnp.tanh(W @ x) - x) ** 2))(W)
    step(model, x, rule)
    assert_same((model[0].weight, model[1].weight), (expected, expected.T), tol=1e-6)
    assert "Total: 12 parameters" in repr(model)
    assert_same(Flux.state(model).layers[1].weight.parent, expected, tol=1e-6)


def test_convolutions_tie_too():
    down = Flux.Conv((3,), (1, 2))
    model = Chain(down, Flux.ConvTranspose(down.weight))
    before = down.weight
    step(model, batch()[:, None])
    assert np.array_equal(down.weight, model[1].weight) and not np.array_equal(down.weight, before)


def saved(model, tmp_path):
    JLD2.jldsave(tmp_path / "model.jld2", model=model)
    return JLD2.load(tmp_path / "model.jld2", "model")


@pytest.mark.parametrize("make", [classic, twice])
@pytest.mark.parametrize(
    "copied",
    [lambda m, _: copy.deepcopy(m), lambda m, _: Flux.f32(m), lambda m, _: pickle.loads(pickle.dumps(m)), saved],
)
def test_a_copy_keeps_its_ties_and_has_none_with_the_original(make, copied, tmp_path):
    model = make()
    before = Flux.state(model)
    assert is_tied(copied(model, tmp_path))
    assert_same(Flux.state(model), before)


@pytest.mark.parametrize(
    "second",
    [
        lambda first, other: setattr(other, "weight", first.weight) or other,
        lambda first, other: Flux.loadmodel_(other, first),
        lambda first, other: copy.copy(first),
        lambda first, other: Dense(np.array(first.weight)),
        lambda first, other: Dense(first.weight.copy()),
        lambda first, other: Dense((Flux.state(first), first.weight)[0].weight),
    ],
    ids=["assignment", "loadmodel_", "copy", "NumPy", "array copy", "state"],
)
def test_nothing_else_ties(second, tmp_path):
    first = Dense(6, 6, Flux.tanh)
    model = Chain(first, second(first, Dense(6, 6)))
    assert not is_tied(saved(model, tmp_path)) and not is_tied(model)


def test_assignment_and_loading_keep_a_tie():
    model = classic()
    model[1].weight = W = batch(2)
    np.testing.assert_allclose(model[0].weight, W.T, rtol=1e-6)
    assert is_tied(Flux.loadmodel_(model, Flux.state(classic())))
    with pytest.raises(ValueError, match="two values"):
        Flux.loadmodel_(twice(), Chain(Dense(6, 6), Dense(6, 6)))
    with pytest.raises(ValueError, match="the matrix that a layer holds"):
        Flux.transpose(W)
