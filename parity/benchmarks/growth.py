"""Times each interface at a usual size and at ten times that, with the memory that the larger run takes beyond.

Usage: python -m parity.benchmarks.growth [TEXT...], which runs the jobs whose names hold one of the texts (Linux).
"""

import contextlib
import functools
import io
import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2, Flux, Random, StatsBase, cli, evaluation
from autoencodertoolkit.sklearn import AutoEncoder
from autoencodertoolkit.sklearn.families import FAMILIES

ROWS = 6400
METHODS = "transform", "inverse_transform", "impute", "score_samples", "sample"


def table(n):
    """Twenty-seven columns of numbers with 3% missing, a word, a count and a flag, from four hidden factors."""
    rng = np.random.default_rng(0)
    z = rng.standard_normal((n, 4))
    x = np.tanh(z @ rng.standard_normal((4, 27))) + 0.2 * rng.standard_normal((n, 27))
    frame = pd.DataFrame(np.where(rng.random(x.shape) < 0.03, np.nan, x.round(5))).add_prefix("x")
    return frame.assign(kind=np.array([*"abcd"])[z.argmax(1)], visits=rng.poisson(np.exp(z[:, 0])), flag=z[:, 1] > 0)


def trained(family, frame):
    return AutoEncoder(family, 4, epochs=1, validation_fraction=0, random_state=0).fit(frame)


def by_hand(interface, n, folder):
    """The estimator's VAE, trained through `train_` or `fit`."""
    estimator = trained("vae", (frame := table(n))[:ROWS])
    model, x = estimator.model_, estimator.features(frame)[0]
    if interface == "fit":
        x = np.nan_to_num(x)
        return lambda: AET.fit(model, x, Flux.Adam(1e-3), epochs=1, progress=False)
    opt, batches = Flux.setup(Flux.Adam(1e-3), model), Flux.DataLoader(x, batchsize=64, shuffle=True)
    return lambda: [AET.train_(model, batch, opt) for batch in batches]


def by_estimator(family, n, folder):
    return functools.partial(trained, family, table(n))


def method(name, n, folder):
    estimator = trained("vae", (frame := table(n))[:ROWS])
    argument = {"sample": n, "inverse_transform": np.zeros((n, 4))}.get(name, frame)
    return functools.partial(getattr(estimator, name), argument)


def command(what, n, folder):
    if what == "images":
        np.save(file := folder / "images.npy", np.random.default_rng(0).integers(256, size=(n, 20, 20), dtype=np.uint8))
    else:
        table(n).to_csv(file := folder / "table.csv", index=False)
    options = ["--samples", "first"] * (what == "images") + ["--model", "vae", "--epochs", "1"]
    if what == "--load":
        trained("vae", table(ROWS).astype({"flag": str})).save(folder / "vae.jld2")
        options = ["--load", str(folder / "vae.jld2")]
    return lambda: cli.main(["--data", str(file), "--out", str(folder / "out"), *options])


FUNCTIONS = {
    "evaluation.reconstruct": lambda on: evaluation.reconstruct(on.vae, on.x),
    "evaluation.log_marginal_likelihood": lambda on: evaluation.log_marginal_likelihood(on.vae, on.x, n_samples=64),
    "sample": lambda on: AET.sample(on.vae, on.n),
    "samplers.mixture": lambda on: AET.samplers.mixture(on.vae, on.x),
    "samplers.flow": lambda on: AET.samplers.flow(on.vae, on.x),
    "StatsBase.standardize": lambda on: StatsBase.standardize(StatsBase.ZScoreTransform, on.x, dims=2),
    "Random.randn and shuffle": lambda on: (Random.randn(np.float32, 30, on.n), Random.shuffle(range(on.n))),
    "JLD2.save and load": lambda on: JLD2.jldsave(on.file, x=on.x) or JLD2.load(on.file),
    "diffgeo.exp_map": lambda on: AET.diffgeo.exp_map(on.vae, on.z[:, : on.few], on.z[:, -on.few :]),
    "diffgeo.log_map": lambda on: AET.diffgeo.log_map(on.vae, on.z[:, : on.few // 10], on.z[:, -(on.few // 10) :]),
    "diffgeo.distances": lambda on: AET.diffgeo.distances(on.vae, on.z[:, : on.few]),
}


def function(name, n, folder):
    x, sizes = Random.randn(np.float32, 30, n), (30, 2, [64], [Flux.tanh], Flux.identity)
    vae = AET.JointGaussianLogEncoder(*sizes) * AET.SimpleGaussianDecoder(*sizes)
    inputs = SimpleNamespace(vae=vae, x=x, z=x[:2] / 2, n=n, few=n // 64, file=folder / "data.jld2")
    return functools.partial(FUNCTIONS[name], inputs)


JOBS = {
    **{f"vae: {interface}": (by_hand, interface) for interface in ("train_", "fit")},
    **{f"{family}: estimator": (by_estimator, family) for family in FAMILIES},
    **{f"estimator.{name}": (method, name) for name in METHODS},
    **{f"command line: {what}": (command, what) for what in ("CSV", "--load", "images")},
    **{name: (function, name) for name in FUNCTIONS},
}


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def timed(job):
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak
    before, start = megabytes("VmRSS"), time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        job()
    return time.perf_counter() - start, megabytes("VmHWM") - before


def measured(name):
    """The seconds of the first call, of the second, and of the first at ten times the size, with its memory."""
    make, argument = JOBS[name]
    with tempfile.TemporaryDirectory() as folder:
        usual = make(argument, ROWS, Path(folder))
        return timed(usual)[0], timed(usual)[0], *timed(make(argument, 10 * ROWS, Path(folder)))


def main(texts):
    print("| Job | First call, s | Again, s | Ten times the size, s | Its memory, MB |\n|---|---|---|---|---|")
    for name in JOBS:
        if not texts or any(text in name for text in texts):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                first, again, large, memory = process.submit(measured, name).result()
            print(f"| {name} | {first:.2g} | {again:.2g} | {large:.3g} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
