"""Trains in Python, goes on in real Julia, and comes back: `python parity/round_trip.py JULIA [CASE...]`.

JULIA is the command of a Julia with the packages of `julia-packages.txt`. `round_trip.jl` builds each case again with
Julia's own constructors, and requires the file's model, state and optimiser to have the very types of those. It then
takes three steps, which Python's unbroken run must match. So must a further step from the file that Julia saved.
"""

import copy
import datetime
import operator
import shlex
import subprocess
import sys
import tempfile
from fractions import Fraction
from pathlib import Path

import jax
import numpy as np
import scipy.sparse

import autoencodertoolkit as AET
import autoencodertoolkit.diffgeo.NeuralGeodesics as NG
from autoencodertoolkit import JLD2, Flux, Random, StatsBase
from autoencodertoolkit.Flux import Chain, Dense, identity, sigmoid, softplus, tanh
from autoencodertoolkit.JLD2 import _table

SIZES = 5, 2, [6], [tanh]
TOLERANCES = {"NeuralGeodesic": 1e-3}  # that of the recordings, as its velocity is a finite difference in float32


def ae():
    return AET.Encoder(*SIZES, identity) * AET.Decoder(*SIZES, identity)


def vae(decoder=AET.SimpleGaussianDecoder, output=identity):
    return AET.JointGaussianLogEncoder(*SIZES, identity) * decoder(*SIZES, output)


def split(decoder, last):
    return AET.JointGaussianLogEncoder(*SIZES, identity) * decoder(5, 2, [5], [identity], [5], [last])


def dense_layers():
    shared = Dense(4, 4, tanh)
    encoder = Chain(
        Dense(5, 4, bias=False), Flux.BatchNorm(4, tanh), Flux.Dropout(0.2), Flux.LayerNorm(4, tanh), shared, shared,
        Flux.SkipConnection(Flux.Scale(4, tanh), operator.add), Flux.BatchNorm(4, affine=False, track_stats=False),
        Flux.AlphaDropout(0.1),
    )  # fmt: skip
    branches = Flux.Parallel(Flux.vcat, left=Dense(4, 2), right=Chain(Dense(4, 3), Flux.softmax))
    return AET.Encoder(encoder) * AET.Decoder(Chain(norm=Flux.LayerNorm(4, tanh, affine=False), branches=branches))


def image_layers():
    encoder = Chain(
        Flux.Conv((3, 3), (1, 2), tanh, pad=1), Flux.MaxPool((2, 2)), Flux.Upsample("bilinear", scale=2),
        Flux.Conv((3, 2), (2, 4), stride=(1, 2), pad=Flux.SamePad(), groups=2, bias=False), Flux.MeanPool((2, 1)),
        Flux.Dropout(0.1, dims=3),
        Flux.Parallel(
            operator.add, Flux.GlobalMaxPool(), Flux.GlobalMeanPool(), Flux.AdaptiveMaxPool((1, 1)),
            Flux.AdaptiveMeanPool((1, 1)),
        ),
        AET.Flatten(),
    )  # fmt: skip
    decoder = Chain(
        Dense(4, 8), AET.Reshape(2, 2, 2, -1), Flux.ConvTranspose((3, 3), (2, 1), stride=2, pad=1, outpad=1),
        Flux.Upsample(2), AET.ActivationOverDims(Flux.softmax, 1),
    )  # fmt: skip
    return AET.Encoder(encoder) * AET.Decoder(decoder)


def tied_layers():
    down, square = Dense(5, 2, tanh), Dense(2, 2, tanh)
    decoder = Chain(Dense(square.weight, square.bias), Dense(Flux.transpose(down.weight)))
    return AET.Encoder(Chain(down, square, copy.copy(square))) * AET.Decoder(decoder)


def rhvae():
    parts = vae(), AET.RHVAEs.MetricChain(*SIZES, identity), Random.rand(np.float32, 5, 4)
    return AET.RHVAEs.RHVAE(*parts, 0.8, 0.01, exact_dynamics=False)


MODELS = {
    "dense layers": dense_layers,
    "image layers": image_layers,
    "tied layers": tied_layers,
    "VAE": vae,
    "Bernoulli": lambda: vae(AET.BernoulliDecoder, sigmoid),
    "Categorical": lambda: vae(AET.CategoricalDecoder, Flux.softmax),
    "JointGaussianLog": lambda: vae(AET.JointGaussianLogDecoder),
    "JointGaussian": lambda: vae(AET.JointGaussianDecoder, [identity, softplus]),
    "SplitGaussianLog": lambda: split(AET.SplitGaussianLogDecoder, identity),
    "SplitGaussian": lambda: split(AET.SplitGaussianDecoder, softplus),
    "MMDVAE": lambda: AET.MMDVAEs.MMDVAE(vae()),
    "InfoMaxVAE": lambda: AET.InfoMaxVAE(vae(), AET.InfoMaxVAEs.MutualInfoChain(*SIZES, identity)),
    "HVAE": lambda: AET.HVAEs.HVAE(vae(), exact_dynamics=False),
    "RHVAE": rhvae,
    "NeuralGeodesic": lambda: NG.NeuralGeodesic(
        Chain(Dense(1, 4, tanh), Dense(4, 2)), np.float32([0, 0]), np.float32([1, 2])
    ),
}
SPECIAL_RULES = {
    "AccumGrad": Flux.OptimiserChain(Flux.AccumGrad(2), Flux.Adam()),
    "OptimiserChain": Flux.OptimiserChain(Flux.ClipNorm(0.1), Flux.AdamW(0.01, lambda_=0.1, couple=True)),
    "AdamW": Flux.AdamW(0.01, lambda_=0.1, couple=True),
    "centred RMSProp": Flux.RMSProp(centred=True),
}
RULES = {
    name: SPECIAL_RULES.get(name) or cls()
    for full_name, cls in _table.CLASSES.items()
    if (name := full_name.removeprefix("Optimisers.")) != full_name
} | SPECIAL_RULES
# The last bias of these has a gradient of zero, whose rounding error Adam would enlarge to a whole step.
WITH_MOMENTUM = "image layers", "NeuralGeodesic"


