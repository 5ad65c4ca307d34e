"""Bad input to the models' functions gets a short error that names the argument, the expectation and what came."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import AEs, Flux, HVAEs, InfoMaxVAEs, MMDVAEs, RHVAEs, VAEs, diffgeo, evaluation, utils
from autoencodertoolkit.diffgeo import NeuralGeodesics as NG
from autoencodertoolkit.Flux import tanh
from tests.support import FAMILIES, SIZES

x, z, t, eye = np.ones((6, 8)), np.ones((2, 8)), np.linspace(0, 1, 5), np.ones((2, 2, 8))

# In each message, "..." stands for any text.
TYPE_ERRORS = {
    "n_input must be an integer, got 6.0": lambda m: AET.Encoder(6.0, *SIZES[1:]),
    "encoder_neurons must be a list, got 5": lambda m: AET.Encoder(6, 2, 5, tanh, tanh),
    "each of encoder_neurons must be an integer, got tanh": lambda m: AET.Encoder(6, 2, [tanh], [5], tanh),
    "each of decoder_activation must be a function...'relu'": lambda m: AET.Decoder(6, 2, [5], ["relu"], tanh),
    "latent_activation must be a function...'relu'": lambda m: AET.JointGaussianLogEncoder(*SIZES[:4], "relu"),
    "mu_neurons must be a list, got 5": lambda m: AET.SplitGaussianDecoder(6, 2, 5, [tanh], [5], [tanh]),
    "decoder must be deterministic...got SimpleGaussianDecoder": lambda m: m.ae.encoder * m.decoder,
    "expected encoder * decoder": lambda m: m.decoder * m.encoder,
    "ae must be of type AE, got an array": lambda m: AEs.mse_loss(x, m.ae),
    "unexpected keyword argument 'reg_strenght'": lambda m: AEs.mse_loss(m.ae, x, reg_strenght=1),
    "beta must be a number, got an array of shape (8,)": lambda m: VAEs.loss(m.vae, x, β=np.ones(8)),
    "kl_divergence must be a function...got 3": lambda m: VAEs.loss(m.vae, x, kl_divergence=3),
    "sigma must be a number, got an array": lambda m: AET.decoder_loglikelihood(x, z, m.decoder, σ=np.ones(8)),
    "vae must be of type VAE, got AE": lambda m: MMDVAEs.MMDVAE(m.ae),
    "mi must be of type MutualInfoChain, got an array": lambda m: InfoMaxVAEs.infomaxloss(m.vae, x, x),
    "z and z_shuffle must both be arrays...None": lambda m: InfoMaxVAEs.variational_mutual_info(m.infomaxvae, x, z),
    "hvae must be of type HVAE, got VAE": lambda m: HVAEs.loss(m.vae, x),
    "the potential energy got an unexpected...'prior': its options are...latent_logprior": lambda m: m.hvae(
        x, grad_U_kwargs={"prior": 1}
    ),
    "the Hamiltonian got an unexpected...'prior'": lambda m: m.rhvae(x, grad_H_kwargs={"prior": 1}),
    "RHVAE got an unexpected...'lamda'": lambda m: RHVAEs.RHVAE(m.vae, m.rhvae.metric_chain, x, T=1, lamda=1),
    "unexpected keyword argument 'eps': its options are condition, epsilon, K": lambda m: RHVAEs.loss(
        m.rhvae, x, eps=0.1
    ),
    "RHVAE takes...T, lambda_) or": lambda m: RHVAEs.RHVAE(m.vae, m.rhvae.metric_chain, x, 1.0),
    "the metric must be an RHVAE...got (an array of shape (2, 8))": lambda m: RHVAEs.G_inv(m.rhvae, z),
    "expected an RHVAE...got VAE without": lambda m: RHVAEs.hamiltonian(x, z, z, m.vae),
    "manifold must be a model...got JointGaussianLogEncoder": lambda m: diffgeo.pullback_metric(m.vae.encoder, z),
    "manifold must be a model...got an array": lambda m: diffgeo.geodesics(z, z, m.rhvae),
    "network must be a Gaussian encoder...got VAE": lambda m: AET.distribution(m.vae, {"mu": x}),
    "model must be a variational autoencoder...got AE": lambda m: AET.sample(m.ae, 3),
    "model must have an encoder and a decoder, got an array": lambda m: evaluation.encode(x, m.vae),
    "f must be a function...got an array": lambda m: utils.taylordiff_gradient(z, np.sum),
}
VALUE_ERRORS = {
    "encoder_neurons and encoder_activation...got 2 and 1": lambda m: AET.Encoder(6, 2, [5, 5], [tanh], tanh),
    "shape must be...at most one -1, got (-1, -1)": lambda m: AET.Reshape(-1, -1),
    "x of shape (6, ...got (8, 6)...pass x.T": lambda m: AEs.mse_loss(m.ae, x.T),
    "x_out must have the shape...(6, 8), got (6, 1)": lambda m: AEs.mse_loss(m.ae, x, x[:, :1]),
    "x must hold at least one sample, got shape (6, 0)": lambda m: VAEs.loss(m.vae, x[:, :0]),
    "x must have the shape of the decoder's output, (6, 8), got (6, 1)": lambda m: VAEs.loss(m.vae, x, x[:, :1]),
    "sigma must be positive": lambda m: AET.decoder_loglikelihood(x, z, m.decoder, σ=-1),
    "y must hold at least one sample": lambda m: MMDVAEs.mmd_div(z, z[:, :0]),
    "x and y must have samples of one size, got shapes (6, 8) and (2, 8)": lambda m: MMDVAEs.mmd_div(x, z),
    "z must have a column for each sample of x": lambda m: m.infomaxvae.mi(x, z[:, :3]),
    "K must be at least 0, got -1": lambda m: HVAEs.loss(m.hvae, x, K=-1),
    "epsilon must be a number or a vector of length 2, got shape (3,)": lambda m: m.hvae(x, ϵ=[1, 2, 3]),
    "logp_prefactor must be 3 numbers, got shape (2,)": lambda m: HVAEs.loss(m.hvae, x, logp_prefactor=[1, 2]),
    "adtype must be one of...got 'Zygote'": lambda m: m.hvae(x, grad_U_kwargs={"adtype": "Zygote"}),
    "beta0 must be positive": lambda m: HVAEs.quadratic_tempering(-1.0, 1, 3),
    "rho must have the shape of z, (2, 8), got (2, 1)": lambda m: RHVAEs.hamiltonian(x, z, z[:, :1], m.rhvae),
    "var, the last argument, must be one of ('z', 'rho')": lambda m: RHVAEs.grad_hamiltonian(x, z, z, m.rhvae),
    "centroids_data must be a batch...got (8, 6)": lambda m: RHVAEs.RHVAE(m.vae, m.rhvae.metric_chain, x.T, 1, 1),
    "centroids_data must be finite": lambda m: RHVAEs.RHVAE(m.vae, m.rhvae.metric_chain, np.nan * x, 1, 1),
    "z must have shape (2, points), got (8, 2)...pass z.T": lambda m: RHVAEs.G_inv(z.T, m.rhvae),
    "centroids_latent and M must have shapes...(2, 8) and (2, 2)": lambda m: RHVAEs.G_inv(z, z, np.eye(2), 1, 1),
    "logdetG must have...(8,), got (8, 1)": lambda m: RHVAEs.riemannian_logprior(z, eye, np.ones((8, 1))),
    "t must lie in [0, 1]": lambda m: NG.NeuralGeodesic(Flux.Dense(1, 2), [0, 0], [1, 1])(1.5),
    "t must be a vector with a time for each column...got shape (5,)": lambda m: NG.curve_length(eye, z, t),
    "z_init must have shape (2, points)...pass z_init.T": lambda m: diffgeo.geodesics(m.rhvae, z.T, z.T),
    "z_end must have the shape of z_init, (2, 8), got (2,)": lambda m: diffgeo.geodesics(m.vae, z, z[:, 0]),
    "value must have the shape of a draw...value.T": lambda m: AET.distribution(m.decoder, {"µ": x}).log_prob(x.T),
    "n_samples must be at least 1, got 0": lambda m: evaluation.log_marginal_likelihood(m.vae, x, n_samples=0),
    "A must have shape (n, n)...got (6, 8)": lambda m: utils.slogdet(x),
    "A must be positive definite": lambda m: utils.slogdet(-np.eye(2), check=True),
    "lower must have shape (1,)...got (2,)": lambda m: utils.vec_to_ltri([1, 2], [1, 2]),
    "expected v (n, batch)...got (5,), (2, 8) and (5,)": lambda m: utils.vec_mat_vec_batched(t, z, t),
    "frac must be between 0 and 1, got 1.5": lambda m: utils.cycle_anneal(1, 10, 2, frac=1.5),
    "epoch_change and learning_rates...got 1 and 2": lambda m: utils.step_scheduler(1, [1], [0.1, 0.2]),
}


@pytest.fixture(scope="module")
def models():
    by_name = {family[:-1].lower(): make() for family, make in FAMILIES.items()}
    return SimpleNamespace(**by_name, encoder=by_name["vae"].encoder, decoder=by_name["vae"].decoder)


@pytest.mark.parametrize("message", TYPE_ERRORS | VALUE_ERRORS)
def test_the_error_names_its_cause(message, models):
    kind, call = (TypeError, TYPE_ERRORS[message]) if message in TYPE_ERRORS else (ValueError, VALUE_ERRORS[message])
    with pytest.raises(kind, match=".*".join(map(re.escape, message.split("...")))) as caught:
        call(models)
    assert len(str(caught.value)) < 200


def test_a_bernoulli_decoder_warns_of_an_output_that_is_no_probability():
    with pytest.warns(UserWarning, match="output_activation should return probabilities"):
        AET.BernoulliDecoder(*SIZES)
