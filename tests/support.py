"""Small models and checks that many tests share."""

import contextlib

import equinox as eqx
import jax
import numpy as np

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, HVAEs, InfoMaxVAEs, MMDVAEs, Random, RHVAEs

FEATURES, LATENT = 6, 2
SIZES = FEATURES, LATENT, [5], [Flux.tanh], Flux.identity


def make_ae():
    return AET.Encoder(*SIZES) * AET.Decoder(*SIZES)


def make_vae():
    return AET.JointGaussianLogEncoder(*SIZES) * AET.SimpleGaussianDecoder(*SIZES)


def make_rhvae(**options):
    return RHVAEs.RHVAE(make_vae(), RHVAEs.MetricChain(*SIZES), batch(4), 1.0, 0.1, **options)


FAMILIES = {
    "AEs": make_ae,
    "VAEs": make_vae,
    "MMDVAEs": lambda: MMDVAEs.MMDVAE(make_vae()),
    "InfoMaxVAEs": lambda: InfoMaxVAEs.InfoMaxVAE(make_vae(), InfoMaxVAEs.MutualInfoChain(*SIZES)),
    "HVAEs": lambda: HVAEs.HVAE(make_vae()),
    "RHVAEs": make_rhvae,
}
"""A small model of each family, by the name of its module."""


def batch(n=8):
    return Random.randn(np.float32, FEATURES, n)


def arrays(tree):
    """Copies of all the arrays of a model or an optimiser state."""
    return [np.array(leaf) for leaf in jax.tree.leaves(eqx.filter(tree, eqx.is_array))]


def assert_same(got, want, tol=0.0):
    for a, b in zip(arrays(got), arrays(want), strict=True):
        np.testing.assert_allclose(a, b, rtol=tol, atol=tol)


def differs(one, other):
    return any(not np.array_equal(a, b) for a, b in zip(arrays(one), arrays(other), strict=True))


@contextlib.contextmanager
def unchanged(*trees):
    """Asserts that the block leaves models and optimiser states as they were."""
    before = arrays(trees)
    yield
    assert_same(trees, before)


@contextlib.contextmanager
def compilations():
    """Yields a list that gains an entry for each program that XLA compiles."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
