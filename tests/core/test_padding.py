"""New batch sizes run on padded batches, which changes neither a result nor the random stream."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random, RHVAEs, evaluation
from autoencodertoolkit._core.compilation import padding
from tests.support import SIZES, assert_same, batch, compilations, make_rhvae

pytestmark = pytest.mark.slow

CALLS = {
    "layers": lambda m, x: m.vae.encoder.encoder(x),
    "JAX data": lambda m, x: m.vae.encoder(jax.device_put(x)),
    "forward": lambda m, x: m.vae(x, latent=True),
    "densities": lambda m, x: (
        AET.decoder_loglikelihood(x, x[:2], m.vae.decoder),
        AET.encoder_kl(m.vae.encoder, m.vae.encoder(x)),
        AET.priors.Mixture(np.eye(2)).log_prob(x[:2]),
    ),
    "metrics": lambda m, x: (AET.utils.slogdet(RHVAEs.G_inv(x[:2], m)), AET.diffgeo.pullback_metric(m, x[:2])),
    "energies": lambda m, x: (
        AET.HVAEs.potential_energy(x, x[:2], m.vae.decoder, m.vae.decoder(x[2:4])),
        RHVAEs.grad_hamiltonian(x, x[:2], x[2:4], m, "z"),
    ),
    "exp_map": lambda m, x: AET.diffgeo.exp_map(m, x[:2], x[2:4] / 10, n_points=3),
    "evaluation": lambda m, x: (
        np.array(evaluation.elbo(m, x)),
        evaluation.log_marginal_likelihood(m, x, n_samples=3, key=jax.random.key(0)),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_new_sizes_compile_nothing_and_give_the_exact_call(name, monkeypatch):
    model, x = make_rhvae(), batch(40)

    def run(n):
        Random.seed_(n)
        return CALLS[name](model, x[:, :n]), np.array(Random.rand())

    run(33), run(34)
    with compilations() as seen:
        padded = run(37)
    assert not seen
    monkeypatch.setattr(padding, "plan", lambda *_: None)
    exact = run(37)
    assert_same(padded, exact, tol=1e-5)
    assert jax.tree.map(type, padded) == jax.tree.map(type, exact)


@pytest.mark.parametrize("sizes", [[4, 16], [3, 1]])
def test_a_categorical_decoder_with_positions_is_padded(sizes):
    decoder, z = AET.CategoricalDecoder(sizes, 2, [5], [Flux.tanh], Flux.softmax), batch(9)[:2]
    whole, _ = decoder(z).p, decoder(z[:, :2])
    with compilations() as seen:
        part = decoder(z[:, :7]).p
    assert not seen
    np.testing.assert_allclose(part, whole[..., :7], atol=1e-6)


def test_a_reshape_that_takes_in_the_batch_is_never_padded():
    decoder = AET.CategoricalDecoder(Flux.Chain(Flux.Dense(2, 4), AET.Reshape(4, 64), Flux.softmax))
    for n in (3, 5):
        with pytest.raises(ValueError, match="matching number of elements"):
            decoder(batch(n)[:2])


@pytest.mark.parametrize(
    "layer",
    [
        Flux.normalise,
        Flux.BatchNorm(6, track_stats=False),
        AET.ActivationOverDims(Flux.softmax, 2),
        AET.pure(lambda x: x - x.mean()),
        jnp.flip,
        jax.nn.softmax,
    ],
)
def test_what_couples_samples_is_never_padded(layer):
    encoder = AET.Encoder(Flux.Chain(Flux.Scale(6), layer))
    for x in (batch(3), batch(5)):
        np.testing.assert_allclose(encoder(x), layer(jnp.asarray(x)), atol=1e-5)


def test_an_error_names_the_real_shape_and_a_frequent_size_gets_its_own_program():
    encoder = AET.Encoder(*SIZES[:2], [3], *SIZES[3:])
    for n in (3, 5):
        with pytest.raises(ValueError, match=rf"got \(2, {n}\)"):
            encoder(np.ones((2, n)))
    encoder(batch(3)), encoder(batch(5))
    with compilations() as seen:
        for _ in range(100):
            encoder(batch(5))
    assert len(seen) == 1
