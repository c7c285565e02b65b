"""CSV files that people open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from fastvision.saving import write_whole


def _looks_like_formula(text: str) -> bool:
    return text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))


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
