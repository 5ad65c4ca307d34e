"""The options of the command line."""

import argparse
import math
from pathlib import Path

from ..sklearn.families import FAMILIES

_DESCRIPTION = """Trains autoencoders on a table or on images, and writes a picture, the models and the codes.
With --load it applies a saved model to a table."""
LIKELIHOODS = "continuous", "categorical", "counts"
FOR_TABLES = "load", "label", "ignore", "condition", "synthetic", *LIKELIHOODS


def parser() -> argparse.ArgumentParser:
    """Reads them."""
    whole = argparse.ArgumentParser(prog="autoencodertoolkit", description=_DESCRIPTION)
    add = whole.add_argument
    add(
        "--data",
        type=Path,
        help="a CSV file, a .npy file, or a folder of MNIST's four IDX files (default: scikit-learn's 8x8 digits)",
    )
    add(
        "--samples",
        choices=("first", "last"),
        help="where a .npy file has its samples: first for (N, features), (N, H, W[, C]) and (N, C, H, W), "
        "last for Julia's (features, N) and (W, H[, C], N) "
        "(needed for a table; for images, last if that is the longest axis)",
    )
    add("--seed", type=lambda text: _count(text, 0), default=0, help="of the random stream (default: 0)")
    add("--out", type=Path, default=Path("results"), help="the folder to write (default: results)")

    add = whole.add_argument_group("training").add_argument
    add("--model", nargs="+", choices=FAMILIES, default=["ae", "vae"], help="the models to train (default: ae vae)")
    add("--epochs", type=_count, help="passes over the data, of which a table may need fewer (default: by its size)")
    add("--batchsize", type=_count, default=64, help="samples in a step (default: 64)")
    add("--latent", type=_count, default=2, help="latent dimensions (default: 2)")
    add("--hidden", type=_count, nargs="+", default=[128, 128], help="widths of the hidden layers (default: 128 128)")
    add("--rate", type=rate, default=1e-3, help="Adam's learning rate (default: 0.001)")

    add = whole.add_argument_group("tables").add_argument
    add("--load", type=Path, metavar="FILE", help="a saved model to apply, in place of training")
    add("--synthetic", type=_count, metavar="N", help="also write N synthetic rows")
    add("--label", metavar="COLUMN", help="colours the picture, and is carried through without being modelled")
    columns = {"nargs": "+", "default": [], "metavar": "COLUMN"}
    add("--ignore", **columns, help="further columns to carry through")  # type: ignore[arg-type]
    add("--condition", **columns, help="covariates that the models are given, such as a batch")  # type: ignore[arg-type]
    for likelihood in LIKELIHOODS:
        add(f"--{likelihood}", **columns, help=f"columns to model as {likelihood}")  # type: ignore[arg-type]
    add("--decimal", choices=(".", ","), default=".", metavar="MARK", help="the decimal mark (default: a point)")
    add(
        "--separator",
        metavar="MARK",
        help=r"what separates the cells, such as ';' or '\t' (default: found, or ';' with decimal commas)",
    )
    add("--header", action=argparse.BooleanOptionalAction, help="whether a row names the columns (default: found)")
    return whole


def _count(text: str, least: int = 1) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least {least}, got {text}")
    return int(text)


def rate(text: str) -> float:
    """A learning rate."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a positive number such as 1e-3, got {text}")
    return float(text)
