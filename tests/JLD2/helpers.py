"""What the tests of files share. Run as a script, it writes the saved file of a new format version."""

import copy
from pathlib import Path

import jax
import numpy as np

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2, Flux, Random
from autoencodertoolkit.JLD2._format import VERSION

DATA = Path(__file__).parent / "data"
RECORDED = DATA.parents[2] / "parity" / "recordings" / "jld2"


def assert_same(got, want):
    """Equal in type, structure, shape and every bit."""
    assert type(got) is type(want)
    if isinstance(want, AET.Module):
        assert_same(vars(got), vars(want))
    elif isinstance(want, dict):
        assert got.keys() == want.keys()
        assert_same([got[key] for key in want], list(want.values()))
    elif isinstance(want, list | tuple):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, np.ndarray | np.generic | jax.Array | float | complex):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        assert got.tolist() == want.tolist() if want.dtype == object else got.tobytes() == want.tobytes()
    else:
        assert got == want


def families():
    """A small model of each kind, for data with three features."""

    def net(n_in, n_out):
        return Flux.Chain(Flux.Dense(n_in, n_out, Flux.tanh))

    def vae():
        encoder = AET.JointGaussianLogEncoder(net(3, 2), Flux.Dense(2, 2), Flux.Dense(2, 2))
        return encoder * AET.SimpleGaussianDecoder(net(2, 3))

    metric = AET.RHVAEs.MetricChain(net(3, 2), Flux.Dense(2, 2), Flux.Dense(2, 1))
    critic = AET.InfoMaxVAEs.MutualInfoChain(Flux.Dense(3, 1), Flux.Dense(2, 1), net(2, 1))
    return {
        "ae": AET.Encoder(net(3, 2)) * AET.Decoder(net(2, 3)),
        "vae": vae(),
        "mmdvae": AET.MMDVAEs.MMDVAE(vae()),
        "infomaxvae": AET.InfoMaxVAE(vae(), critic),
        "hvae": AET.HVAEs.HVAE(vae(), exact_dynamics=True),
        "rhvae": AET.RHVAEs.RHVAE(vae(), metric, Random.randn(3, 4), 0.8, 0.01),
        "geodesic": AET.diffgeo.NeuralGeodesics.NeuralGeodesic(net(1, 2), [0, 0], [1, 2]),
    }


def tied():
    """The second and third layers are tied to the first, and the last only starts with its values."""
    first = Flux.Dense([[1, 2], [3, 4]], False)
    return Flux.Chain(
        first, Flux.Dense(first.weight, False, Flux.relu), Flux.Dense(Flux.transpose(first.weight)), copy.copy(first)
    )


def outputs(models, x):
    """What each of `families` gives without noise."""
    vaes = {name: getattr(model, "vae", model) for name, model in models.items() if name.endswith("vae")}
    decoded = {name: vae.decoder(vae.encoder(x).mu).mu for name, vae in vaes.items()}
    return decoded | {"ae": models["ae"](x).decoder, "geodesic": models["geodesic"](np.float32([0.3]))}


if __name__ == "__main__":
    Random.seed_(1)
    models, x = families(), Random.randn(np.float32, 3, 4)
    opt = Flux.setup(Flux.Adam(0.1), models["ae"])
    AET.train_(models["ae"], x, opt)
    entries = {"models": models, "opt": opt, "x": x, "outputs": outputs(models, x)}
    entries |= {"state": Flux.state(models["ae"]), "run/notes": {"epoch": 3, "losses": [0.5, 0.25], 1: None}}
    path = DATA / f"format_{VERSION}.jld2"
    JLD2.save(path, entries)
    saved = JLD2.load(path)
    AET.train_(models["ae"], x, opt)
    JLD2.save(path, saved | {"after_next_step": models["ae"](x).decoder})
