"""Checks in a process of its own that `fit` on several devices gives what it gives on one.

Usage: python -m tests.fitting.sharded FOLDER [PORT PROCESS]
"""

import sys
from pathlib import Path

import jax
import numpy as np

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random
from tests.support import FAMILIES, SIZES, assert_same, batch


def normalised():
    encoder = Flux.Chain(Flux.Dense(6, 4, bias=False), Flux.BatchNorm(4), Flux.Dropout(0.2), Flux.Dense(4, 2))
    return AET.Encoder(encoder) * AET.Decoder(*SIZES)


def run(make, seed, **options):
    Random.seed_(0)
    x = batch(22)  # batches of 8, 8 and 6, which four devices do not divide
    Random.seed_(seed)
    model = make()
    history = AET.fit(model, x, Flux.Adam(0.01), batchsize=8, progress=False, **options)
    return model, np.array(history.train_loss), model(x, latent=True)


def main(folder, port=None, process=0):
    process = int(process)
    jax.config.update("jax_num_cpu_devices", 2 if port else 4)
    if port:
        jax.distributed.initialize(f"127.0.0.1:{port}", 2, process, coordinator_bind_address=f"127.0.0.1:{port}")
    assert jax.device_count() == 4
    for index, make in enumerate(
        [FAMILIES["MMDVAEs"]] if port else [FAMILIES["MMDVAEs"], FAMILIES["InfoMaxVAEs"], normalised]
    ):
        # Each process has its own seed and its own path: both must follow the first.
        options = {"devices": jax.devices(), "checkpoint": Path(folder, f"{index}-{process}.jld2")}
        run(make, process, epochs=1, **options)
        assert_same(run(make, 7, epochs=2, **options), run(make, 0, epochs=2), tol=1e-4)


if __name__ == "__main__":
    main(*sys.argv[1:])
