"""The jobs for a table: to train on it, or to apply a saved model to it."""

import argparse
import functools
import re
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..sklearn.columns import is_missing, numbers_in
from ..sklearn.estimator import AutoEncoder
from ..sklearn.families import FAMILIES
from ..sklearn.rows import FEATURES_AT_ONCE
from ..sklearn.schema import listed
from . import csv_files, picture
from .folder import Folder
from .options import LIKELIHOODS

_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?(id|uuid|date|timestamp)|(id|date)[\W_].*)|.*[a-z]I[dD]|Unnamed: 0")
_TABLES = "codes.csv", "filled.csv", "synthetic.csv"


def run(data: np.ndarray | Path, options: argparse.Namespace) -> None:
    """Writes the codes, the filled table and any synthetic rows, and after training the models and their picture."""
    if options.load is None:
        _train(data, options)
        return
    estimator = AutoEncoder.load(options.load)
    columns, models = estimator.schema_.columns, {estimator.family_: estimator}
    _check_synthetic(models, options.synthetic)
    words, numeric = ({c.name for c in columns if c.width and c.is_text == is_text} for is_text in (True, False))
    table = _read(data, options, lambda text: _typed(text, options.decimal) if text.name in numeric else text)
    results = _results(models, table, options, words)
    folder = Folder(options.out, sorted({*_TABLES[:2], *results}))
    for name, frame in results.items():
        folder.write(name, functools.partial(csv_files.write, frame))
    folder.announce()


