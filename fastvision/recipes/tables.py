"""CSV files and workbooks that people open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import xlsxwriter

from fastvision.saving import write_whole

_SHEET_ROWS = 2**20 - 1  # below the header
_NUMBER_OR_DATE = re.compile(r"[.,]?\d[\d .,:/%eE-]*")
_SHOWN_AS_WRITTEN = re.compile(r"0|[1-9]\d{0,10}")


def _looks_like_formula(text: str) -> bool:
    return text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))


def is_altered_by_spreadsheets(name: str) -> bool:
    """Whether a name in a CSV file shows as a number or date that is spelled otherwise. Quotes do not prevent that.

    Args:
        name: Such as 007, 1.10 or 3-4.
    """
    return bool(_NUMBER_OR_DATE.fullmatch(name)) and not _SHOWN_AS_WRITTEN.fullmatch(name)


def name_cell(name: str) -> str:
    """A name that a spreadsheet will not run: one that begins like a formula gets an apostrophe first.

    Args:
        name: Such as a class's.
    """
    return f"'{name}" if _looks_like_formula(name) else name


def path_cell(path: str) -> str:
    """A path that a spreadsheet will not run, and that still leads to its file.

    Args:
        path: If it begins like a formula, it gets ./ first.
    """
    return f"./{path}" if _looks_like_formula(path) else path


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    """Writes a CSV file, whole or not at all. Text is quoted and numbers are not.

    Args:
        path: The file.
        header: The columns' names.
        rows: Names and paths among them have been through `name_cell` and `path_cell`.
    """
    buffer = io.StringIO()
    csv.writer(buffer).writerow(header)
    csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    text = buffer.getvalue()
    # Excel reads UTF-8 only after a byte order mark. A file's name may hold bytes that are not UTF-8 at all.
    write_whole(path, text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace"))


def write_workbook(path: Path, header: Sequence[str], rows: Sequence[Sequence[str | float]]) -> None:
    """Writes an .xlsx file, whole or not at all. Its cells have types, so any text stays as it is.

    Args:
        path: The file.
        header: The columns' names.
        rows: Those that one sheet cannot hold go on to the next.
    """
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True, "nan_inf_to_errors": True}) as book:
        for start in range(0, len(rows), _SHEET_ROWS):
            sheet = book.add_worksheet()
            for row, cells in enumerate([header, *rows[start : start + _SHEET_ROWS]]):
                for column, cell in enumerate(cells):
                    if isinstance(cell, str):
                        sheet.write_string(row, column, cell.encode(errors="backslashreplace").decode())
                    else:
                        sheet.write_number(row, column, cell)
    write_whole(path, content.getbuffer())
