"""Wrote format_1_more.jld2 with release 0.1.0. The present release must make the same values of the same calls."""

import operator

import jax
import numpy as np

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2, Flux


def weights(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) / 8


def values():
    shared = Flux.Dense(weights(2, 2), False, jax.nn.relu)
    layers = Flux.Chain(
        shared, shared, Flux.Conv(weights(2, 1, 2), pad=1), Flux.ConvTranspose(weights(2, 1, 2), stride=2),
        Flux.BatchNorm(2), Flux.LayerNorm(2, Flux.sigmoid), Flux.Dropout(0.1), Flux.MaxPool((2,)), Flux.Upsample(2),
        Flux.Parallel(operator.add, left=Flux.Scale(2), right=AET.Reshape(2, -1)),
    )  # fmt: skip
    return {
        "layers": layers,
        "layers_state": Flux.state(layers),
        "opt_state": Flux.state(Flux.setup(Flux.AdamW(0.1, lambda_=0.5), layers)),
        "plain": [{1, (2, 3)}, range(1, 9, 2), 2**70, 1j, np.complex64([1j]), b"a", "", [np.float32(1)], [0.5]],
        "arrays": (np.array(["a", "bc"]), np.array([1, None]), np.array(2.0), jax.numpy.ones(2), weights(50, 50)),
        "many": {f"key/{index}": AET.record(mu=index) for index in range(12)},
    }


if __name__ == "__main__":
    from tests.JLD2.helpers import families

    models = families()
    states = {name: Flux.state(model) for name, model in models.items()}
    JLD2.save("format_1_more.jld2", values() | {"models": models, "states": states})
