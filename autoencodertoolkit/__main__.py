"""Trains autoencoders on digits or on your own data, prints their losses, draws them and saves them."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import JLD2, Flux, HVAEs, InfoMaxVAEs, MMDVAEs, Random, RHVAEs, datasets, plots, utils
from ._core.arrays import numbers
from .decoders import BernoulliDecoder, Decoder, SimpleGaussianDecoder
from .encoders import Encoder, JointGaussianLogEncoder
from .fitting import History, fit

FAMILIES = ("ae", "vae", "mmdvae", "infomaxvae", "hvae", "rhvae")


class Problem(NamedTuple):
    """Flat samples as columns, the labels of the test samples, and the shape of an image if they are images."""

    train: np.ndarray
    test: np.ndarray
    labels: np.ndarray | None
    shape: tuple[int, ...] | None


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command line."""
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        problem = _load(options.data, options.samples)
        options.out.mkdir(parents=True, exist_ok=True)
        runs = {family: _train(family, problem, options) for family in options.model}
        _draw(runs, problem, options.out / "overview.png")
    except (OSError, ValueError, TypeError, FloatingPointError) as error:
        parser.exit(1, f"error: {error}\n")
    print(f"Wrote overview.png and {', '.join(f'{family}.jld2' for family in runs)} to {options.out}")


def _parser() -> argparse.ArgumentParser:
    def count(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError(f"expected at least 1, got {text}")
        return int(text)

    parser = argparse.ArgumentParser(prog="autoencodertoolkit", description=__doc__)
    add = parser.add_argument
    add("--model", nargs="+", choices=FAMILIES, default=["ae", "vae"], help="the models to train (default: ae vae)")
    add(
        "--data",
        type=Path,
        help="a folder of MNIST's four IDX files, or a .npy file, of which a random fifth is held out for testing "
        "(default: scikit-learn's 8x8 digits)",
    )
    add(
        "--samples",
        choices=("first", "last"),
        help="the axis of a .npy file that holds the samples: first for (N, features) and (N, H, W[, C]), last for "
        "Julia's (features, N) and (W, H[, C], N) (default: last, if that is the longest axis)",
    )
    add("--epochs", type=count, help="passes over the data (default: enough for 3000 steps, and at least 5)")
    add("--batchsize", type=count, default=64, help="samples in a step (default: 64)")
    add("--latent", type=count, default=2, help="latent dimensions (default: 2)")
    add("--hidden", type=count, nargs="+", default=[128, 128], help="widths of the hidden layers (default: 128 128)")
    add("--rate", type=float, default=1e-3, help="Adam's learning rate (default: 0.001)")
    add("--seed", type=int, default=0, help="of the random stream (default: 0)")
    add(
        "--out", type=Path, default=Path("results"), help="the folder for the picture and the models (default: results)"
    )
    return parser


def _load(path: Path | None, samples: str | None) -> Problem:
    if path is None or path.is_dir():
        train, test = datasets.digits() if path is None else datasets.mnist(path)
        return Problem(Flux.flatten(train.features), Flux.flatten(test.features), test.targets, test.features.shape[:3])
    x = _read_array(path, samples)
    is_image = x.ndim == 3 or (x.ndim == 4 and x.shape[2] in (1, 3))
    train, test = Flux.splitobs(Flux.flatten(x), at=0.8, shuffle=True, key=np.zeros(2, np.uint32))  # type: ignore[arg-type]
    return Problem(train, test, None, x.shape[:-1] if is_image else None)  # type: ignore[arg-type]


def _read_array(path: Path, samples: str | None) -> np.ndarray:
    """A .npy file in Julia's layout, with bytes scaled to [0, 1]."""
    with path.open("rb") as file:
        try:
            x = numbers(np.lib.format.read_array(file), "--data")
        except ValueError as error:
            raise ValueError(f"--data must be a folder or a .npy file of numbers, got {path}: {error}") from None
    if x.ndim > 1 and samples is None and x.shape[-1] < max(x.shape):
        raise ValueError(f"--data has shape {x.shape}: say where its samples are, with --samples first or last")
    if samples == "first":
        x = x.transpose(2, 1, 3, 0) if x.ndim == 4 else x.T
    if x.ndim < 2 or x.shape[-1] < 5 or not x.size:
        raise ValueError(f"--data must have an axis of features and at least 5 samples, got shape {x.shape}")
    if not np.isfinite(x).all():
        raise ValueError(f"--data must be finite, got {np.sum(~np.isfinite(x))} entries that are NaN or Inf")
    return x.astype(np.float32) / (255 if x.dtype == np.uint8 and x.max() > 1 else 1)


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
    epochs = options.epochs or max(5, math.ceil(3000 / math.ceil(problem.train.shape[1] / options.batchsize)))
    rule = Flux.Adam(options.rate)
    history = fit(model, problem.train, rule, epochs=epochs, batchsize=options.batchsize, validation=problem.test)
    first, last = history.val_loss[0], history.val_loss[-1]
    print(
        f"{family}: train loss {history.train_loss[-1]:.5g}, test loss {last:.5g} (after the first epoch {first:.5g})"
    )
    JLD2.jldsave(options.out / f"{family}.jld2", model=model, model_state=Flux.state(model), **vars(history))
    return model, history


def _draw(runs: dict[str, tuple[Any, History]], problem: Problem, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14, 4 * len(runs)), layout="constrained")
    rows = figure.subplots(len(runs), 3, squeeze=False, width_ratios=(1, 1.4, 1.1))
    for (family, (model, history)), (left, middle, right) in zip(runs.items(), rows, strict=True):
        plots.losses(history, ax=left).set_title(f"{family}: loss")
        plots.reconstructions(model, problem.test, shape=problem.shape, ax=middle).set_title("test samples")
        plots.latent(model, problem.test, problem.labels, ax=right).set_title("latent space")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    main()
