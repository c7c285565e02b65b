"""The cells of the wanted columns, as text, from a CSV file as spreadsheets save one or from a data frame."""

import csv
import io
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

ColumnKey = str | int

_DELIMITERS = "\t;,|"  # the earlier wins a tie, as with decimal commas between semicolons
_HEADER_SEARCH_ROWS = 100
_MAX_CELL_LETTERS = 2**31 - 1  # the csv module's own limit is below a run-length mask
_PATH_NAME = re.compile(r"(image|img|file|photo|picture)(file)?(path|name|id)?|path|id")
_LABEL_NAME = re.compile(r"(label|class|target|category)(name|id|index)?|labels")
_KEPT_AS_TEXT = re.compile(r'="(.*)"')  # how spreadsheets are kept from dropping leading zeros
_NOT_CSV = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".parquet", ".json", ".jsonl")


class DataFrame(Protocol):
    """A pandas or Polars data frame, an Arrow table, or a mapping from each column's name to its values."""

    def __getitem__(self, column: Any, /) -> Any: ...


@dataclass
class Column:
    """One column, without its empty rows.

    Args:
        name: Its header.
        cells: Its values as text, without spaces around them. A missing one is empty.
        source: What messages call the table.
        lines: Each cell's line in the file, or row in the frame.
        decimal: The decimal mark, if the source settles it.
        is_float: Whether a data frame held floats here, even if all are whole.
    """

    name: str
    cells: list[str]
    source: str
    lines: Sequence[int]
    decimal: str | None = None
    is_float: bool = False

    def place_of(self, cell: str) -> str:
        """Where `cell` first occurs, for a message."""
        return f"{self.source} {self.lines[self.cells.index(cell)]}, column {self.name!r}"


@dataclass(frozen=True)
class Wanted:
    """The columns to read: `path` and `labels` are `ImageTable`'s arguments, and None where left to the header."""

    path: ColumnKey | None
    labels: Sequence[ColumnKey] | None

    @property
    def needs_no_header(self) -> bool:
        """Whether every column is given by its position."""
        return self.labels is not None and all(isinstance(key, int) for key in (self.path, *self.labels))

    def is_header(self, row: Sequence[str]) -> bool:
        """Whether `row` names the column of paths or, if that has no given name, a column of labels."""
        if isinstance(self.path, str):
            return _folded(self.path) in map(_folded, row)
        labels = {_folded(key) for key in self.labels or () if isinstance(key, str)}
        return any(name in labels or _PATH_NAME.fullmatch(name) for name in map(_folded, row))

    def positions(self, header: Sequence[str], source: str) -> list[int]:
        """Of the path's column and then the labels', in the `header` of the table that messages call `source`."""

        def only(found: list[int], argument: str, key: ColumnKey | None = None) -> int:
            if len(found) == 1:
                return found[0]
            wanted = f"Cannot tell {argument}" if key is None else f"{argument}={key!r} names {len(found)} columns"
            raise ValueError(f"{wanted} in {source}. Pass one of {', '.join(map(repr, filter(None, header)))}.")

        def matching(is_match: Callable[[str], Any]) -> list[int]:
            return [position for position, name in enumerate(header) if is_match(name)]

        def given(key: ColumnKey, argument: str) -> int:
            if isinstance(key, int):
                return only([key] if 0 <= key < len(header) else [], argument, key)
            found = matching(key.__eq__) or matching(lambda name: _folded(name) == _folded(key))
            return only(found, argument, key)

        if self.path is None:
            found = matching(lambda name: _PATH_NAME.fullmatch(_folded(name)))
            path = only([at for at in found if not _folded(header[at]).endswith("id")] or found, "path_column")
        else:
            path = given(self.path, "path_column")
        if self.labels is not None:
            return [path, *(given(key, "label_column") for key in self.labels)]
        others = [position for position in matching(bool) if position != path]
        if not others:
            raise ValueError(f"{source} has no column of labels. If that is right, pass label_column=[].")
        return [path, only(matching(lambda name: _LABEL_NAME.fullmatch(_folded(name))) or others, "label_column")]


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", _cleaned(name)).casefold()


def _cleaned(cell: str) -> str:
    cell = unicodedata.normalize("NFC", cell.strip().strip("\ufeff\u200b"))
    return match[1] if cell.startswith("=") and (match := _KEPT_AS_TEXT.fullmatch(cell)) else cell


