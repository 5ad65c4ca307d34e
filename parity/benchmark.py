"""Times the workloads here, in PyTorch, and in Julia if it is installed, and prints the ratios.

Usage: python -m parity.benchmark [NAME...]
"""

import functools
import multiprocessing
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROUNDS, SECONDS = 5, 0.5
# The ratio to PyTorch that each workload must reach, and its peer if that has another name.
TARGETS = {
    "tiny-ae": 4.5, "wide-ae": 1.5, "mlp-vae": 1.7, "conv-vae": 1.3, "mmd-vae": 2, "infomax-vae": 2, "hvae": 2,
    "rhvae": 2.5, "geodesic": 5, "encode-one": 2, "metric-grid": 8, "tiny-ae-fit": 9, "hvae-exact": 0.2,
}  # fmt: skip
PEERS = {"tiny-ae-fit": "tiny-ae", "hvae-exact": "hvae"}


@functools.cache
def workload(module, name):
    """A function to time, after its first call, with the seconds that this took."""
    step = getattr(__import__(f"parity.{module}", fromlist=["_"]), name.replace("-", "_"))()
    start = time.perf_counter()
    step()
    return step, time.perf_counter() - start


def one_round(module, name):
    """The mean milliseconds of a step, and the seconds of the first call."""
    step, first = workload(module, name)
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        step()
        calls += 1
    return 1000 * (time.perf_counter() - start) / (calls * getattr(step, "steps", 1)), first


def race(ours, theirs):
    """The best round of each (module, name), and our first call.

    Each side has a fresh process, so that neither inherits the other's heap or threads. Their rounds alternate,
    so that both see the same machine.
    """
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as left, ProcessPoolExecutor(1, context) as right:
        rounds = [
            (left.submit(one_round, *ours).result(), right.submit(one_round, *theirs).result()) for _ in range(ROUNDS)
        ]
    (time_here, first), (time_there, _) = map(min, zip(*rounds, strict=True))
    return time_here, time_there, first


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


def main(names):
    if unknown := set(names) - set(TARGETS):
        sys.exit(f"expected names among {', '.join(TARGETS)}, got {', '.join(unknown)}")
    julia = julia_times({PEERS.get(name, name) for name in names})
    print("| Workload | Ours, ms | PyTorch, ms | × PyTorch | Target | First call, s |" + " × Julia |" * bool(julia))
    print("|---" * (6 + bool(julia)) + "|")
    for name in names:
        peer = PEERS.get(name, name)
        ours, theirs, first = race(("workloads", name), ("torch_peer", peer))
        target = f"{TARGETS[name]}{'' if theirs / ours >= TARGETS[name] else ', missed'}"
        row = f"| {name} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.2f} | {target} | {first:.1f} |"
        print(row + (f" {julia[peer] / ours:.2f} |" if peer in julia else ""), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(TARGETS))
