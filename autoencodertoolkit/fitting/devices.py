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

from .._core import noise
from .._core.compilation.repeat import spread
from .._core.inputs import checks
from .._core.inputs.arrays import beside
from .._core.internals import broadcast_from_leader
from .._core.mutation.graph import Graph, assign
from .checkpoints import Checkpoint
from .run import Run


def mesh_of(devices: int | Sequence[Any] | None) -> Mesh | None:
    """The mesh of the given devices, or of the first so many."""
    if devices is None:
        return None
    counted = isinstance(devices, int)
    if isinstance(devices, int):
        if not 1 <= devices <= jax.device_count():
            raise ValueError(f"devices must be between 1 and the {jax.device_count()} that JAX has, got {devices}")
        devices = jax.devices()[:devices]
    if not isinstance(devices, Sequence) or not devices or not all(isinstance(d, jax.Device) for d in devices):
        raise TypeError(f"devices must be a number or a list such as jax.devices(), got {checks.describe(devices)}")
    hosts = {device.process_index for device in devices}
    # Each host must come to the same verdict on the same count, or the others would wait for it.
    if len(hosts) < jax.process_count() and (counted or hosts != {jax.process_index()}):
        raise ValueError(
            f"devices must be this host's own, or include some of each of the {jax.process_count()} hosts, got "
            f"those of the hosts {sorted(hosts)}: pass jax.local_devices() or jax.devices()"
        )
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


def start(checkpoint: Checkpoint, mesh: Mesh | None) -> None:
    """Resumes from the checkpoint if it exists, and otherwise writes it, so that even the first epoch can be redone.

    Several hosts all take the leader's state, so they need share neither a seed nor a file system.
    """
    path, leader = checkpoint.path if is_leader(mesh) else None, is_leader(mesh)
    found = path if path is not None and os.path.exists(path) else None
    if _spans_hosts(mesh):
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "checkpoint.jld2")
            if leader and not found:
                checkpoint.save(copy)
            message = _broadcast(bytes([bool(found)]) + Path(found or copy).read_bytes() if leader else b"")
            copy.write_bytes(message[1:])
            if message[0]:
                checkpoint.resume(copy, announce=leader)
            else:
                checkpoint.adopt(copy)
    elif found:
        checkpoint.resume(found, announce=True)
    if path is not None and not found:
        checkpoint.save(path)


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
    size = int(broadcast_from_leader(np.uint32(len(data))))
    return np.asarray(broadcast_from_leader(np.frombuffer(data.ljust(size), np.uint8)), np.uint8).tobytes()