def _train(data: np.ndarray | Path, options: argparse.Namespace) -> None:
    asked = {name: likelihood for likelihood in LIKELIHOODS for name in getattr(options, likelihood)}
    asked |= dict.fromkeys([*options.ignore, *filter(None, [options.label])], "ignored")

    def convert(text: pd.Series) -> pd.Series:
        if text.name not in asked and text.name not in options.condition and _is_identifier(text):
            asked[text.name] = "ignored"
        return text if asked.get(text.name) in ("ignored", "categorical") else _typed(text, options.decimal)

    table = _read(data, options, convert)
    if unknown := [name for name in (*asked, *options.condition) if name not in table]:
        raise ValueError(f"--data has no column {listed(unknown)}, only {listed(table.columns.tolist())}")
    settings: dict[str, Any] = {
        "hidden": tuple(options.hidden), "condition": options.condition or None, "likelihood": asked,
        "epochs": options.epochs, "batch_size": options.batchsize, "learning_rate": options.rate,
        "random_state": options.seed, "verbose": sys.stderr.isatty(),
    }  # fmt: skip
    models = {family: AutoEncoder(family, options.latent, **settings) for family in options.model}
    _check_synthetic(models, options.synthetic)
    for model in models.values():
        model.check_settings()
    words = [name for name in table if table[name].dtype == object and asked.get(name) != "ignored"]
    names = ["overview.png", *_TABLES, *(f"{family}.jld2" for family in models)]
    folder, cleaned = Folder(options.out, names), _without_marks(table, words)
    for family, model in models.items():
        history = model.fit(cleaned).history_
        if not folder.written:
            print(_describe(model))
        held_out = f", validation loss {history.val_loss[-1]:.5g}" if history.val_loss else ""
        print(f"{family}: train loss {history.train_loss[-1]:.5g}{held_out} after {len(history.train_loss)} epochs")
        folder.write(f"{family}.jld2", model.save)
    modelled = [name for name in words if model.likelihoods_[name] != "ignored"]
    for name, frame in _results(models, table, options, modelled).items():
        folder.write(name, functools.partial(csv_files.write, frame))
    some = cleaned[:: -(-len(table) // min(5000, 4 * FEATURES_AT_ONCE // model.schema_.width))]
    labels = _labels(some[options.label]) if options.label else None
    panels = {name: picture.Panel(m.model_, m.history_, *m.features(some), labels) for name, m in models.items()}
    folder.write("overview.png", functools.partial(picture.draw, panels, None))
    folder.announce()


def _read(data: np.ndarray | Path, options: argparse.Namespace, convert: Any) -> pd.DataFrame:
    if isinstance(data, Path):
        separator = options.separator or (";" if options.decimal == "," else None)
        return csv_files.read(data, separator, options.header, convert)
    return pd.DataFrame(data.astype(np.result_type(data, np.float32).newbyteorder("="), copy=False)).rename(columns=str)


def _typed(text: pd.Series, decimal: str) -> pd.Series:
    """A column as numbers if it holds nothing else, and as integers if they are whole."""
    try:
        cells = text.str.translate(str.maketrans(",.", ".,")) if decimal == "," else text
        values = numbers_in(cells, text.name)
    except ValueError:
        if decimal == "," and text.str.fullmatch(r"\s*[-+]?\d*\.\d+\s*").any() and not text.str.contains(",").any():
            raise ValueError(f"column {text.name!r} must have decimal commas, as --decimal says, got points") from None
        return cells.where(cells.str.fullmatch(r"\s*[-+]?[\d.]+\s*", na=False), text)
    whole = (np.isnan(values) | ((values == np.round(values)) & (np.abs(values) < 2**53))).all()
    return pd.Series(values, text.index, "Int64" if whole else float)


def _is_identifier(text: pd.Series) -> bool:
    """Whether its name says so, or it numbers the rows. The estimator itself knows dates, and words that are names."""
    if _IDENTIFIER.fullmatch(str(text.name).strip()):
        return True
    first = [cell for cell in text.array[:100] if cell is not None]
    if len(first) < 5 or len(set(first)) < len(first) or not all(map(str.isdecimal, first)):
        return False
    if not (known := text.dropna()).is_unique:
        return False
    values = pd.to_numeric(known, errors="coerce")
    return bool(values.max() - values.min() == len(values) - 1 or known.str.match(r"0\d").any())


def _without_marks(table: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """Empties the cells of those columns that say "NA", unless that is one of several codes, as of countries."""
    table = table.copy(deep=False)
    for name in set(names) & set(table):
        words = pd.Series(table[name].dropna().unique(), dtype=object).map(str).astype(object)
        is_code = words.str.fullmatch("[A-Z]{2}").all() and len(words) > 2
        table[name] = table[name].mask(table[name].isin(words[is_missing(words) & (not is_code)]))
    return table


def _check_synthetic(models: dict[str, AutoEncoder], n: int | None) -> None:
    if n and not any(FAMILIES[family].samples for family in models):
        raise ValueError(f"--synthetic needs a model that has a prior, such as the vae, got {' '.join(models)}")


def _results(
    models: dict[str, AutoEncoder], table: pd.DataFrame, options: argparse.Namespace, words: Collection[str]
) -> dict[str, pd.DataFrame]:
    """The tables to write. The first model with a likelihood fills the cells, and the first with a prior draws rows."""
    ranked = sorted(models.values(), key=lambda model: FAMILIES[model.family_].deterministic)
    cleaned, likelihoods = _without_marks(table, words), ranked[0].likelihoods_
    carried = [name for name in table if likelihoods.get(name, "ignored") in ("ignored", "condition")]
    columns = [table[carried]]
    for family, model in models.items():
        codes = pd.DataFrame(model.transform(cleaned).astype(np.float32), table.index)
        columns.append(codes.rename(columns=lambda index, family=family: f"{family}_z{index + 1}"))
        if hasattr(model, "score_samples"):
            columns.append(
                pd.DataFrame({f"{family}_score": model.score_samples(cleaned)}, table.index, dtype=np.float32)
            )
    results = {"codes.csv": pd.concat(columns, axis=1)}
    if cleaned.drop(columns=carried).isna().any(axis=None):
        results["filled.csv"] = ranked[0].impute(cleaned)
    if options.synthetic:
        model = next(model for model in ranked if hasattr(model, "sample"))
        given = [name for name in carried if likelihoods.get(name) == "condition"]
        condition = cleaned[given].sample(options.synthetic, replace=True, random_state=options.seed % 2**32)
        results["synthetic.csv"] = model.sample(
            options.synthetic, condition=condition if given else None, random_state=options.seed
        )
    return results


def _labels(text: pd.Series) -> np.ndarray:
    values = pd.to_numeric(text, errors="coerce")
    return (values if values.notna().equals(text.notna()) else text.fillna("")).to_numpy()


def _describe(model: AutoEncoder) -> str:
    lines = [f"{model.n_rows_:,} rows"]
    for likelihood, names in pd.Series(list(model.likelihoods_)).groupby(list(model.likelihoods_.values())):
        lines.append(f"  {'carried through' if likelihood == 'ignored' else likelihood}: {listed(names.tolist())}")
    return "\n".join(lines)
