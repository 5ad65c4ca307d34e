"""From one sample to another, through the latent space."""

import numpy as np

from .. import evaluation
from .._core.inputs import checks
from .._core.inputs.arrays import like_data, numbers
from ..training import AbstractAutoEncoder, autoencoder_of
from ..typing import Condition, Data, Samples
from .bulk import geodesics

_SEGMENTS = 64


@like_data
def interpolate(
    model: AbstractAutoEncoder, x_start: Data, x_end: Data, *, n: int = 10, path: str = "geodesic",
    condition: Condition = None,
) -> Samples:  # fmt: skip
    """`n` decoded frames along the last axis, from the reconstruction of one sample to that of another.

    Args:
        model: Any autoencoder whose codes are vectors.
        x_start: One sample, with or without a last axis of length one. So is `x_end`.
        x_end: The other.
        n: The number of frames.
        path: "geodesic" takes equal steps in the metric that `geodesics` uses for the model, and "line" in the latent
            space. Codes on a sphere take its great circle.
        condition: That of both samples and all frames.
    """
    checks.choice(path, ("geodesic", "line"), "path")
    n, ends = checks.integer(n, "n", least=2), (numbers(x_start, "x_start"), numbers(x_end, "x_end"))
    checks.same_shape(x_start=ends[0], x_end=ends[1])
    # A last axis of length one is the batch, but in an image of shape (W, H, 1) it is the channel.
    has_batch = ends[0].ndim in (2, 4, 5) and ends[0].shape[-1] == 1
    x = np.concatenate(ends, -1) if has_batch else np.stack(ends, -1)
    if np.ndim(condition) == 1 and np.size(condition) > 1:
        condition = np.asarray(condition)[:, None]
    z = evaluation.first_of(evaluation.encode(model, x, condition=condition))
    if z.shape[1:] != (2,):
        raise ValueError(f"x_start and x_end must be one sample each, with a vector as its code, got codes {z.shape}")
    start, end, t = z[:, :1], z[:, 1:], np.linspace(0, 1, n)
    if getattr(autoencoder_of(model).encoder, "support", "real") == "sphere":
        angle = max(np.arccos(np.clip(np.vdot(start, end), -1, 1)), 1e-6)
        frames = (np.sin((1 - t) * angle) * start + np.sin(t * angle) * end) / np.sin(angle)
    elif path == "line":
        frames = (1 - t) * start + t * end
    else:
        stride = -(-_SEGMENTS // (n - 1))
        frames = geodesics(model, start, end, condition=condition, n_points=stride * (n - 1) + 1).curves[:, ::stride, 0]
    return evaluation.decoded(model, frames, condition=condition)
