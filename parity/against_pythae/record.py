"""Records pythae's losses and gradients for our weights and noise.

Usage: python -m parity.against_pythae.record
"""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from autoencodertoolkit import Flux, Random
from parity.against_pythae.cases import DRAWS, NAMES, build
from parity.against_pythae.twins import Twin

FEATURES, WIDTH, LATENT, BATCH = 5, 6, 3, 4


def record(name):
    Random.seed_(NAMES.index(name))
    x = np.float32(Random.rand(FEATURES, BATCH) < 0.5)
    weights, restructure = Flux.destructure(build(name, x, WIDTH, LATENT))
    weights = np.round(weights + 0.1 * Random.randn(len(weights)), 3)
    # Small noise keeps each probability away from 0, where the ϵ in Flux's logarithm shows.
    model, noise = restructure(weights), np.round(Random.randn(LATENT, DRAWS.get(name, 1) * BATCH) / 3, 3)
    twin, rows = Twin(name, model, FEATURES, BATCH), torch.tensor(x.T)
    by_sample = torch.tensor(noise.reshape(LATENT, -1, BATCH).T.copy(), dtype=torch.float32)
    case = {"x": x, "weights": weights, "noise": noise, "sizes": [WIDTH, LATENT]}
    if name == "vqvae":
        case["codebook"] = model.ae.encoder.codebook
    if name == "svae":
        return case | {"kl": twin.model({"data": rows}).reg_loss.item()}
    unshuffled = mock.patch("torch.randperm", torch.arange)  # a FactorVAE's halves are then both the batch
    with unshuffled, mock.patch("torch.randn_like", lambda like, **_: by_sample.reshape(like.shape)):
        case["losses"] = twin.backward(rows.repeat(2, 1) if name == "factorvae" else rows)
    first, last = twin.model.encoder.parts[0][0], twin.model.decoder.parts[0][-2]
    return case | {"gradients": [first.weight.grad.tolist(), last.weight.grad.tolist()]}


if __name__ == "__main__":
    lines = (f'"{name}": {json.dumps(record(name), default=lambda array: array.tolist())}' for name in NAMES)
    Path(__file__).with_name("recorded.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
