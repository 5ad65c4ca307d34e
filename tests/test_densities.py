"""The densities of encoders and decoders against distreqx, which has no batch axis and is mapped over one."""

import jax
import numpy as np
import pytest
from distreqx import distributions as dx
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

import autoencodertoolkit as AET
from autoencodertoolkit import Flux
from tests.strategies import close, float64, values
from tests.support import SIZES, arrays

SPLIT = (*SIZES[:4], *SIZES[2:4])
triples = st.sampled_from([(1, 1), (1, 3), (4, 3)]).flatmap(lambda shape: st.tuples(*[values(*shape)] * 3))


def by_sample(function):
    return jax.jit(jax.vmap(function, in_axes=-1))


normal_log_prob = by_sample(lambda x, mu, sigma: dx.MultivariateNormalDiag(mu, sigma).log_prob(x))
normal_kl = by_sample(lambda mu, sigma: dx.Normal(mu, sigma).kl_divergence(dx.Normal(0 * mu, 0 * mu + 1)).sum())
bernoulli_log_prob = by_sample(lambda x, p: dx.Bernoulli(probs=p).log_prob(x).sum())
categorical_log_prob = by_sample(lambda x, p: dx.Categorical(probs=p).log_prob(x.argmax()))


def gaussian_output(network, mu, logsigma):
    spread = {"logσ": logsigma} if "Log" in type(network).__name__ else {"σ": np.exp(logsigma)}
    return {"µ": mu, **spread}


@pytest.mark.slow
@pytest.mark.parametrize("kind", [AET.JointGaussianLogEncoder, AET.JointGaussianEncoder])
@float64()
@given(triples)
def test_the_posterior_and_its_kl_divergence(kind, triple):
    (z, mu, logsigma), encoder = triple, Flux.f64(kind(*SIZES))
    output, expected = gaussian_output(encoder, mu, logsigma), normal_log_prob(z, mu, np.exp(logsigma))
    close(AET.encoder_logposterior(z, encoder, output), expected)
    close(AET.encoder_logposterior(z[:, -1], encoder, output, z.shape[1] - 1), expected[-1])
    close(AET.encoder_kl(encoder, output), normal_kl(mu, np.exp(logsigma)))


@given(values(3, 4), values(3, 4), st.sampled_from([1.0, 1e-4, 1e-8]))
def test_kl_is_not_negative_even_in_float32_close_to_the_prior(mu, logsigma, scale):
    encoder = AET.JointGaussianLogEncoder(*SIZES)

    def kl(scale):
        return np.asarray(AET.encoder_kl(encoder, {"mu": scale * mu, "logsigma": scale * logsigma}))

    assert (kl(scale) >= 0).all()
    assert (kl(0.0) == 0).all()


@float64()
@given(triples)
def test_the_prior(triple):
    z = triple[0]
    close(AET.spherical_logprior(z), normal_log_prob(z, 0 * z, 0 * z + 1))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["JointGaussian", "JointGaussianLog", "SplitGaussian", "SplitGaussianLog"])
@float64()
@given(triples)
def test_gaussian_likelihoods(kind, triple):
    (x, mu, logsigma), decoder = (
        triple,
        Flux.f64(getattr(AET, f"{kind}Decoder")(*(SPLIT if "Split" in kind else SIZES))),
    )
    got = AET.decoder_loglikelihood(x, np.zeros((2, x.shape[1])), decoder, gaussian_output(decoder, mu, logsigma))
    close(got, normal_log_prob(x, mu, np.exp(logsigma)))


@float64()
@given(triples, st.floats(0.1, 10))
def test_the_likelihood_with_a_fixed_spread(triple, sigma):
    (x, mu, _), decoder = triple, Flux.f64(AET.SimpleGaussianDecoder(*SIZES))
    got = AET.decoder_loglikelihood(x, np.zeros((2, x.shape[1])), decoder, {"mu": mu}, σ=sigma)
    close(got, normal_log_prob(x, mu, np.full_like(x, sigma)))


@pytest.mark.slow
@float64()
@given(triples)
def test_discrete_likelihoods(triple):
    """Logits are at most 3 in size, so that Flux's ϵ inside the logarithm is below the rounding error."""
    (scores, logits, _), chain = triple, Flux.f64(Flux.Chain(Flux.Dense(2, 4)))
    z, binary, one_hot = np.zeros((2, scores.shape[1])), 1.0 * (scores > 0), np.eye(len(scores))[:, scores.argmax(0)]
    p = expit(logits)
    close(AET.decoder_loglikelihood(binary, z, AET.BernoulliDecoder(chain), {"p": p}), bernoulli_log_prob(binary, p))
    p = softmax(logits, 0)
    got = AET.decoder_loglikelihood(one_hot, z, AET.CategoricalDecoder(chain), {"p": p})
    close(got, categorical_log_prob(one_hot, p))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "activation", "mistakes"),
    [(AET.BernoulliDecoder, Flux.sigmoid, 2), (AET.CategoricalDecoder, Flux.softmax, 1)],
)
def test_saturated_probabilities_cost_fluxs_epsilon_and_have_a_gradient(kind, activation, mistakes):
    decoder, z = kind(Flux.Chain(Flux.Dense(np.float32([[500], [-500]])), activation)), np.ones(1)
    assert list(decoder(z).p) == [1, 0]
    value, gradient = Flux.withgradient(lambda decoder: AET.decoder_loglikelihood([0, 1], z, decoder), decoder)
    assert value == pytest.approx(mistakes * np.log(np.finfo(np.float32).eps))
    assert all(np.isfinite(array).all() for array in arrays(gradient))


def test_one_latent_point_scores_a_batch_of_one():
    decoder, z = AET.CategoricalDecoder(*SIZES[:4], Flux.softmax), np.ones(2)
    output = decoder(z)
    close(AET.decoder_loglikelihood(Flux.onehotbatch([3], range(6)), z, decoder, output), np.log(output.p[3]), 1e-5)
