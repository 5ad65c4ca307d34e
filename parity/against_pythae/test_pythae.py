"""Our losses and gradients against those that pythae 0.1.2 gave for the same weights and noise."""

import json
from pathlib import Path

import numpy as np
import pytest

from autoencodertoolkit import Flux, Random, VAEs, models
from parity.against_pythae.cases import DRAWS, NAMES, OPTIONS, build, ends

pytestmark = pytest.mark.slow

CASES = json.loads(Path(__file__).with_name("recorded.json").read_text())


@pytest.mark.parametrize("name", NAMES)
def test_case(name):
    case = CASES[name]
    x, noise = np.array(case["x"]), np.array(case["noise"])
    model = Flux.destructure(build(name, x, *case["sizes"]))[1](np.array(case["weights"]))
    if name == "vqvae":
        model.ae.encoder.codebook = np.array(case["codebook"])
    if name == "svae":  # pythae's draws come from a rejection sampler, so only the KL has the same input
        assert VAEs.elbo_terms(model, x).kl.mean() == pytest.approx(case["kl"], abs=1e-4)
        return
    with Random.replay([noise]):
        value, (gradient,) = Flux.withgradient(lambda model: model.loss(x, **OPTIONS.get(name, {})), model)
    tol = 5e-4 if name == "planar" else 2e-5  # pythae adds 1e-4 to each determinant
    for ours, theirs in zip(ends(gradient), case["gradients"], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tol, rtol=tol)
    if name not in DRAWS:  # for those pythae reports Σ w̃ log w, which has the bound's gradient but not its value
        assert value == pytest.approx(case["losses"][0], abs=tol)
    with Random.replay([noise]):
        if name == "aae":  # pythae adds the two cross-entropies
            assert 2 * model.critic_loss(x) == pytest.approx(case["losses"][1], abs=tol)
        if name == "factorvae":
            z = model(x, latent=True).z
            assert models.critics.contrast(model.critic, z, z) == pytest.approx(case["losses"][1], abs=tol)
