"""Between a user's table and the features of a model."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from .._core.inputs import checks
from .columns import LIKELIHOODS, Column, check_counts, of_numbers, of_series

MOST_FEATURES = 200_000
_FARTHEST = 1e6
"""In standard deviations. A value beyond is taken to lie there, so that its square stays a float32."""

Cells = Any
"""A table as an array or a CSR matrix of numbers. Words are their positions in the column's levels."""


class Batch(NamedTuple):
    """Some rows as a model takes them, with the samples along the last axis.

    Attributes:
        x: The features. Those of a missing cell are NaN, and so are those of an `unseen` one.
        condition: The covariates, or None.
        unseen: For each row and column, whether the cell has a value that is not among the column's levels.
    """

    x: np.ndarray
    condition: np.ndarray | None
    unseen: np.ndarray


class Schema:
    """The columns of a table, with what applies to them all at once.

    Attributes:
        is_frame: Whether the table was a frame, whose columns have names.
        modelled: The positions of the columns that the model describes, and `given` those of its condition.
    """

    def __init__(self, columns: Iterable[Column], is_frame: bool) -> None:
        self.columns, self.is_frame = list(columns), is_frame
        self.names = [column.name for column in self.columns]
        self.kinds = np.array([column.likelihood for column in self.columns])
        self.shift, self.scale, self.low, self.high = (
            np.array([getattr(column, field) for column in self.columns]) for field in ("shift", "scale", "low", "high")
        )
        self.widths, given = np.array([c.width for c in self.columns]), np.array([c.is_condition for c in self.columns])
        self.modelled, self.given = np.flatnonzero(~given & (self.widths > 0)), np.flatnonzero(given)
        self.width = int(self.widths.sum())

    @classmethod
    def of(cls, table: pd.DataFrame | Cells, likelihood: str | Mapping[Any, str] | None, condition: Any) -> "Schema":
        """Describes each column of a table. The other arguments are the estimator's."""
        is_frame = isinstance(table, pd.DataFrame)
        names = table.columns.tolist() if is_frame else list(range(table.shape[1]))
        _check_width(len(names))
        given = [] if condition is None else list(condition) if pd.api.types.is_list_like(condition) else [condition]
        asked = dict(likelihood) if isinstance(likelihood, Mapping) else {}
        default = None if isinstance(likelihood, Mapping) else likelihood
        for given_kind in [*asked.values()] if default is None else [default]:
            checks.choice(given_kind, LIKELIHOODS, "likelihood")
        for argument, named in (("likelihood", asked), ("condition", given)):
            if unknown := [name for name in named if name not in set(names)]:
                raise ValueError(f"{argument} must name some of the columns {listed(names)}, got {listed(unknown)}")
        columns = []
        for name, values in zip(names, _columns(table), strict=True):
            takes_default = name not in given and values.dtype.kind in "iuf"
            kind = asked.get(name, default if takes_default else None)
            if name in given and kind in ("counts", "poisson"):
                raise ValueError(f"the condition {name!r} must be continuous, binary or categorical, got {kind!r}")
            column = (
                of_series(name, values, kind)
                if is_frame
                else of_numbers(name, values, kind, table.shape[0] - len(values))
            )
            if name in given and column.likelihood == "ignored":
                raise ValueError(
                    f"the condition {name!r} must be numbers or categories, got an empty or ignored column"
                )
            columns.append(column._replace(is_condition=name in given))
        schema = cls(columns, is_frame)
        _check_width(schema.width)
        if (schema.kinds[schema.modelled] == "constant").all():
            raise ValueError("X must have a column to model, got only constants, conditions, identifiers and dates")
        return schema

    def to_json(self) -> str:
        """A text for `from_json`. A name or level that JSON lacks, such as an interval, becomes its own text."""
        return json.dumps(
            [self.columns, self.is_frame], default=lambda v: v.item() if isinstance(v, np.number | np.bool_) else str(v)
        )

    @classmethod
    def from_json(cls, text: str) -> "Schema":
        """The inverse of `to_json`."""
        stored, is_frame = json.loads(text)
        rows = ([tuple(field) if isinstance(field, list) else field for field in fields] for fields in stored)
        return cls(map(Column._make, rows), is_frame)

    def likelihoods(self) -> list[str | int]:
        """Those of the `MixedDecoder`."""
        columns = [self.columns[index] for index in self.modelled]
        names = {"counts": "negative_binomial"}
        return [c.width if c.likelihood == "categorical" else names.get(c.likelihood, c.likelihood) for c in columns]

    def cells(
        self, frame: pd.DataFrame, used: Sequence[int] | np.ndarray | None = None, argument: str = "X"
    ) -> np.ndarray:
        """The `used` columns of a frame, which are found by name. The others are NaN."""
        used = np.flatnonzero(self.widths) if used is None else used
        check_names(frame, argument)
        if absent := [self.names[index] for index in used if self.names[index] not in frame.columns]:
            raise ValueError(
                f"{argument} must have the columns that the model was fitted on, but lacks {listed(absent)}"
            )
        cells = np.full((len(frame), len(self.columns)), np.nan)
        for index in used:
            cells[:, index] = self.columns[index].cells(frame[self.names[index]])
        return cells

    def given_cells(self, condition: Any, n: int) -> np.ndarray:
        """`n` rows that have only a condition: a frame or dict of its columns, or the values of its only one."""
        names = [self.names[index] for index in self.given]
        if (condition is None) == bool(names):
            expected = f"the values of {listed(names)}" if names else "None for a model without one"
            raise ValueError(f"condition must be {expected}, got {checks.describe(condition)}")
        if not isinstance(condition, pd.DataFrame | Mapping):
            given = np.asarray(condition, object).reshape(-1, len(names)).T if names else ()
            condition = dict(zip(names, given, strict=True))
        columns = {name: np.asarray(condition[name], object).ravel() for name in names if name in condition}
        if lengths := {len(values) for values in columns.values()} - {1, n}:
            raise ValueError(f"condition must have one value, or one for each of {n} rows, got {min(lengths)}")
        frame = pd.DataFrame({name: np.resize(values, n) for name, values in columns.items()}, range(n))
        return self.cells(frame, self.given, "condition")

    def batch(self, cells: Cells) -> Batch:
        """Some rows as features."""
        cells = dense(cells)
        check_counts(cells[:, (counts := self._among("counts", "poisson"))], [self.names[index] for index in counts])
        unseen = np.zeros(cells.shape, bool)
        return Batch(self._features(cells, self.modelled, unseen), self.condition(cells), unseen)

    def incomplete(self, cells: Cells) -> np.ndarray:
        """The rows in which a modelled cell is missing."""
        if not sparse.issparse(cells):
            return np.flatnonzero(np.isnan(cells)[:, self.modelled].any(1))
        return np.unique(np.searchsorted(cells.indptr, np.flatnonzero(np.isnan(cells.data)), "right") - 1)

    def modelled_as(self, likelihood: str) -> np.ndarray:
        """The positions of the modelled columns that have it."""
        return self.modelled[self.kinds[self.modelled] == likelihood]

    def condition(self, cells: np.ndarray) -> np.ndarray | None:
        """The covariates of some rows."""
        if not len(self.given):
            return None
        features = self._features(cells, self.given, unseen := np.zeros(cells.shape, bool))
        for index in self.given:
            name, levels = self.names[index], self.columns[index].levels
            if np.isnan(cells[:, index]).any():
                raise ValueError(f"the condition {name!r} must be known in every row, got a missing cell")
            if unseen[:, index].any():
                raise ValueError(f"the condition {name!r} must be one of {listed(levels)}, got a value that is new")
        return features

    def restored(self, x: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """`cells`, with the modelled columns taken from the features `x`: of each category, the likeliest."""
        starts, used, cells = self._starts(self.modelled), self.modelled, cells.astype(float)
        values = x[starts].T.astype(float)
        whole = np.isin(self.kinds[used], ("binary", "counts", "poisson"))
        values[:, whole] = np.round(values[:, whole])
        exact = np.where(values == 1, self.high[used], self.low[used])  # which shift + scale may miss by rounding
        unscaled = values * self.scale[used] + self.shift[used]
        cells[:, used] = np.where(self.kinds[used] == "binary", exact, unscaled)
        for start, index in zip(starts, used, strict=True):
            if (column := self.columns[index]).likelihood == "categorical":
                cells[:, index] = column.level_cells[x[start : start + column.width].argmax(0)]
        return cells

    def table(self, cells: np.ndarray, index: Any = None) -> pd.DataFrame | np.ndarray:
        """Cells as the kind of table that was described. A frame lacks the ignored columns."""
        if not self.is_frame:
            return cells
        frame = pd.DataFrame({c.name: c.values(cells[:, i]) for i, c in enumerate(self.columns) if c.width})
        return frame if index is None else frame.set_axis(index)

    def _among(self, *kinds: str) -> np.ndarray:
        return np.flatnonzero(np.isin(self.kinds, kinds))

    def _starts(self, used: np.ndarray) -> np.ndarray:
        return np.cumsum(self.widths[used]) - self.widths[used]

    def _features(self, cells: np.ndarray, used: np.ndarray, unseen: np.ndarray) -> np.ndarray:
        """The features of the `used` columns. It marks their `unseen` cells."""
        values, kinds = cells if len(used) == cells.shape[1] else cells[:, used], self.kinds[used]
        if np.isinf(values).any():
            name = self.names[used[np.isinf(values).any(0).argmax()]]
            raise ValueError(f"column {name!r} must be finite or NaN, got an infinity")
        with np.errstate(over="ignore"):
            scaled = ((values - self.shift[used]) / self.scale[used]).astype(np.float32)
        farthest = np.where(kinds == "continuous", _FARTHEST, np.inf).astype(np.float32)
        np.clip(scaled, -farthest, farthest, out=scaled)
        # A level may have been rounded to float32 on its way here.
        if len(few := np.flatnonzero((kinds == "binary") | (kinds == "constant"))):
            binary, level = kinds[few] == "binary", self.shift[used[few]]
            nearest, rounding = (scaled[:, few] > 0.5) & binary, 1e-7 * abs(level)
            slack = np.where(binary, 1e-3, rounding)
            unseen[:, used[few]] = (distance := np.abs(scaled[:, few] - nearest)) > slack
            scaled[:, few] = np.where(distance <= slack, nearest, np.nan)
        if not len(several := np.flatnonzero(kinds == "categorical")):
            return scaled.T
        features, starts = np.repeat(scaled.T, self.widths[used], 0), self._starts(used)
        for position in several:
            described, column = self.columns[used[position]], values[:, position]
            levels, chosen = described.level_cells, described.nearest(column)
            known = np.abs(column - levels[chosen]) <= 1e-3 * np.diff(levels).min()
            unseen[:, used[position]] = ~known & ~np.isnan(column)
            one_hot = np.arange(len(levels))[:, None] == chosen
            features[starts[position] :][: len(levels)] = np.where(known, one_hot, np.nan)
        return features


def dense(cells: Cells) -> np.ndarray:
    """Cells as an array."""
    return cells.toarray() if sparse.issparse(cells) else np.asarray(cells)


def check_names(frame: pd.DataFrame, argument: str) -> None:
    """Requires a frame with rows, whose columns can be found by name."""
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()].tolist()
        raise ValueError(f"{argument} must have a different name for each column, got {listed(twice)} twice")
    if not len(frame):
        raise ValueError(f"{argument} must have at least one row, got shape {frame.shape}")


def _columns(table: Any) -> Iterator[Any]:
    """Each column. Of a sparse one, only the values that are stored."""
    if isinstance(table, pd.DataFrame):
        return (series for _, series in table.items())
    if not sparse.issparse(table):
        return iter(table.T)
    (table := table.tocsc(copy=True)).sum_duplicates()
    return iter(np.split(table.data, table.indptr[1:-1]))


def _check_width(width: int) -> None:
    if width > MOST_FEATURES:
        raise ValueError(f"X must have at most {MOST_FEATURES:,} features, counting each category, got {width:,}")


def listed(names: Sequence[Any]) -> str:
    """The first few, for a message."""
    return ", ".join(map(repr, names[:12])) + f" and {len(names) - 12:,} more" * (len(names) > 12)