def frame_columns(frame: Any, wanted: Wanted) -> list[Column]:
    """The `wanted` columns of the data `frame`."""
    if not (isinstance(frame, Mapping) or hasattr(frame, "columns") or hasattr(frame, "column_names")):
        raise TypeError(f"table must be a CSV file's path or a data frame, but is a {type(frame).__name__}")
    keys = list(frame if isinstance(frame, Mapping) else getattr(frame, "column_names", None) or frame.columns)
    header = [_cleaned(str(key)) for key in keys]
    positions = wanted.positions(header, "the table")
    values = [_as_list(frame[keys[position]]) for position in positions]
    if len(set(map(len, values))) > 1:
        raise ValueError(f"The table's columns differ in length: {', '.join(str(len(column)) for column in values)}")
    texts = [list(map(_as_text, column)) for column in values]
    rows = [row for row, cells in enumerate(zip(*texts, strict=True)) if any(cells)]
    columns = []
    for position, column, cells in zip(positions, values, texts, strict=True):
        is_float = len(rows) == len(cells) and any(isinstance(value, float) for value in column)  # a gap makes floats
        decimal = None if any(isinstance(value, str) for value in column) else "."
        columns.append(Column(header[position], [cells[row] for row in rows], "row", rows, decimal, is_float))
    return columns


def _as_list(column: Any) -> list[Any]:
    method = next((name for name in ("to_pylist", "to_list", "tolist") if hasattr(column, name)), None)
    return getattr(column, method)() if method else list(column)


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return _cleaned(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple | set | dict) or getattr(value, "shape", None):
        raise TypeError(f"A cell holds a {type(value).__name__}, {value!r:.60}. Give each of its values a column.")
    text = str(value)
    if value is None or text in ("nan", "<NA>", "NaT"):
        return ""
    return text.removesuffix(".0")


def csv_columns(path: str, encoding: str, wanted: Wanted) -> list[Column]:
    """The `wanted` columns of the CSV file at `path`, whose text is in `encoding`."""
    if path.lower().endswith(_NOT_CSV):
        raise ValueError(f"{path} is not CSV. Save it as CSV UTF-8, or read it with pandas and pass the data frame.")
    try:
        text = Path(path).read_text(encoding)
    except UnicodeError as error:
        raise ValueError(f"{path} is not in this encoding: {error}. Save it as CSV UTF-8, or pass encoding.") from None
    with _long_cells():
        delimiter, header_line, header = _find_header(text, path, wanted)
        positions = wanted.positions(header, path)
        lines: list[int] = []
        columns = [Column(header[position], [], f"{path} line", lines) for position in positions]
        for line, row in _rows(text, delimiter, path):
            if line <= header_line or row == header:  # joined files repeat their header
                continue
            if len(row) > len(header):
                raise ValueError(
                    f"{path} line {line} has {len(row)} cells, but there are {len(header)} columns. Name every column, "
                    f"and put quotes around a value that holds {delimiter!r}."
                )
            lines.append(line)
            for column, position in zip(columns, positions, strict=True):
                column.cells.append(row[position] if position < len(row) else "")
    for column in columns:  # where the comma is the decimal mark, spreadsheets choose another delimiter
        column.decimal = "." if delimiter == "," and not any("," in cell for cell in column.cells) else None
    return columns


@contextmanager
def _long_cells() -> Iterator[None]:
    usual = csv.field_size_limit(_MAX_CELL_LETTERS)
    try:
        yield
    finally:
        csv.field_size_limit(usual)


def _rows(text: str, delimiter: str, path: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that has a value, with the line on which it starts, and without empty cells at its end."""
    reader = csv.reader(io.StringIO(text.rstrip("\x1a")), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            row = list(map(_cleaned, cells))
            while row and not row[-1]:
                row.pop()
            if row:
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path} line {line} is not valid CSV: {error}. Look for a quote without a partner.") from None


def _find_header(text: str, path: str, wanted: Wanted) -> tuple[str, int, list[str]]:
    """The delimiter, and the header's line and names. Titles may lie above it."""
    starts: list[tuple[str, int, list[str]]] = []
    for delimiter in _DELIMITERS:
        with suppress(ValueError):  # quotes make sense only with the right delimiter
            for line, row in islice(_rows(text, delimiter, path), _HEADER_SEARCH_ROWS):
                starts.append((delimiter, line, row))
    if not starts:
        next(_rows(text, ",", path), None)
        raise ValueError(f"{path} is empty")
    divided_rows = Counter(delimiter for delimiter, _, row in starts if len(row) > 1)
    delimiter, _, widest = max(
        starts, key=lambda start: (divided_rows[start[0]], -_DELIMITERS.index(start[0]), len(start[2]))
    )
    if wanted.needs_no_header:
        return delimiter, 0, [str(position) for position in range(len(widest))]
    headers = [start for start in starts if wanted.is_header(start[2])]
    if not headers:
        name = "path_column" if wanted.path is None else f"path_column={wanted.path!r}"
        raise ValueError(
            f"Found no header for {name} in {path}, which has the row {', '.join(map(repr, widest)):.300}. Pass a "
            "column's name; or, if there is no header, positions: path_column=0, label_column=1."
        )
    return max(headers, key=lambda start: (len(start[2]), -start[1]))
