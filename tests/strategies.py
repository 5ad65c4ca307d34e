"""Hypothesis strategies for small models and their data, and NumPy references to compare them with."""

import contextlib

import jax
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random

SMOOTH = {
    Flux.tanh: np.tanh,
    Flux.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    Flux.softplus: lambda x: np.logaddexp(0, x),
    Flux.identity: lambda x: x,
}
ACTIVATIONS = SMOOTH | {Flux.relu: lambda x: np.maximum(x, 0)}
"""Each activation with its NumPy twin."""

ROUNDING = 1e-10
"""A bound on what float64 loses in these small networks."""

seeds = st.integers(0, 2**32 - 1)
weights = st.floats(-10, 10)


@contextlib.contextmanager
def float64():
    """Decorates a test that runs with JAX's x64 on. It goes above `given`, whose models are then float64."""
    with jax.enable_x64():
        yield


def jittered(model, seed=0):
    """A float64 copy with noise on every weight, so that no bias is zero."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda a: jax.device_put(np.asarray(a, float) + 0.2 * rng.standard_normal(a.shape)), model)


def values(*shape, bound=3.0):
    """Arrays whose entries are drawn one by one."""
    return hnp.arrays(float, shape, elements=st.floats(-bound, bound, allow_subnormal=False), fill=st.nothing())


@st.composite
def hidden_layers(draw, activations=ACTIVATIONS):
    """The lists of widths and activations that a constructor takes."""
    widths = draw(st.lists(st.integers(1, 6), min_size=1, max_size=3))
    return widths, [draw(st.sampled_from(list(activations))) for _ in widths]


@st.composite
def _problems(draw, encoder, decoder, activations):
    n_input, n_latent, n = draw(st.integers(1, 6)), draw(st.integers(1, 4)), draw(st.integers(1, 5))
    Random.seed_(seed := draw(seeds))
    encoder, decoder = (
        kind(n_input, n_latent, *draw(hidden_layers(activations)), last)
        for kind, last in ((encoder, Flux.tanh), (decoder, draw(st.sampled_from(list(activations)))))
    )
    return jittered(encoder * decoder, seed), draw(values(n_input, n)), draw(values(n_input, n))


def autoencoders(activations=ACTIVATIONS):
    """An AE, a batch and a target."""
    return _problems(AET.Encoder, AET.Decoder, activations)


def variational_autoencoders(activations=ACTIVATIONS):
    """A VAE with a `SimpleGaussianDecoder`, a batch and a target."""
    return _problems(AET.JointGaussianLogEncoder, AET.SimpleGaussianDecoder, activations)


def numpy_forward(layer, x):
    """A `Dense` layer, or a chain of them, in NumPy."""
    for dense in layer if isinstance(layer, Flux.Chain) else [layer]:
        x = ACTIVATIONS[dense.sigma](np.asarray(dense.weight) @ x + np.asarray(dense.bias)[:, None])
    return x


def slopes(loss, model, seed):
    """The derivative of `loss(model)` in a random direction: from `Flux.gradient`, and by central differences."""
    (leaves, tree), rng, h = jax.tree.flatten(model), np.random.default_rng(seed), 1e-6
    direction = [rng.standard_normal(leaf.shape) for leaf in leaves]

    def at(step):
        moved = [jax.device_put(np.asarray(leaf) + step * d) for leaf, d in zip(leaves, direction, strict=True)]
        return float(loss(jax.tree.unflatten(tree, moved)))

    gradient = jax.tree.leaves(Flux.gradient(loss, model)[0])
    return sum(np.vdot(g, d) for g, d in zip(gradient, direction, strict=True)), (at(h) - at(-h)) / (2 * h)


def close(got, want, tol=ROUNDING):
    """Asserts equal shapes, and values that agree to `tol`, absolute plus relative."""
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=tol, atol=tol, equal_nan=False)
