"""Reading and writing CSV files. DuckDB finds the separator and the header, and we check what it found."""

import glob
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from ..JLD2._atomic import replacing

MOST_BYTES = 2**31
MOST_COLUMNS = 50_000
_CELLS_AT_ONCE = 2**21
_COLUMNS_AT_ONCE = 256  # the time to plan a query grows with the square of its columns
_NUMBER = r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?"
_RAGGED = (
    "Give every row as many cells as the header, and remove any notes below the table. "
    "For decimal commas pass --decimal , and if need be name the --separator"
)


def read(path: Path, separator: str | None, header: bool | None, convert: Callable[[pd.Series], Any]) -> pd.DataFrame:
    """The table, without its empty rows. Each column passes through `convert`, as text that is numbered from 1."""
    if not 0 < (size := path.stat().st_size) <= MOST_BYTES:
        raise ValueError(f"--data must be a file of 1 to {MOST_BYTES:,} bytes, got {size:,} in {path}")
    given = {"path": glob.escape(str(path.absolute())), "delim": separator, "header": header}
    given = {name: value for name, value in given.items() if value is not None}
    arguments = "$path, all_varchar = true, quote = '\"', escape = '\"', comment = ''"
    arguments += "".join(f", {name} = ${name}" for name in given if name != "path")
    settings: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": ""}
    with duckdb.connect(config=settings) as database:
        try:
            found = f"SELECT SkipRows, HasHeader, len(Columns) FROM sniff_csv({arguments})"
            (skipped, has_header, width), *_ = database.execute(found, given).fetchall()
            if width > MOST_COLUMNS:
                raise ValueError(f"--data must have at most {MOST_COLUMNS:,} columns, got {width:,}")
            database.execute(f"CREATE TABLE cells AS FROM read_csv({arguments})", given)
        except duckdb.Error as error:
            cause = " ".join(str(error).partition("\nPossible")[0].split())[:400]
            raise ValueError(
                f"--data must be a CSV file in UTF-8, a .npy file or a folder, got {path}: {cause}"
            ) from None
        first = database.sql("FROM cells LIMIT 100")
        rows = pd.DataFrame(first.fetchall(), columns=first.columns, dtype=object)
        _check_rows(rows, skipped, has_header)
        if separator is None:
            _check_separator(rows, has_header)
        if header is None:
            _check_header(rows, has_header)
        if skipped:
            print(f"Skipped {skipped} line{'s' * (skipped > 1)} above the header")
        if not has_header:
            print(f"Found no header, so the columns are {rows.columns[0]} to {rows.columns[-1]}")
        # An index that pandas or R wrote has no name, and gets the one that pandas would read.
        names = list(first.columns)
        if has_header and re.fullmatch("column0+", names[0]) and not re.fullmatch(r"column\d+", names[-1]):
            names[0] = "Unnamed: 0"
        return _converted(database, names, convert)


def _converted(database: Any, names: list[str], convert: Callable[[pd.Series], Any]) -> pd.DataFrame:
    """A few columns at a time, as a number takes far less memory than its text."""
    n = database.execute("SELECT count(*) FROM cells").fetchone()[0]
    columns, filled, step = {}, np.zeros(n, bool), min(max(_CELLS_AT_ONCE // n, 1), _COLUMNS_AT_ONCE)
    for start in range(0, len(names), step):
        positions = ", ".join(
            f"nullif(trim(#{index + 1}), '')" for index in range(start, min(start + step, len(names)))
        )
        fetched = database.execute(f"SELECT {positions} FROM cells").fetchnumpy()
        for name, cells in zip(names[start : start + step], fetched.values(), strict=True):
            known = ~np.ma.getmaskarray(cells)
            columns[name] = convert(pd.Series(np.where(known, cells, None), pd.RangeIndex(1, n + 1), object, name))
            filled |= known
    return pd.DataFrame(columns)[filled]


def _check_rows(first: pd.DataFrame, skipped: int, has_header: bool) -> None:
    """Refuses a reading that has lost rows, by the `first` ones that it gave."""
    if skipped and (not has_header or _has_numeric_names(first) or first.empty):
        raise ValueError(f"--data has other numbers of cells before and after line {skipped}. {_RAGGED}")
    if first.empty:
        raise ValueError("--data must have rows below its header, got none")
    if first.shape[1] == 1 and re.search(r"[,;\t|]", _first_line(first, has_header)):
        raise ValueError(f"--data reads as one column, because its rows differ in their numbers of cells. {_RAGGED}")


def _check_separator(first: pd.DataFrame, has_header: bool) -> None:
    if first.shape[1] == 1 and re.search(r"\d +-?\d", str(first.iloc[0, 0])):
        raise ValueError("--data reads as one column, in which spaces separate numbers: pass --separator ' '")
    if re.search(r"[;\t]", _first_line(first, has_header)):
        raise ValueError("--data has several possible separators, perhaps with decimal commas: name the --separator")


def _check_header(first: pd.DataFrame, has_header: bool) -> None:
    unnamed, top = first.columns.str.fullmatch(r"column\d+"), first.iloc[0].fillna("").astype(str)
    if has_header and len(unnamed) > 1 and unnamed[1:].all() and (not unnamed[0] or top.str.fullmatch(r"\D+").all()):
        what = "a row of empty cells" if unnamed[0] else f"a title, {first.columns[0]!r:.60}, padded with empty cells"
        raise ValueError(f"--data begins with {what} above its header: delete that row")
    if _has_numeric_names(first) if has_header else _counts_up(top, first[1:]):
        raise ValueError("--data begins with numbers that may name its columns: say so with --header, or --no-header")


def _first_line(first: pd.DataFrame, has_header: bool) -> str:
    return " ".join(map(str, first.columns if has_header else first.iloc[0]))


def _has_numeric_names(first: pd.DataFrame) -> bool:
    return first.columns.str.fullmatch(_NUMBER).mean() > 0.5


def _counts_up(row: pd.Series, others: pd.DataFrame) -> bool:
    """Whether a row is rising numbers, as positions, years or wavelengths are, and the next one is not."""

    def rises(row: pd.Series) -> bool:
        steps = pd.to_numeric(row, errors="coerce").dropna().diff().dropna()
        even = len(steps) == 2 and np.allclose(steps, steps.mean(), 0.1)
        return bool((steps > 0).all() and (len(steps) > 2 or even)) or row.tolist() == ["0", "1"]

    return rises(row) and not (len(others) and rises(others.iloc[0]))


def write(frame: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    frame = frame.apply(lambda column: column if column.dtype.kind in "biuf" else column.astype(object).map(_inert))
    with replacing(path) as file:
        frame.rename(columns=_inert).to_csv(file, index=False, encoding="utf-8")


def _inert(cell: Any) -> Any:
    runs = isinstance(cell, str) and cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if runs and not re.fullmatch(_NUMBER, cell.strip()) else cell
