"""Reads the cases that Julia recorded, and makes their calls through the public API. See README.md."""

import functools
import json
import operator
import os
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import autoencodertoolkit as AET
from autoencodertoolkit import Flux

RECORDINGS = Path(os.environ.get("AET_RECORDINGS", Path(__file__).parent / "recordings"))

# The users' functions of record.jl.
CALLBACKS = {
    "latent_penalty": lambda outputs, scale=1.0: scale * jnp.sum(outputs.phase_space.z_final**2),
    "sample_penalty": lambda outputs: jnp.sum(outputs.z**2),
    "narrow_loglikelihood": lambda x, z, decoder, output: AET.decoder_loglikelihood(x, z, decoder, output, σ=0.5),
    "mean_only_kl": lambda encoder, output: jnp.sum(output.µ**2, axis=0),
    "absolute_loss": lambda ae, x, scale=1.0: scale * Flux.mae(ae(x).decoder, x),
    "code_penalty": lambda outputs, power=2: jnp.sum(abs(outputs.encoder) ** power) + jnp.sum(outputs.decoder),
    "fresh_loglikelihood": lambda x, z, decoder, output: AET.decoder_loglikelihood(x, z, decoder, decoder(z)),
    "quartic": lambda x: (x**4).sum(axis=0),
}


def cases():
    """Every recorded case."""
    files = sorted(RECORDINGS.glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text(encoding="utf-8").splitlines()]


def resolve(name):
    """The Python object for a dotted Julia name."""
    if name == "Flux.+":
        return operator.add
    return functools.reduce(getattr, name.replace("!", "_").replace("∇", "grad_").split("."), AET)


def leaf(model, path):
    """What a dotted path of fields and positions leads to."""
    steps = path.split(".") if path else []
    return functools.reduce(lambda node, step: node[int(step)] if step.isdigit() else getattr(node, step), steps, model)


def decode(value):
    """The Python value of a recorded one."""
    match value:
        case list():
            return [decode(item) for item in value]
        case {"shape": shape, "data": data}:
            return np.array(data, np.float32).reshape(shape, order="F")
        case {"tuple": items}:
            return tuple(decode(items))
        case {"named": fields}:
            return decode_fields(fields)
        case {"name": name}:
            return resolve(name)
        case {"callback": name}:
            return CALLBACKS[name]
        case {"make": name}:
            julias = {"exact_dynamics": False} if name.endswith("HVAE") else {}
            made = resolve(name)(*decode(value["args"]), **julias | decode_fields(value["kwargs"]))
            for path, array in value.get("set", {}).items():
                owner, _, field = path.rpartition(".")
                setattr(leaf(made, owner), field, decode(array))
            return made
    return value


def decode_fields(fields):
    """The Python values of recorded keywords, under their Julia names."""
    return {name: decode(value) for name, value in fields.items()}


def assert_close(got, want, tol, where="result"):
    """Compares a result with a decoded one, by the rule of README.md."""
    if isinstance(want, dict):
        assert len(got) == len(want), f"{where} has the fields {got._fields}, not {list(want)}"
        for name, value in want.items():
            assert_close(getattr(got, name), value, tol, f"{where}.{name}")
    elif isinstance(want, tuple):
        for index, pair in enumerate(zip(got, want, strict=True)):
            assert_close(*pair, tol, f"{where}[{index}]")
    else:
        assert np.shape(got) == np.shape(want), where
        bound = tol * np.abs(want).max(initial=1)
        np.testing.assert_allclose(got, want, rtol=0, atol=bound, equal_nan=False, err_msg=where)
