"""Every seeded case that `streams.jl` recorded, through the public API. README.md describes the format."""

import hashlib
import json

import numpy as np
import pytest
from scipy.spatial import KDTree

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, HVAEs, Random, RHVAEs
from parity.replay import RECORDINGS, leaf, resolve

pytestmark = pytest.mark.slow

FILES = {"streams.json": "1.10", "streams-edges.json": "1.10", "streams-1.12.json": "1.12"}
TYPES = {name: np.dtype(name.lower()).type for name in ("Float32", "Float64", "Int32", "Int64", "UInt8", "UInt64")}
CASES = [
    pytest.param(julia, case, id=f"{julia} {case['name']}", marks=[pytest.mark.slow] * ("training" in case["name"]))
    for name, julia in FILES.items()
    if (RECORDINGS / name).exists()
    for case in json.loads((RECORDINGS / name).read_text("utf-8"))
]


def epochs(n, train_, model, loader, opt):
    losses = [train_(model, x, opt, loss_return=True) for _ in range(n) for x in loader]
    return np.float32(losses).ravel()


CALLS = {
    "rand": Random.rand,
    "randn": Random.randn,
    "randperm": lambda n: Random.randperm(n) + 1,
    "shuffle": Random.shuffle,
    "collect": list,
    "first": lambda loader: next(iter(loader)),
    "apply": lambda f, x: f(x),
    "part": lambda parts, position: parts[position],
    "epochs": epochs,
    "Pair": lambda first, second: (first, second),
    "Distances.SqEuclidean": lambda: "sqeuclidean",
    "NearestNeighbors.KDTree": lambda x: KDTree(x.T),
    "HVAEs.HVAE": lambda *args: HVAEs.HVAE(*args, exact_dynamics=False),
    "RHVAEs.RHVAE": lambda *args: RHVAEs.RHVAE(*args, exact_dynamics=False),
}


def evaluate(value, named):
    match value:
        case list():
            return [evaluate(item, named) for item in value]
        case str():
            return TYPES[value]
        case {"range": [first, last]}:
            return range(first, last + 1)
        case {"tuple": items}:
            return tuple(evaluate(items, named))
        case {"name": name}:
            return resolve(name)
        case {"ref": name}:
            return named[name]
        case {"call": name, "args": args}:
            args = evaluate(args, named)
            kwargs = {key: evaluate(item, named) for key, item in value.get("kwargs", {}).items()}
            named[value.get("as")] = result = (CALLS.get(name) or resolve(name))(*args, **kwargs)
            return result
    return value


def assert_numbers(got, want, tol):
    np.testing.assert_array_equal(np.shape(got), np.shape(want))
    if tol:
        np.testing.assert_allclose(got, want, rtol=0, atol=tol * np.abs(want).max(initial=1), equal_nan=False)
    else:
        np.testing.assert_array_equal(got, np.array(want, np.asarray(got).dtype))


def assert_recorded(got, want, tol):
    match want:
        case list():
            for pair in zip(got, want, strict=True):
                assert_recorded(*pair, tol)
        case {"leaves": leaves}:
            for path, array in leaves.items():
                assert_recorded(leaf(got, path), array, tol)
        case {"type": name, "shape": shape}:
            assert (got.dtype, list(got.shape)) == (TYPES[name], shape)
            flat = np.asarray(got).ravel("F")
            if "data" in want:
                assert_numbers(flat, want["data"], tol)
            else:
                assert_numbers([*flat[:8], *flat[-8:]], want["head"] + want["tail"], tol)
                assert tol or hashlib.sha256(flat.tobytes()).hexdigest()[:16] == want["sha256"]
        case _:
            assert_numbers(got, want, tol)


@pytest.mark.parametrize(("julia", "case"), CASES)
def test_case(julia, case):
    Random.seed_(case["seed"], julia=julia)
    named, (*calls, last) = {}, case["calls"]
    for call in calls:
        result = evaluate(call, named)
        if "result" in call:
            assert_recorded(result, call["result"], case["tol"])
    assert evaluate(last, named) == last["result"]


@pytest.mark.parametrize(("julia", "case"), [case for case in CASES if "training" in case.id])
def test_fit_has_the_losses_of_julias_loop(julia, case):
    Random.seed_(case["seed"], julia=julia)
    named, (*setup, training, validation, last) = {}, case["calls"]
    for call in setup:
        evaluate(call, named)
    loader, count = named["loader"], training["args"][0]
    history = AET.fit(
        named["model"], loader.data, named["opt"], epochs=count, batchsize=loader.batchsize, progress=False
    )
    sizes = [x.shape[-1] for x in Flux.DataLoader(loader.data, batchsize=loader.batchsize)]
    losses = np.reshape(training["result"]["data"], (count, len(sizes), -1))[..., 0]
    assert_numbers(history.train_loss, np.average(losses, 1, sizes), case["tol"])
    assert_recorded(evaluate(validation, named), validation["result"], case["tol"])
    assert evaluate(last, named) == last["result"]
