"""One stream, fresh noise on each call, and never the same noise twice by accident."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random, VAEs
from tests.support import FAMILIES, assert_same, batch, differs, make_vae


def test_a_seed_repeats_a_whole_run():
    def run(seed):
        Random.seed_(seed)
        model = make_vae()
        opt = Flux.setup(Flux.Adam(0.01), model)
        for x in Flux.DataLoader(batch(16) + Random.rand(6, 16), batchsize=8, shuffle=True):
            VAEs.train_(model, x, opt)
        return model

    assert_same(run(1), run(1))
    assert differs(run(1), run(2))


LOSSES = {
    "default": None,
    "calls the model": lambda model, x: jnp.mean(model(x).mu ** 2),
    "draws": lambda model, x: jnp.sum(Random.randn(3)) + Random.rand(),
    "pure and draws": AET.pure(lambda model, x: jnp.sum(Random.randn(3))),
    "shuffles": lambda model, x: Random.shuffle(x)[0] @ jnp.arange(8.0) + Random.sample(x),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LOSSES)
def test_each_step_draws_fresh_noise(name):
    model, x = make_vae(), batch()
    opt = Flux.setup(Flux.Descent(0), model)
    assert len({VAEs.train_(model, x, opt, loss_function=LOSSES[name], loss_return=True) for _ in range(4)}) == 4


@pytest.mark.slow
@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"AEs"}))
def test_a_key_fixes_the_noise_also_under_jit(family):
    model, x, keys = FAMILIES[family](), batch(), jax.random.split(jax.random.key(0))
    call = jax.jit(lambda model, key: model(x, latent=True, key=key))
    assert_same(call(model, keys[0]), model(x, latent=True, key=keys[0]), tol=1e-5)
    assert differs(call(model, keys[0]), call(model, keys[1]))


TRANSFORMATIONS = {
    "jit": lambda f, x: jax.jit(f)(x),
    "vmap": lambda f, x: jax.vmap(f)(x[None])[0],
    "scan": lambda f, x: jax.lax.map(f, x[None])[0],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_drawing_under_a_users_transformation_without_a_key_raises(name):
    model, x, transform = make_vae(), batch(), TRANSFORMATIONS[name]

    def loss(model, x):
        return transform(lambda x: VAEs.loss(model, x), x)

    for call in (
        lambda: loss(model, x),
        lambda: transform(lambda x: x + Random.randn(), x),
        lambda: transform(lambda x: Flux.Dense(6, 2)(x), x),
        lambda: VAEs.train_(model, x, Flux.setup(Flux.Adam(), model), loss_function=loss),
        lambda: VAEs.train_(model, x, Flux.setup(Flux.Adam(), model), loss_function=AET.pure(loss)),
    ):
        with pytest.raises(RuntimeError, match="pass key="):
            call()


def test_replay_hands_out_draws_in_order_and_then_ends():
    noise = np.float32([[1, 2, 3]])
    with Random.replay([noise, [2, 0, 1]]):
        assert_same(VAEs.reparameterize(np.zeros((1, 3)), np.zeros((1, 3))), noise)
        assert Random.shuffle([10, 20, 30]).tolist() == [30, 10, 20]
        with pytest.raises(ValueError, match="no more draws"):
            Random.randn(1)
    assert differs(Random.randn(1, 3), noise)


@pytest.mark.parametrize(("draw", "message"), [([1, 2, 3], "counts from 0"), ([0, 1], r"shape \(3,\), got .*\(2,\)")])
def test_replay_refuses_a_draw_of_the_wrong_kind(draw, message):
    with Random.replay([draw]), pytest.raises(ValueError, match=message):
        Random.randperm(3)


def test_draws_have_their_distributions():
    normal, uniform = Random.randn(np.float32, 100, 200), Random.rand((100, 200))
    assert (normal.dtype, uniform.dtype) == (np.float32, np.float64)
    assert (normal.mean(), normal.std(), uniform.mean()) == pytest.approx((0, 1, 0.5), abs=0.03)
    assert (
        sorted(Random.sample(range(5, 10), 5, replace=False)) == sorted(Random.shuffle(range(5, 10))) == [5, 6, 7, 8, 9]
    )
    assert set(Random.sample(["a", "b"], 50)) == {"a", "b"}
    with pytest.raises(ValueError, match="n must be at most"):
        Random.sample(range(3), 4, replace=False)
