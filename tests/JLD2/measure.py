"""The time and memory that loading a 200 MB model takes, beside h5py reading the same arrays (Linux)."""

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import h5py
import jax
import numpy as np

from autoencodertoolkit import JLD2, Flux


def megabytes(name):
    return int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0]) * 1024 / 1e6


def layers(file):
    stored = file[file["model"]["layers"]][()]
    references = file[stored][()] if isinstance(stored, h5py.Reference) else stored.tolist()
    return [file[reference][()] for reference in references]


def measure(path):
    def raw():
        with h5py.File(path) as file:
            return [file[field][()] for layer in layers(file) for field in layer.tolist()]

    def ours():
        return jax.block_until_ready(JLD2.load(path)["model"])

    jax.device_put(0)
    before = megabytes("VmRSS")
    ours()
    extra = megabytes("VmHWM") - before
    theirs, mine = np.min([[timeit.timeit(read, number=1) for read in (raw, ours)] for _ in range(7)], axis=0)
    print(f"h5py {theirs:.3f} s, load {mine:.3f} s, speed {theirs / mine:.2f}, extra memory {extra:.0f} MB")


if sys.argv[1:]:
    measure(sys.argv[1])
else:
    for size, depth in (7071, 1), (2048, 12), (1000, 50):
        model = Flux.Chain([Flux.Dense(np.ones((size, size), np.float32)) for _ in range(depth)])
        with tempfile.TemporaryDirectory() as folder:
            JLD2.jldsave(path := Path(folder, "model.jld2"), model=model, model_state=Flux.state(model))
            print(f"{depth} × Dense({size}, {size})", end=": ", flush=True)
            subprocess.run([sys.executable, __file__, path], check=True)  # A fresh process has a fresh peak.
