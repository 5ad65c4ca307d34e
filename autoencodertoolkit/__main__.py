"""Trains autoencoders on digits or on your own data, prints their losses, draws them and saves them."""

import argparse
import itertools
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from . import JLD2, Flux, HVAEs, InfoMaxVAEs, MMDVAEs, Random, RHVAEs, datasets, plots, utils
from ._core.inputs.arrays import numbers
from .decoders import BernoulliDecoder, Decoder, SimpleGaussianDecoder
from .encoders import Encoder, JointGaussianLogEncoder
from .fitting import History, fit

FAMILIES = ("ae", "vae", "mmdvae", "infomaxvae", "hvae", "rhvae")
MOST_WEIGHTS = 2**28
"""With their gradients and Adam's moments, those take 4 GB."""


class Problem(NamedTuple):
    """The data to train on.

    Attributes:
        train: Flat samples as columns. So is `test`.
        labels: Those of the test samples, if there are any.
        shape: That of an image, if the samples are images.
        shift: The samples are `(x - shift) / scale`, for the columns `x` that the user gave.
    """

    train: np.ndarray
    test: np.ndarray
    labels: np.ndarray | None
    shape: tuple[int, ...] | None
    shift: Any = 0.0
    scale: Any = 1.0


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command line."""
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        problem = _load(options.data, options.samples)
        families = list(dict.fromkeys(options.model))
        for family in families:
            _check_size(family, len(problem.train), options)
        options.out.mkdir(parents=True, exist_ok=True)
        print(_describe(problem))
        runs = {}
        for family in families:
            model, history = runs[family] = _train(family, problem, options)
            if len(runs) == 1:
                _set_aside(options.out, ["overview.png", *(f"{family}.jld2" for family in families)])
            _save(options.out / f"{family}.jld2", model, history, problem)
        _draw(runs, problem, options.out / "overview.png")
    except (OSError, ValueError, TypeError, FloatingPointError) as error:
        parser.exit(1, f"error: {error}\n")
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        parser.exit(1, f"error: out of memory, so try less data or a smaller --hidden or --batchsize: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "interrupted\n")
    print(f"Wrote overview.png and {', '.join(f'{family}.jld2' for family in runs)} to {options.out}")


def _parser() -> argparse.ArgumentParser:
    def count(text: str, least: int = 1) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number of at least {least}, got {text}")
        return int(text)

    def rate(text: str) -> float:
        if not 0 < float(text) < math.inf:
            raise argparse.ArgumentTypeError(f"expected a positive number such as 1e-3, got {text}")
        return float(text)

    parser = argparse.ArgumentParser(prog="autoencodertoolkit", description=__doc__)
    add = parser.add_argument
    add("--model", nargs="+", choices=FAMILIES, default=["ae", "vae"], help="the models to train (default: ae vae)")
    add(
        "--data",
        type=Path,
        help="a folder of MNIST's four IDX files, or a .npy file, of which a random fifth is held out for testing. "
        "Values outside [0, 1] are rescaled (default: scikit-learn's 8x8 digits)",
    )
    add(
        "--samples",
        choices=("first", "last"),
        help="where a .npy file has its samples: first for (N, features), (N, H, W[, C]) and (N, C, H, W), "
        "last for Julia's (features, N) and (W, H[, C], N) "
        "(needed for a table; for images, last if that is the longest axis)",
    )
    add("--epochs", type=count, help="passes over the data (default: enough for 3000 steps, within 5 to 150)")
    add("--batchsize", type=count, default=64, help="samples in a step (default: 64)")
    add("--latent", type=count, default=2, help="latent dimensions (default: 2)")
    add("--hidden", type=count, nargs="+", default=[128, 128], help="widths of the hidden layers (default: 128 128)")
    add("--rate", type=rate, default=1e-3, help="Adam's learning rate (default: 0.001)")
    add("--seed", type=lambda text: count(text, 0), default=0, help="of the random stream (default: 0)")
    add(
        "--out", type=Path, default=Path("results"), help="the folder for the picture and the models (default: results)"
    )
    return parser


def _load(path: Path | None, samples: str | None) -> Problem:
    if path is None or path.is_dir():
        if samples is not None:
            raise ValueError(f"--samples needs --data to be a .npy file, got {path or 'no --data'}")
        first, second = datasets.digits() if path is None else datasets.mnist(path)
        return Problem(_columns(first.features), _columns(second.features), second.targets, first.features.shape[:3])
    x = _read_array(path, samples)
    is_image = x.ndim == 3 or (x.ndim == 4 and x.shape[2] in (1, 3))
    parts = Flux.splitobs(_columns(x), at=0.8, shuffle=True, key=jax.random.key(0))
    shift, scale = _units(x, parts[0], is_image)
    train, test = (((part.astype(float) - shift) / scale).astype(np.float32) for part in parts)
    return Problem(train, test, None, x.shape[:-1] if is_image else None, shift, scale)


def _columns(x: np.ndarray) -> np.ndarray:
    return x.reshape(-1, x.shape[-1], order="F")


def _units(x: np.ndarray, train: np.ndarray, is_image: bool) -> tuple[Any, Any]:
    """The shift and scale that bring bytes and images into [0, 1], and any other feature to mean 0 and variance 1."""
    low, high = float(x.min()), float(x.max())
    if low >= 0 and high <= 1:
        return 0.0, 1.0
    if x.dtype == np.uint8 and high > 127:
        return 0.0, 255.0
    if is_image:
        return low, high - low or 1.0
    spread = train.std(1, float, keepdims=True)
    return train.mean(1, float, keepdims=True), np.where(np.ptp(train, 1, keepdims=True), spread, 1)


def _describe(problem: Problem) -> str:
    kind = f"{len(problem.train)} features" if problem.shape is None else "{}x{} pixels".format(*problem.shape)
    rescaled = np.any(problem.shift) or np.any(problem.scale != 1)
    note = ", rescaled as (x - shift) / scale, which are saved with each model" if rescaled else ""
    return f"{problem.train.shape[1]} training and {problem.test.shape[1]} test samples of {kind}{note}"


def _read_array(path: Path, samples: str | None) -> np.ndarray:
    """A .npy file in Julia's layout."""
    try:
        mapped = np.lib.format.open_memmap(path, "r")
    except (ValueError, OverflowError) as error:
        raise ValueError(f"--data must be a folder or a .npy file of numbers, got {path}: {error}") from None
    if mapped.size > datasets.MOST_VALUES:
        raise ValueError(f"--data must hold at most {datasets.MOST_VALUES:,} values, got shape {mapped.shape}")
    x = numbers(np.array(mapped), "--data")
    if not np.isfinite(x).all():
        raise ValueError(f"--data must be finite, got {np.sum(~np.isfinite(x))} entries that are NaN or Inf")
    if (
        samples is None
        and x.size
        and max(x.shape, default=0) >= 5
        and (x.ndim == 2 or (x.ndim > 2 and x.shape[-1] < max(x.shape)))
    ):
        raise ValueError(f"--data has shape {x.shape}: say where its samples are, with --samples first or last")
    if samples == "first":
        channels_first = x.ndim == 4 and x.shape[1] in (1, 3) and x.shape[3] not in (1, 3)
        x = x.transpose(2, 1, 3, 0) if x.ndim == 4 and not channels_first else x.T
    if x.ndim < 2 or x.shape[-1] < 5 or not x.size:
        raise ValueError(f"--data must have an axis of features and at least 5 samples, got shape {x.shape}")
    return x


