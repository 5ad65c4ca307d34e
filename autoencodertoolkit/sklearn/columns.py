"""What one column of a table is: its likelihood, its units and its categories."""

import contextlib
import numbers
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

LIKELIHOODS = "continuous", "binary", "categorical", "counts", "poisson", "ignored"
MOST_CATEGORIES = 10_000
_MOST_UNASKED = 1000
_MARKS_OF_MISSING = "", "na", "n/a", "#n/a", "nan", "null", "<na>"
_NUMBER_LIKE = r"[-+−<>]?[$€£]? ?[-+]?\d[\d.,'\s]*[%€]?"
_DATE = r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d(\d\d)?|\d{4}-\d\d)"
_TIME = r"\d\d?:\d\d(:\d\d(\.\d+)?)? ?([AP]M|Z|UTC|[-+]\d\d:?\d\d)?"


class Column(NamedTuple):
    """A column, as `fit` found it.

    Attributes:
        likelihood: One of `LIKELIHOODS`, or "constant".
        dtype: The name of its type in a frame.
        levels: The values that it can have, if it is binary, categorical or constant.
        shift: The model sees (value - shift) / scale, unless the column is categorical.
        low: With `high`, the range of its values.
        is_condition: Whether the model is given it, rather than describing it.
    """

    name: Any
    likelihood: str
    dtype: str = "float64"
    levels: tuple[Any, ...] = ()
    shift: float = 0.0
    scale: float = 1.0
    low: float = 0.0
    high: float = 0.0
    is_condition: bool = False

    @property
    def is_text(self) -> bool:
        """Whether its cells are held as their positions in `levels`."""
        return not all(isinstance(level, numbers.Real) for level in self.levels)

    @property
    def width(self) -> int:
        """The number of its features."""
        return len(self.levels) if self.likelihood == "categorical" else int(self.likelihood != "ignored")

    def cells(self, series: pd.Series) -> np.ndarray:
        """A column of new data as floats. A word that is no level becomes -1."""
        if not self.is_text:
            return numbers_in(series, self.name)
        codes, words = pd.factorize(series)
        positions = pd.Index([str(level) for level in self.levels]).get_indexer([str(word) for word in words])
        return np.append(positions, np.nan)[codes]

    @property
    def level_cells(self) -> np.ndarray:
        """The cell that stands for each level."""
        return np.arange(len(self.levels), dtype=float) if self.is_text else np.array(self.levels, float)

    def nearest(self, cells: np.ndarray) -> np.ndarray:
        """The position of the level that is nearest to each cell."""
        return np.searchsorted((self.level_cells[1:] + self.level_cells[:-1]) / 2, cells)

    def values(self, cells: np.ndarray) -> pd.Series:
        """The inverse of `cells`, in the column's type."""
        if self.dtype == "category":
            return pd.Series(pd.Categorical.from_codes(self.nearest(cells), self.levels))
        if self.is_text:
            return pd.Series(np.fromiter(self.levels, object)[self.nearest(cells)], dtype=self.dtype)
        if types.is_integer_dtype(dtype := types.pandas_dtype(self.dtype)):
            limits = np.iinfo(dtype.type)
            cells = np.clip(np.round(cells), limits.min, min(limits.max, 2.0**63 - 1024))
        return pd.Series(cells).astype(dtype)

    def filled(self, series: pd.Series, cells: np.ndarray) -> pd.Series:
        """`series`, with `cells` where its own are missing."""
        if not (missing := np.isnan(self.cells(series))).any():
            return series
        if series.dtype.kind in "iu" and self.likelihood == "continuous" and types.is_float_dtype(self.dtype):
            series = series.astype(float)  # its few known cells only happen to be whole
        column = self._replace(dtype=str(series.dtype)) if series.dtype.kind in "biuf" and not self.is_text else self
        values = column.values(cells[missing])
        if isinstance(series.dtype, pd.CategoricalDtype):
            series = series.cat.add_categories(pd.Index(values.tolist()).difference(series.cat.categories))
        elif series.dtype != values.dtype:
            series = series.astype(object)
        series = series.copy()
        series.iloc[missing] = values.tolist()
        return series


def of_numbers(name: Any, values: np.ndarray, asked: str | None, zeros: int = 0) -> Column:
    """Describes a column of numbers, which has so many further `zeros` if it is sparse."""
    known = values[~np.isnan(values)].astype(float)
    if asked == "ignored" or not (len(known) or zeros):
        return Column(name, "ignored")
    seen = np.append(known, [0.0] * bool(zeros))
    low, high = float(seen.min()), float(seen.max())
    if not np.isfinite(high - low):
        raise ValueError(f"column {name!r} must be finite or NaN, got values from {low} to {high}")
    column = Column(name, asked or "continuous", shift=low, low=low, high=high)
    if asked in ("counts", "poisson"):
        check_counts(seen[:, None], [name])
        return column._replace(shift=0.0)
    if low == high:
        return column._replace(likelihood="constant", levels=(low,))
    if asked != "continuous" and ((seen == low) | (seen == high)).all():
        return column._replace(likelihood="binary", levels=(low, high), scale=high - low)
    if asked in ("binary", "categorical"):
        levels, most = np.unique(seen), 2 if asked == "binary" else MOST_CATEGORIES
        if len(levels) > most:
            raise ValueError(f"the {asked} column {name!r} must have at most {most:,} values, got {len(levels):,}")
        return column._replace(levels=tuple(levels.tolist()), shift=0.0)
    unit, weights = (seen - low) / (high - low), np.append(np.ones(len(known)), [zeros] * bool(zeros))
    mean = np.average(unit, weights=weights)  # within [0, 1], where no square overflows
    spread = np.sqrt(np.average(np.square(unit - mean), weights=weights))
    return column._replace(shift=float(low + mean * (high - low)), scale=float(spread * (high - low)))


