"""Loads randomly damaged copies of files under a cap on time and memory: `mutate.py COUNT SCRATCH FILE...`."""

import collections
import faulthandler
import random
import resource
import sys
from contextlib import suppress
from pathlib import Path

from autoencodertoolkit import JLD2

SECONDS, MEGABYTES = 10, 500


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 3, 20])):
        start, source = rng.randrange(len(data)), rng.randrange(len(data))
        address = max(data.find(b"OHDR", source) - 512, 0).to_bytes(8, "little")
        patch = rng.choice([rng.randbytes(1), rng.randbytes(8), b"\xff" * 4, bytes(8), address, data[source:][:40]])
        data[start : start + len(patch)] = patch
    return data[: rng.randrange(len(data))] if rng.random() < 0.05 else data


def outcome(path):
    try:
        saved = JLD2.load(path)
    except JLD2.JLD2Error:
        return "refused"
    for key in saved:
        with suppress(JLD2.JLD2Error):
            saved[key]
    return "loaded" if isinstance(saved, dict) else "partly loaded"


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


if __name__ == "__main__":
    count, scratch, *paths = int(sys.argv[1]), *map(Path, sys.argv[2:])
    outcomes = collections.Counter()
    outcome(paths[0])
    cap = peak_megabytes() + MEGABYTES
    for path in paths:
        for seed in range(count):
            scratch.write_bytes(mutated(path.read_bytes(), random.Random(seed)))
            faulthandler.dump_traceback_later(SECONDS, exit=True)
            outcomes[outcome(scratch)] += 1
            assert peak_megabytes() < cap, (path, seed)
    print(dict(outcomes))