def _check_size(family: str, n_features: int, options: argparse.Namespace) -> None:
    widths = [n_features, *options.hidden, options.latent]
    extra = {"infomaxvae": n_features**2 + options.latent**2, "rhvae": (widths[-2] + 128) * options.latent**2}
    if (weights := 2 * sum(a * b for a, b in itertools.pairwise(widths)) + extra.get(family, 0)) > MOST_WEIGHTS:
        raise ValueError(
            f"--hidden and --latent must give at most {MOST_WEIGHTS:,} weights, got {weights:,} for the {family} "
            f"of {n_features} features"
        )


def _build(family: str, x: np.ndarray, latent: int, hidden: list[int]) -> Any:
    """Data in [0, 1] gets a sigmoid and a Bernoulli likelihood, and any other a Gaussian one."""
    sizes, activations = (len(x), latent), [Flux.relu] * len(hidden)
    in_unit_range = x.min() >= 0 and x.max() <= 1
    down = *sizes, hidden, activations, Flux.identity
    up = *sizes, hidden[::-1], activations, Flux.sigmoid if in_unit_range else Flux.identity
    if family == "ae":
        return Encoder(*down) * Decoder(*up)
    vae = JointGaussianLogEncoder(*down) * (BernoulliDecoder if in_unit_range else SimpleGaussianDecoder)(*up)
    match family:
        case "mmdvae":
            return MMDVAEs.MMDVAE(vae)
        case "infomaxvae":
            return InfoMaxVAEs.InfoMaxVAE(vae, InfoMaxVAEs.MutualInfoChain(*down))
        case "hvae":
            return HVAEs.HVAE(vae)
        case "rhvae":
            centroids = utils.centroids_kmedoids(x[:, :5000], min(64, x.shape[1]))
            return RHVAEs.RHVAE(vae, RHVAEs.MetricChain(*down), centroids, 0.4, 0.01)
    return vae


