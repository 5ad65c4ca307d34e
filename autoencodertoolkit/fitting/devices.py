"""Data parallelism: every device has the whole model and a part of each batch."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from .._core import checks, noise
from .._core.arrays import beside
from .._core.graph import Graph, assign
from .._core.repeat import spread
from .progress import Run


def mesh_of(devices: int | Sequence[Any] | None) -> Mesh | None:
    """The mesh of the given devices, or of the first so many."""
    if devices is None:
        return None
    if isinstance(devices, int):
        if not 1 <= devices <= jax.device_count():
            raise ValueError(f"devices must be between 1 and the {jax.device_count()} that JAX has, got {devices}")
        devices = jax.devices()[:devices]
    if not isinstance(devices, Sequence) or not devices or not all(isinstance(d, jax.Device) for d in devices):
        raise TypeError(f"devices must be a number or a list such as jax.devices(), got {checks.describe(devices)}")
    return Mesh(np.array(devices), "batch")


def is_leader(mesh: Mesh | None) -> bool:
    """Whether this process is the one that writes and prints."""
    return not _spans_hosts(mesh) or jax.process_index() == 0


@contextlib.contextmanager
def replicated(run: Run, mesh: Mesh | None) -> Iterator[None]:
    """Copies the model and the optimiser to all devices, and afterwards back to where they were."""
    if mesh is None:
        yield
        return
    graph = Graph((run.model, run.opt))
    before = graph.share()
    assign(graph.slots, [spread(np.asarray(array), mesh) for array in before])
    try:
        yield
    finally:
        assign(graph.slots, [beside(np.array(new), old) for new, old in zip(graph.share(), before, strict=True)])


def start(run: Run, checkpoint: str | os.PathLike[str] | None, mesh: Mesh | None) -> None:
    """Resumes from `checkpoint` if it exists, and otherwise writes it, so that even the first epoch can be redone.

    Several hosts all take the leader's state, so they need share neither a seed nor a file system.
    """
    found = checkpoint is not None and is_leader(mesh) and os.path.exists(checkpoint)
    if _spans_hosts(mesh):
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "checkpoint.jld2")
            if is_leader(mesh) and not found:
                run.save(copy)
            copy.write_bytes(_broadcast(Path(checkpoint if found else copy).read_bytes() if is_leader(mesh) else b""))  # type: ignore[arg-type]
            run.load(copy, str(checkpoint))
    elif found:
        run.load(checkpoint, str(checkpoint))  # type: ignore[arg-type]
    if checkpoint is not None and is_leader(mesh) and not found:
        run.save(checkpoint)


def follow_leader(stop: bool, mesh: Mesh | None) -> bool:
    """Takes the leader's decision and random stream, from which a callback may have drawn on one host alone."""
    if not _spans_hosts(mesh):
        return stop
    message = np.frombuffer(_broadcast(bytes([stop]) + noise.position().tobytes()), np.uint8)
    noise.resume(message[1:])
    return bool(message[0])


def _spans_hosts(mesh: Mesh | None) -> bool:
    return mesh is not None and mesh.is_multi_process


def _broadcast(data: bytes) -> bytes:
    from jax.experimental.multihost_utils import broadcast_one_to_all

    size = int(broadcast_one_to_all(np.uint32(len(data))))
    return np.asarray(broadcast_one_to_all(np.frombuffer(data.ljust(size), np.uint8)), np.uint8).tobytes()
