"""An RHVAE's stored metric follows its networks. One that was given stands until they change."""

import copy

import equinox as eqx
import jax
import numpy as np
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2, Flux, RHVAEs, VAEs
from tests.support import assert_same, batch, differs, make_rhvae, unchanged

pytestmark = pytest.mark.slow

Z = np.float32([[0.1, -0.4], [0.3, 0.2]])


def assert_reads(model, metric):
    want = RHVAEs.G_inv(Z, metric)
    assert_same((model.centroids_latent, model.L, model.M), metric[:3], tol=1e-6)
    with unchanged(model):
        assert_same(RHVAEs.G_inv(Z, model), want, tol=1e-6)
    assert_same(jax.jit(RHVAEs.G_inv)(Z, model), want, tol=1e-6)
    assert_same(Flux.withgradient(lambda m: RHVAEs.G_inv(Z, m).sum(), model).val, want.sum(), tol=1e-6)
    assert_same(Flux.withgradient(lambda z: RHVAEs.G_inv(z, model).sum(), Z).val, want.sum(), tol=1e-6)


def updated(model):
    grad = Flux.gradient(lambda m: m.metric_chain(model.centroids_data).diag.sum(), model)[0]
    Flux.update_(Flux.setup(Flux.Descent(), model), model, grad)


CHANGES = {
    "loadmodel_": lambda model: Flux.loadmodel_(model, Flux.state(make_rhvae())),
    "update_": updated,
    "its VAE": lambda model: VAEs.train_(model.vae, batch(), Flux.setup(Flux.Descent(), model.vae)),
    "a bias": lambda model: setattr(model.vae.encoder.mu, "bias", np.ones(2)),
    "centroids": lambda model: setattr(model, "centroids_data", batch(4)),
    "a network": lambda model: setattr(model, "metric_chain", make_rhvae().metric_chain),
    "tree_at": lambda model: eqx.tree_at(lambda m: m.vae.encoder.mu.bias, model, replace_fn=lambda bias: bias + 1),
}


@pytest.mark.parametrize("given", [False, True], ids=["derived", "given"])
@pytest.mark.parametrize("change", CHANGES)
def test_the_metric_follows_the_networks(change, given):
    model = make_rhvae()
    before = RHVAEs.update_metric(make_rhvae() if given else model)
    if given:
        RHVAEs.update_metric_(model, before)
    assert_reads(model, before)
    model = CHANGES[change](model) or model
    after = RHVAEs.update_metric(model)
    assert differs(after, before)
    assert_reads(model, after)


def test_a_given_metric_stands_in_copies_and_files_until_it_is_dropped(tmp_path):
    other, metric = make_rhvae(), RHVAEs.update_metric(make_rhvae())
    model = RHVAEs.RHVAE(other.vae, other.metric_chain, other.centroids_data, *metric)
    other.centroids_latent, other.L, other.M = metric[:3]
    JLD2.jldsave(tmp_path / "m.jld2", model=model)
    Flux.loadmodel_(model, Flux.state(model))
    for same in (model, other, copy.deepcopy(model), Flux.f32(model), JLD2.load(tmp_path / "m.jld2", "model")):
        assert_reads(same, metric)
    RHVAEs.update_metric_(model)
    assert_reads(model, RHVAEs.update_metric(model))


def test_a_file_holds_the_current_metric(tmp_path):
    AET.train_(model := make_rhvae(), batch(), Flux.setup(Flux.Adam(0.1), model))
    JLD2.jldsave(tmp_path / "m.jld2", model=model)
    assert_same(JLD2.load(tmp_path / "m.jld2", "model").M, RHVAEs.update_metric(model).M, tol=1e-6)