def _train(family: str, problem: Problem, options: argparse.Namespace) -> tuple[Any, History]:
    Random.seed_(options.seed)
    model = _build(family, problem.train, options.latent, options.hidden)
    steps = math.ceil(problem.train.shape[1] / options.batchsize)
    epochs = options.epochs or min(max(5, math.ceil(3000 / steps)), 150)
    settings = {"batchsize": options.batchsize, "validation": problem.test, "progress": sys.stderr.isatty()}
    history = fit(model, problem.train, Flux.Adam(options.rate), epochs=epochs, **settings)
    first, last = history.val_loss[0], history.val_loss[-1]
    if not math.isfinite(last):
        raise FloatingPointError(f"the {family}'s test loss is not finite: try a smaller --rate, or drop outliers")
    print(
        f"{family}: train loss {history.train_loss[-1]:.5g}, test loss {last:.5g} (after the first epoch {first:.5g})"
    )
    return model, history


def _set_aside(folder: Path, names: list[str]) -> None:
    """Moves the files that this run would replace into the next numbered subfolder."""
    if earlier := [folder / name for name in names if (folder / name).exists()]:
        numbers = [int(path.name) for path in folder.iterdir() if path.name.isdecimal()]
        (archive := folder / str(max(numbers, default=0) + 1)).mkdir()
        for path in earlier:
            path.rename(archive / path.name)
        print(f"Moved the earlier {', '.join(path.name for path in earlier)} to {archive}")


def _save(path: Path, model: Any, history: History, problem: Problem) -> None:
    entries = {"model": model, "model_state": Flux.state(model), "shift": problem.shift, "scale": problem.scale}
    losses = {name: np.array(getattr(history, name)) for name in ("train_loss", "val_loss")}
    JLD2.save(path, entries | losses)


def _draw(runs: dict[str, tuple[Any, History]], problem: Problem, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14, 4 * len(runs)), layout="constrained")
    rows = figure.subplots(len(runs), 3, squeeze=False, width_ratios=(1, 1.4, 1.1))
    for (family, (model, history)), (left, middle, right) in zip(runs.items(), rows, strict=True):
        plots.losses(history, ax=left).set_title(f"{family}: loss")
        shown = 3 if problem.shape is None else 8
        plots.reconstructions(model, problem.test, n=shown, shape=problem.shape, ax=middle).set_title("test samples")
        plots.latent(model, problem.test, problem.labels, ax=right).set_title("latent space")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    main()
