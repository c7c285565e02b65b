"""From a column of text to class indices or numbers."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from fastvision.datasets.table_cells import Column

LabelType = type[str] | type[int] | type[float] | None

_MAX_NUMBERED_CLASSES = 100_000
_FAILED_FORMULA = re.compile(r"#([^a-z]+[!?]|\w/\w|NV|#+)|Err:\d+")  # in any language: #REF!, #WERT!, #N/A, #N/D
_NUMBER_LIKE = re.compile(r"[-+\u2212\s($€£¥']*[.,]?\d[\d.,\s'\u2019]*([eE][-+]?\d+)?[-\s)%$€£¥]*")
_MAY_MEAN_MISSING = {"NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "-", "?"}
_TRUTHS = (("false", "true"), ("no", "yes"))
_OR_NAMES = "If these are names of classes, pass label_type=str."


def _number_pattern(decimal: str) -> re.Pattern[str]:
    group_mark = "," if decimal == "." else "."
    whole = rf"[1-9]\d{{0,2}}([{group_mark}\s'\u2019]\d{{3}})+|\d*"
    return re.compile(rf"[-+\u2212]?(?=[{decimal}]?\d)({whole})([{decimal}]\d*)?([eE][-+]?\d+)?")


_NUMBERS = {decimal: _number_pattern(decimal) for decimal in ".,"}


class Labels(NamedTuple):
    """A column's labels.

    Args:
        values: Each row's, as int64 or float64.
        class_to_idx: Each class's index. It is empty if the values are not those of classes.
    """

    values: np.ndarray
    class_to_idx: dict[str, int]


def labels_of(
    column: Column, label_type: LabelType, class_to_idx: Mapping[str, int] | None, decimal: str | None
) -> Labels:
    """The labels in `column`. `label_type`, `class_to_idx` and `decimal` are `ImageTable`'s arguments."""
    cells = list(dict.fromkeys(column.cells))
    for cell in cells:
        if not cell or _FAILED_FORMULA.fullmatch(cell):
            raise ValueError(f"{column.place_of(cell)} has no label, but {cell!r}. Fill it in, or remove the row.")
    class_to_idx = class_to_idx and {str(name): index for name, index in class_to_idx.items()}
    has_named_classes = class_to_idx and any(name != str(index) for name, index in class_to_idx.items())
    if label_type in (int, float):
        return _numbers(column, cells, label_type, decimal, None)
    if label_type is str:
        return _classes(column, {cell: cell for cell in cells}, class_to_idx or _numbered(sorted(cells)))
    for words in _TRUTHS:
        if {cell.lower() for cell in cells} <= set(words) and not class_to_idx:
            return _classes(column, {cell: cell.lower() for cell in cells}, _numbered(words))
    if class_to_idx and has_named_classes:
        return _classes(column, _spelled_as(cells, class_to_idx), class_to_idx)
    numbers = [cell for cell in cells if _NUMBER_LIKE.fullmatch(cell)]
    if len(numbers) == len(cells):
        return _numbers(column, cells, float if column.is_float else None, decimal, class_to_idx)
    if numbers:
        word = next(cell for cell in cells if not _NUMBER_LIKE.fullmatch(cell))
        raise ValueError(
            f"{column.place_of(word)} is {word!r}, but other rows hold numbers, such as {numbers[0]}. Correct or "
            f"remove the row. {_OR_NAMES}"
        )
    _check_spelling(column, cells)
    return _classes(column, {cell: cell for cell in cells}, class_to_idx or _numbered(sorted(cells)))


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(names)}


def _loosely(name: str) -> str:
    """The same for names that a spreadsheet or a typist would confuse."""
    name = unicodedata.normalize("NFKC", name).rstrip(".,;")
    return name.lstrip("0") if name.isdecimal() else " ".join(name.casefold().split())


def _spelled_as(cells: list[str], known: Iterable[str]) -> dict[str, str]:
    spellings = defaultdict(list)
    for name in known:
        spellings[_loosely(name)].append(name)
    return {cell: found[0] if len(found := spellings[_loosely(cell)]) == 1 else cell for cell in cells}


def _check_spelling(column: Column, names: list[str]) -> None:
    first_spellings: dict[str, str] = {}
    for name in names:
        if name in _MAY_MEAN_MISSING:
            raise ValueError(f"{column.place_of(name)} is {name!r}, which may mean that it has no label. {_OR_NAMES}")
        if (first := first_spellings.setdefault(_loosely(name), name)) != name:
            raise ValueError(
                f"{column.place_of(name)} is {name!r}, but an earlier row has {first!r}. Spell them alike or, if they "
                "are two classes, pass label_type=str."
            )


def _classes(column: Column, names: Mapping[str, str], class_to_idx: Mapping[str, int]) -> Labels:
    for cell, name in names.items():
        if name not in class_to_idx:
            raise ValueError(f"{column.place_of(cell)} is {cell!r}, which class_to_idx lacks. Add it, or fix the row.")
    return Labels(np.array([class_to_idx[names[cell]] for cell in column.cells], np.int64), dict(class_to_idx))


def _numbers(
    column: Column, cells: list[str], label_type: LabelType, decimal: str | None, known: Mapping[str, int] | None
) -> Labels:
    numbers = _read_numbers(column, cells, decimal or column.decimal)
    fractions = [cell for cell, number in numbers.items() if not number.is_integer()]
    if fractions and label_type is int:
        raise ValueError(f"{column.place_of(fractions[0])} is {fractions[0]}, but label_type=int")
    values = np.array([numbers[cell] for cell in column.cells])
    if label_type is float or (fractions and not known):
        return Labels(values, {})
    if known:
        return _classes(column, {cell: str(number).removesuffix(".0") for cell, number in numbers.items()}, known)
    if (largest := max(numbers, key=lambda cell: abs(numbers[cell]))) and abs(numbers[largest]) >= 2**53:
        raise ValueError(f"{column.place_of(largest)} is {largest}, which is too large to keep exactly. {_OR_NAMES}")
    are_classes = values.min() >= 0 and values.max() < _MAX_NUMBERED_CLASSES
    return Labels(values.astype(np.int64), _numbered(map(str, range(int(values.max()) + 1))) if are_classes else {})


def _read_numbers(column: Column, cells: list[str], decimal: str | None) -> dict[str, float]:
    """With the one decimal mark that fits every cell."""
    readings = [{cell: _number(cell, mark) for cell in cells} for mark in decimal or ".,"]
    whole = [
        {cell: number for cell, number in reading.items() if number is not None}
        for reading in readings
        if None not in reading.values()
    ]
    if not whole:
        best = min(readings, key=lambda reading: list(reading.values()).count(None))
        cell = next(cell for cell in cells if best[cell] is None)
        raise ValueError(
            f"{column.place_of(cell)} is {cell!r}. Write plain numbers, with one decimal mark and no unit. {_OR_NAMES}"
        )
    for cell in cells:
        if whole[0][cell] != whole[-1][cell]:
            raise ValueError(
                f"{column.place_of(cell)} is {cell}, which is {whole[0][cell]:g} with decimal='.' and "
                f"{whole[-1][cell]:g} with decimal=','. Pass the one that is meant."
            )
    return whole[0]


def _number(cell: str, decimal: str) -> float | None:
    if not _NUMBERS[decimal].fullmatch(cell):
        return None
    plain = re.sub(rf"[^\d{decimal}eE+-]", "", cell.replace("\u2212", "-"))
    return float(plain.replace(",", "."))
