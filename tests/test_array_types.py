"""NumPy data gives writable NumPy results, and JAX data gives JAX results."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random, RHVAEs, VAEs, evaluation, utils
from tests.support import batch, make_rhvae, make_vae

pytestmark = pytest.mark.slow

CALLS = {
    "forward": lambda m, x: (m.vae(x, latent=True), m.vae.encoder(x), m.vae.encoder(x)),
    "loss": lambda m, x: (VAEs.loss(m.vae, x, key=jax.random.key(0)), VAEs.loss(m.vae, x_in=x), Flux.mse(x, x)),
    "densities": lambda m, x: (AET.spherical_logprior(x), AET.encoder_kl(m.vae.encoder, m.vae.encoder(x))),
    "metric": lambda m, x: utils.slogdet(RHVAEs.G_inv(x[:2], m)),
    "functions": lambda m, x: (Flux.relu(x), Flux.softmax(x), Flux.vcat(x, x), Flux.flatten(x), utils.randn_sample(x)),
    "gradient": lambda m, x: (Flux.withgradient(jnp.sum, x), utils.finite_difference_gradient(Flux.relu, x[0])),
    "evaluation": lambda m, x: (evaluation.encode(m, x), evaluation.log_marginal_likelihood(m, x, n_samples=2)),
    "distribution": lambda m, x: AET.distribution(m.vae.decoder, m.vae(x)).log_prob(x),
    "data": lambda m, x: (list(Flux.DataLoader(x, batchsize=3)), Flux.splitobs(x, at=0.5), Random.shuffle(x)),
}


@pytest.mark.parametrize("name", CALLS)
def test_results_are_like_their_data(name):
    model, x = make_rhvae(), batch()
    for leaf in jax.tree.leaves(CALLS[name](model, x)):
        assert isinstance(leaf, np.floating) or (type(leaf) is np.ndarray and leaf.ndim and leaf.flags.writeable)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(CALLS[name](model, jnp.asarray(x))))


def test_a_call_without_data_gives_numpy():
    model, key = make_rhvae(), jax.random.key(0)
    results = AET.sample(model, 2, key=key), RHVAEs.update_metric(model).M, Random.randn(2, key=key)
    assert {type(result) for result in results} == {np.ndarray}


def test_an_index_out_of_range_raises_and_a_loss_is_a_number_to_pandas():
    model, x = make_vae(), batch()
    with pytest.raises(IndexError):
        model.encoder(x).mu[2]
    row = {"loss": VAEs.loss(model, x), "value": Flux.withgradient(lambda m: VAEs.loss(m, x), model).val}
    assert list(pd.DataFrame([row]).mean(numeric_only=True).index) == ["loss", "value"]


def test_writing_to_a_result_changes_nothing_else():
    model, x = Flux.Chain(Flux.identity), batch()
    for _ in range(2):
        model(x)[...] = 0
    assert x.all()


@pytest.mark.parametrize(
    "call",
    [
        lambda model, x: model(x),
        lambda model, x: AET.train_(model, x, Flux.setup(Flux.Adam(), model)),
        lambda model, x: AET.fit(model, x, Flux.Adam(), epochs=1),
        lambda model, x: AET.fit(model, (x, x), Flux.Adam(), epochs=1),
        lambda model, x: evaluation.encode(model, x),
        lambda model, x: Flux.DataLoader(x),
    ],
)
def test_a_sparse_matrix_is_told_to_become_dense(call):
    with pytest.raises(TypeError, match="toarray"):
        call(make_vae(), scipy.sparse.csr_array(batch()))