def of_series(name: Any, series: pd.Series, asked: str | None) -> Column:
    """Describes a column of a frame."""
    if asked == "ignored" or (asked is None and series.dtype.kind in "mM"):
        return Column(name, "ignored")
    if series.dtype.kind in "biufc":
        return of_numbers(name, numbers_in(series, name), asked)._replace(dtype=str(series.dtype))
    is_category = isinstance(series.dtype, pd.CategoricalDtype)
    codes, distinct = pd.factorize(series, sort=is_category)
    values = distinct.tolist()
    if asked is None and is_category and len(values) <= _MOST_UNASKED:
        asked = "categorical"
    if asked in ("continuous", "counts", "poisson") or all(isinstance(v, numbers.Real | np.bool_) for v in values):
        column = of_numbers(name, numbers_in(series, name), asked)
        if is_category and column.levels and types.is_numeric_dtype(series.cat.categories):
            return column._replace(dtype="category", levels=tuple(sorted(values)))
        return column._replace(dtype="bool" if types.infer_dtype(series) == "boolean" else "float64")
    words = pd.Series([str(value) for value in values], dtype=object)
    meaning = "categories" if asked else _meaning(words, np.bincount(codes[codes >= 0]))
    if meaning != "categories":
        return of_numbers(name, numbers_in(series, name), None) if meaning == "numbers" else Column(name, "ignored")
    by_word = dict(zip(words, values, strict=True))
    levels = tuple(by_word.values() if is_category else sorted(by_word.values(), key=str))
    column = of_numbers(name, Column(name, "categorical", levels=levels).cells(series), asked or "categorical")
    return column._replace(dtype=str(series.dtype) if series.dtype.kind == "O" else "object", levels=levels)


def _meaning(words: pd.Series, counts: np.ndarray) -> Literal["dates", "numbers", "names", "categories"]:
    """What most of a column is, from its distinct words and how often each occurs."""
    counts, words = counts * ~is_missing(words), words.str.strip()
    if counts[words.str.fullmatch(f"{_DATE}([ T]{_TIME})?|{_TIME}")].sum() > 0.9 * counts.sum():
        return "dates"
    numeric = words.str.fullmatch(_NUMBER_LIKE) | pd.to_numeric(words, errors="coerce").notna()
    if 2 * counts[numeric].sum() >= counts.sum() or 2 * numeric.sum() > len(words):
        return "numbers"
    rare = counts.max() == 1 < len(words) - 1 or len(words) > max(20, counts.sum() / 2)
    return "names" if rare or len(words) > _MOST_UNASKED else "categories"


def is_missing(words: pd.Series) -> np.ndarray:
    """Which of some words stand for a missing cell, as "NA" does."""
    return words.str.strip().str.lower().isin(_MARKS_OF_MISSING).to_numpy()


def numbers_in(series: pd.Series, name: Any) -> np.ndarray:
    """A column as floats, also if they are written as text."""
    if series.dtype.kind in "cmM":
        raise ValueError(f"column {name!r} must hold real numbers, got dtype {series.dtype}")
    if series.dtype.kind in "biuf":
        return series.to_numpy(float, na_value=np.nan)
    with contextlib.suppress(TypeError, ValueError):
        return series.to_numpy(object).astype(float)
    codes, distinct = pd.factorize(series)
    values = np.array(distinct, object)
    values[is_missing(pd.Series(values, dtype=object).map(str).astype(object))] = np.nan
    try:
        return np.append(values.astype(float), np.nan)[codes]
    except TypeError, ValueError:
        stray = int((pd.isna(pd.to_numeric(values, errors="coerce")) & ~pd.isna(values)).argmax())
    word, row = values[stray], series.index[(codes == stray).argmax()]
    advice = "Remove any mark between thousands. For a decimal comma use pandas' decimal=',', or the option --decimal ,"
    if "," not in str(word):
        advice = "Correct or empty that cell, or make the column's likelihood categorical or ignored"
    if codes[0] == stray:
        advice += ". If that row is a second header, or the header under a title, leave only one header"
    raise ValueError(f"column {name!r} must hold numbers, got {word!r:.60} in row {row}. {advice}")


def check_counts(cells: np.ndarray, names: list[Any]) -> None:
    """Requires whole numbers that are not negative, or NaN, in the columns of `cells`."""
    if (wrong := (cells < 0) | (np.abs(cells - np.round(cells)) > 0) | (cells > 1e15)).any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(f"column {names[column]!r} must hold counts from 0 to 1e15, got {cells[row, column]}")
