"""Times the workloads here, in PyTorch or pythae, and in Julia if it is installed, and prints the ratios.

Usage: python -m parity.benchmarks.benchmark [--gpu] [--picture FILE] [NAME...]
"""

import argparse
import contextlib
import functools
import importlib
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# The ratio to its peer that each workload must reach. A ragged one is timed on its first call, compiling included.
PYTHAE = {"vae": 2, "hvae-exact": 1.5, "rhvae-exact": 8, "iwae": 2, "beta-tc-vae": 2, "vamp": 2, "vae-iaf": 2}
TARGETS = {
    "tiny-ae": 2, "wide-ae": 2, "mlp-vae": 2, "conv-vae": 2, "mmd-vae": 2, "infomax-vae": 2, "hvae": 2, "rhvae": 2,
    "geodesic": 2, "encode-one": 2, "metric-grid": 2, "tiny-ae-fit": 2, "ragged-encode": 1 / 20,
    "ragged-metric": 1 / 15,
} | PYTHAE  # fmt: skip
PEERS = {"tiny-ae-fit": "tiny-ae"}


def waiting(step):
    """A PyTorch step that ends with its result on the host, as ours does."""
    return lambda: result.cpu() if hasattr(result := step(), "cpu") else result


@functools.lru_cache(1)
def workload(module, name, *arguments):
    """A function to time, after its first call, with the seconds that this took."""
    source = importlib.import_module(f"parity.benchmarks.{module}")
    step = (source.WORKLOADS[name] if module == "pythae_peer" else getattr(source, name.replace("-", "_")))(*arguments)
    if module.endswith("_peer") and sys.modules["torch"].get_default_device().type == "cuda":
        step = waiting(step)
    start = time.perf_counter()
    step()
    return step, time.perf_counter() - start


def one_round(spec, seconds):
    """The mean milliseconds of a step, and the seconds of the first call."""
    step, first = workload(*spec)
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        step()
        calls += 1
    return 1000 * (time.perf_counter() - start) / (calls * getattr(step, "steps", 1)), first


def place_jax(gpu):
    os.environ.update(JAX_PLATFORMS="cuda,cpu" if gpu else "cpu", XLA_PYTHON_CLIENT_PREALLOCATE="false")


def place_torch(gpu):
    torch = importlib.import_module("torch")
    if gpu:
        torch.set_default_device("cuda")
        torch.backends.cudnn.allow_tf32 = False  # float32 on both sides


@contextlib.contextmanager
def two_processes(gpu=False):
    """A fresh process for each side, so that neither inherits the other's heap or threads."""
    process = functools.partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"), initargs=(gpu,))
    with process(place_jax) as left, process(place_torch) as right:
        yield left, right


def race(processes, *specs, seconds=0.5):
    """The best of five rounds for each side, and our first call. Rounds alternate, so both see the same machine."""
    sides = list(zip(processes, specs, strict=True))
    rounds = [[process.submit(one_round, spec, seconds).result() for process, spec in sides] for _ in range(5)]
    (ours, first), (theirs, _) = map(min, zip(*rounds, strict=True))
    return ours, theirs, first


def julia_times(names):
    """Milliseconds by workload, or nothing without a Julia that has AutoEncoderToolkit.jl."""
    if not shutil.which("julia"):
        return {}
    run = subprocess.run(
        ["julia", "-t2", Path(__file__).with_name("julia_peer.jl"), *names], capture_output=True, text=True
    )
    if run.returncode:
        print(f"Julia is left out: {run.stderr.strip().splitlines()[0]}", file=sys.stderr)
    return {name: float(value) for name, value in re.findall(r"^(\S+) (\S+) ms", run.stdout, re.MULTILINE)}


def draw(ratios, path):
    from matplotlib.figure import Figure

    ratios = dict(sorted(ratios.items(), key=lambda item: item[1]))
    ax = Figure(figsize=(7, 1 + len(ratios) / 4.5), layout="constrained").subplots()
    for peer, colour in (("PyTorch", "C0"), ("pythae", "C1")):
        rows = {i: ratio for i, (name, ratio) in enumerate(ratios.items()) if (name in PYTHAE) == (peer == "pythae")}
        bars = ax.barh(list(rows), [ratio - 1 for ratio in rows.values()], left=1, color=colour, label=peer)
        ax.bar_label(bars, [f"{ratio:.2g}" for ratio in rows.values()], padding=3, fontsize="small")
    ax.axvline(2, color="grey", linestyle=":", label="the goal")
    ax.set(xscale="log", xlim=(0.025, 64), xlabel="times as fast as the peer", yticks=range(len(ratios)))
    ax.set_yticklabels(ratios)
    ax.legend(loc="lower right")
    ax.figure.savefig(path, dpi=90)


def main(names, gpu, picture):
    if unknown := set(names) - set(TARGETS):
        sys.exit(f"expected names among {', '.join(TARGETS)}, got {', '.join(unknown)}")
    julia = (
        {}
        if gpu
        else julia_times({PEERS.get(name, name) for name in names if name not in PYTHAE and "ragged" not in name})
    )
    print("| Workload | Ours, ms | Peer, ms | × the peer | Target | First call, s |" + " × Julia |" * bool(julia))
    print("|---" * (6 + bool(julia)) + "|")
    ratios = {}
    for name in names:
        peer = PEERS.get(name, name)
        with two_processes(gpu) as processes:
            ours, theirs, first = race(
                processes, ("workloads", name), ("pythae_peer" if name in PYTHAE else "torch_peer", peer)
            )
        ours = 1000 * first if "ragged" in name else ours
        ratios[name] = theirs / ours
        target = "" if gpu else f"{TARGETS[name]:.2g}{'' if theirs / ours >= TARGETS[name] else ', missed'}"
        row = f"| {name} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.3g} | {target} | {first:.1f} |"
        print(row + (f" {julia[peer] / ours:.2f} |" if peer in julia else ""), flush=True)
    if picture:
        draw(ratios, picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TARGETS), metavar="NAME")
    parser.add_argument("--gpu", action="store_true", help="run both sides on the GPU, with the data there")
    parser.add_argument("--picture", help="a file for a chart of the ratios")
    main(**vars(parser.parse_args()))