def train(case, model, x, opt, seed, steps):
    Random.seed_(seed)
    for _ in range(steps):
        if case == "NeuralGeodesic":
            NG.train_(model, rhvae(), np.linspace(0, 1, 8, dtype=np.float32), opt)
        else:
            AET.train_(model, x, opt)


def weights(model):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(Flux.state(model)) if np.ndim(leaf)])


def plain_values():
    """`round_trip.jl` holds the same as Julia's literals."""
    functions = {name: function for name, function in _table.FUNCTIONS.items() if name.startswith(("NNlib", "jax"))}
    grid = np.linspace(-3, 7, 12, dtype=np.float32).reshape(3, 4)
    layers = {name: Chain(f) if "softmax" in name else Dense(np.eye(3), False, f) for name, f in functions.items()}
    encoder = AET.JointGaussianEncoder(3, *SIZES[1:], [identity, softplus])  # which Julia cannot train
    return {
        "numbers": (1, 2.5, True, np.float32(3), np.uint8(4), 1 + 2j, 2**70, Fraction(1, 3), jax.numpy.float32(5)),
        "text": ["β-run", ""],
        "blank": "",
        "nothing": None,
        "arrays": (grid, np.zeros((0, 3)), np.array([True, False]), np.complex64([1j]), np.array([["a", "b"]]), b"a"),
        "lists": ([0.5, 0.25], [1, "a", None], [], [np.ones(1), np.ones(2)], [None, None], [(1, 2.5)]),
        "long": (tuple(range(1, 13)), (None,) * 11),
        "named": AET.record(K=10, mu=np.ones(1), sigma=np.ones(1), empty=(), inner=AET.record(a=None)),
        "dicts": ({"a": 1, "b": 2}, {"a": 1, 2: None}, {}, {(1, 2): None}, {1, 2}, set()),
        "ranges": (range(1, 5), range(9, 2, -2), range(0)),
        "dates": (datetime.date(2024, 2, 29), datetime.datetime(2024, 2, 29, 1, 2, 3, 4000)),
        "sparse": scipy.sparse.csr_array(np.array([[0, 1.0], [2, 0]])),
        "run/large": np.arange(2_000_000, dtype=np.float32).reshape(1000, 2000, order="F"),
        "transforms": tuple(
            (transform, StatsBase.transform(transform, grid))
            for kind in (StatsBase.ZScoreTransform, StatsBase.UnitRangeTransform)
            for transform in [StatsBase.fit(kind, grid, dims=2)]
        ),
        "activations": {name: (layer, layer(grid)) for name, layer in layers.items()},
        "linear encoder": (encoder, Flux.state(encoder), encoder(grid).sigma),
        "grid": grid,
        "deep": Chain([Dense(np.eye(3)) for _ in range(12)]),
        "exact": {"models": [AET.HVAEs.HVAE(vae()), AET.HVAEs.HVAE(vae(), exact_dynamics=False)]},
        "foreign": AET.VAE(vae().encoder, vae().decoder, prior=AET.priors.Normal(np.zeros(2), np.ones(2))),
    }


def main(folder, julia, *cases):
    runs = {}
    for case in cases or [*RULES, *MODELS]:
        Random.seed_(1)
        model = MODELS.get(case, ae)()
        x = Random.rand(np.float32, *((8, 8, 1) if case == "image layers" else (5,)), 16)
        opt = Flux.setup(RULES.get(case, Flux.Momentum() if case in WITH_MOMENTUM else Flux.Adam()), model)
        train(case, model, x, opt, seed=2, steps=3)
        JLD2.jldsave(folder / f"{case}.jld2", model=model, model_state=Flux.state(model), opt=opt, x=x)
        runs[case] = model, x, opt
    JLD2.save(folder / "values.jld2", plain_values())
    subprocess.run([*shlex.split(julia), Path(__file__).with_suffix(".jl"), folder, *runs], check=True)

    back = JLD2.load(folder / "values back.jld2")
    assert [model.exact_dynamics for model in back["exact"]["models"]] == [True, False]
    assert JLD2.load(folder / "values.jld2", "appended", "numbers")[0] == (1, "a")
    failed = []
    for case, (model, x, opt) in runs.items():
        before, errors = weights(model), []
        theirs, their_opt = JLD2.load(folder / f"{case} back.jld2", "model", "opt")
        train(case, model, x, opt, seed=3, steps=3)
        errors.append(np.abs(weights(theirs) - weights(model)).max())
        for run in (model, x, opt), (theirs, x, their_opt):
            train(case, *run, seed=4, steps=1)
        errors.append(np.abs(weights(theirs) - weights(model)).max())
        moved = np.abs(weights(model) - before).max()
        print(f"{case:18} moved {moved:.1e}, differs by {errors[0]:.1e} in Julia and by {errors[1]:.1e} afterwards")
        if not max(errors) <= min(TOLERANCES.get(case, 1e-5), moved / 100):
            failed.append(case)
    sys.exit(f"failed: {failed}" if failed else 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
