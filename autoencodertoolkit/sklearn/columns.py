"""What one column of a table is: its likelihood, its units and its categories."""

import numbers
from typing import Any, NamedTuple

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

    def values(self, cells: np.ndarray) -> pd.Series:
        """The inverse of `cells`, in the column's type."""
        series = pd.Series(np.array(self.levels, object)[cells.astype(int)] if self.is_text else cells)
        if self.dtype == "category":
            return pd.Series(pd.Categorical(series, self.levels or None))
        whole = types.is_integer_dtype(types.pandas_dtype(self.dtype))
        return (series.round() if whole else series).astype(self.dtype)

    def filled(self, series: pd.Series, cells: np.ndarray) -> pd.Series:
        """`series`, with `cells` where its own are missing."""
        if not (missing := np.isnan(self.cells(series))).any():
            return series
        # The series decides the type: one of floats keeps fractions, although the training data had integers.
        own = series.dtype.kind in "iuf"
        values = self._replace(dtype=str(series.dtype) if own and not self.is_text else self.dtype).values(
            cells[missing]
        )
        if isinstance(series.dtype, pd.CategoricalDtype):
            series = series.cat.add_categories(pd.Index(values.tolist()).difference(series.cat.categories))
        elif own == self.is_text and series.dtype != self.dtype and series.dtype.kind != "b":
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
    """Describes a column of a frame. Dates, and words that name a row rather than a category, are ignored."""
    dtype, is_category = series.dtype, isinstance(series.dtype, pd.CategoricalDtype)
    if asked == "ignored" or (asked is None and dtype.kind in "mM"):
        return Column(name, "ignored")
    codes, distinct = (np.zeros(0), series[:0]) if dtype.kind in "biufc" else pd.factorize(series, sort=is_category)
    if is_category and asked is None and len(distinct) <= _MOST_UNASKED:
        asked = "categorical"
    words = pd.Series(distinct.astype(object)).map(str)
    if all(isinstance(value, numbers.Real | np.bool_) for value in distinct) or asked in (
        *LIKELIHOODS[3:],
        "continuous",
    ):
        column = of_numbers(name, numbers_in(series, name), asked)
        keeps = dtype.kind in "biuf" or (is_category and column.levels)
        return column._replace(
            dtype=str(dtype) if keeps else "bool" if types.infer_dtype(series) == "boolean" else "float64"
        )
    if asked is None:
        counts = np.bincount(codes[codes >= 0])
        if counts[words.str.fullmatch(f"{_DATE}([ T]{_TIME})?|{_TIME}")].sum() > 0.9 * counts.sum():
            return Column(name, "ignored")
        counts[is_missing(words)] = 0
        numeric = words.str.strip().str.fullmatch(_NUMBER_LIKE) | pd.to_numeric(words, errors="coerce").notna()
        if 2 * counts[numeric].sum() >= counts.sum():
            return of_numbers(name, numbers_in(series, name), None)
        if len(words) > _MOST_UNASKED or len(words) == len(series) > 2 or len(words) > max(20, counts.sum() / 2):
            return Column(name, "ignored")
    levels = tuple(distinct if is_category else sorted(dict(zip(words, distinct, strict=True)).values(), key=str))
    column = Column(
        name, "categorical", "category" if is_category else "object" if dtype.kind != "O" else str(dtype), levels
    )
    found = of_numbers(name, column.cells(series), asked or "categorical")
    return found._replace(dtype=column.dtype, levels=levels)


def is_missing(words: pd.Series) -> np.ndarray:
    """Which of some words stand for a missing cell, as "NA" does."""
    return words.str.strip().str.lower().isin(_MARKS_OF_MISSING).to_numpy()


def numbers_in(series: pd.Series, name: Any) -> np.ndarray:
    """A column as floats, also if they are written as text."""
    if series.dtype.kind in "cmM":
        raise ValueError(f"column {name!r} must hold real numbers, got dtype {series.dtype}")
    if series.dtype.kind in "biuf":
        return series.to_numpy(float, na_value=np.nan)
    codes, distinct = pd.factorize(series)
    values = np.array(distinct, object)
    values[is_missing(pd.Series(values, dtype=object).map(str).astype(object))] = np.nan
    try:
        return np.append(values.astype(float), np.nan)[codes]
    except (TypeError, ValueError):
        stray = int((pd.isna(pd.to_numeric(values, errors="coerce")) & ~pd.isna(values)).argmax())
    word, row = values[stray], series.index[(codes == stray).argmax()]
    advice = "Remove any mark between thousands. For a decimal comma use pandas' decimal=',', or the option --decimal ,"
    if "," not in str(word):
        advice = "Correct or empty that cell, or make the column's likelihood categorical or ignored"
    raise ValueError(f"column {name!r} must hold numbers, got {word!r:.60} in row {row}. {advice}")


def check_counts(cells: np.ndarray, names: list[Any]) -> None:
    """Requires whole numbers that are not negative, or NaN, in the columns of `cells`."""
    if (wrong := (cells < 0) | (np.abs(cells - np.round(cells)) > 0) | (cells > 1e15)).any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(f"column {names[column]!r} must hold counts from 0 to 1e15, got {cells[row, column]}")
