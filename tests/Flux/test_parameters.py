"""A model's arrays as a whole, and the small tools for arrays."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoencodertoolkit import Flux, Random
from autoencodertoolkit.Flux import BatchNorm, Chain, Dense
from tests.support import assert_same, batch, make_rhvae, unchanged


def shared():
    layer = Dense(6, 6, Flux.tanh)
    return Chain(layer, BatchNorm(6), layer, Dense(6, 2, bias=False))


def test_trainables_are_each_trained_array_once_and_carry_gradients():
    model = shared()
    assert_same(
        Flux.trainables(model), [model[0].weight, model[0].bias, model[1].beta, model[1].gamma, model[3].weight]
    )
    assert Flux.trainables(model, path=True)[-1][0] == ("layers", 3, "weight")
    (grad,) = Flux.gradient(lambda model: sum(jnp.sum(w**2) for w in Flux.trainables(model)), model)
    assert_same(grad.layers[3].weight, 2 * model[3].weight)


def test_destructure_is_column_major_and_restructure_undoes_it():
    model, x = shared(), batch()
    flat, re = Flux.destructure(model)
    assert len(flat) == len(re) == 36 + 3 * 6 + 12
    assert_same(flat[:6], model[0].weight[:, 0])
    assert_same(re(x, flat), model(x))
    with unchanged(model):
        doubled = re(2 * np.array(flat, float))
    assert doubled[0] is doubled[2]
    assert_same((doubled[3].weight, doubled[1].sigma2), (2 * model[3].weight, model[1].sigma2))
    with pytest.raises(ValueError, match="the model's 66 parameters"):
        re(flat[1:])


def test_the_gradient_of_the_vector_is_the_vector_of_the_gradient():
    model, x = Chain(Dense(6, 3, Flux.tanh), Dense(3, 1)), batch()
    flat, re = Flux.destructure(model)
    (expected,) = Flux.gradient(lambda model: model(x).sum(), model)
    assert_same(Flux.gradient(lambda p: re(p)(x).sum(), flat)[0], Flux.destructure(expected)[0], tol=1e-6)


def test_fmap_keeps_sharing_and_centroids_and_takes_several_models():
    model, other, rhvae = shared(), shared(), make_rhvae()
    with unchanged(model, other):
        mean = Flux.fmap(lambda a, b: (np.array(a, float) + b) / 2, model, Flux.state(other))
    assert mean[0] is mean[2]
    assert_same(mean[2].weight, (model[0].weight + other[0].weight) / 2)
    zeroed = Flux.fmap(np.zeros_like, rhvae)
    assert not Flux.destructure(zeroed)[0].any()
    assert_same(zeroed.centroids_data, rhvae.centroids_data)
    with pytest.raises(ValueError, match=r"one without layers\[0\]"):
        Flux.fmap(np.add, model, Dense(6, 6))


def test_a_tied_array_counts_once_and_stays_tied():
    down = Dense(6, 2, bias=False)
    model = Chain(Dense(Flux.transpose(down.weight), False), down)
    flat, re = Flux.destructure(model)
    assert len(flat) == 12
    for doubled in (re(2 * flat), Flux.fmap(jnp.add, model, model), Flux.fmap(jnp.add, model, Flux.state(model))):
        assert_same((doubled[0].weight.T, Flux.trainables(doubled)), (2 * down.weight, [2 * down.weight]))


def test_fmap_replaces_what_exclude_picks():
    model = Flux.fmap(lambda d: Dense(2 * d.weight), before := shared(), exclude=lambda x: isinstance(x, Dense))
    assert model[0] is model[2] and model[0].sigma is Flux.identity
    assert_same((model[3].weight, model[1]), (2 * before[3].weight, before[1]))


@given(length=st.integers(1, 20), n=st.integers(1, 25))
def test_chunks_are_the_array_in_equal_pieces_but_for_the_last(length, n):
    x = Random.rand(2, length)
    pieces = Flux.chunk(x, n)
    assert len(pieces) <= n and {piece.shape[1] for piece in pieces[:-1]} <= {-(-length // n)}
    assert_same(np.hstack(pieces), x)
    assert_same(Flux.chunk(x.T, size=pieces[0].shape[1], dims=1), [piece.T for piece in pieces])


def test_chunk_takes_a_range_and_sizes():
    assert [piece.tolist() for piece in Flux.chunk(range(5), size=[2, 0, 3])] == [[0, 1], [], [2, 3, 4]]
    with pytest.raises(ValueError, match="size must add up to 5"):
        Flux.chunk(range(5), size=[2, 2])
    with pytest.raises(TypeError, match="either n or size"):
        Flux.chunk(range(5))


@pytest.mark.parametrize(("matrices", "vectors"), [(5, (3, 5)), (1, (3, 5)), (5, (3,))])
def test_batched_vec(matrices, vectors):
    A, b = Random.randn(2, 3, matrices), Random.randn(vectors)
    assert_same(Flux.batched_vec(A, b), np.einsum("ij...,j...->i...", A, b), tol=1e-5)
    with pytest.raises(ValueError, match="A and b must have shapes"):
        Flux.batched_vec(A, b[1:])


def test_randn_like_follows_its_array_into_a_loss():
    with Random.seeded(0):
        expected = Random.randn(np.float32, 2, 5)
    assert_same(Flux.gradient(lambda x: jnp.sum(x * Flux.randn_like(x)), np.ones((2, 5)))[0], expected)
    assert isinstance(Flux.randn_like(jnp.ones(2)), jnp.ndarray) and Flux.rand_like(expected, (3, 1)).shape == (3, 1)
