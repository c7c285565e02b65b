"""The class names of shards, from a text file with a name on each line."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

FILE_NAME = "labels.txt"

_NUMBERED = re.compile(r"(\d+)(?:\s*[:,;=]\s*|[.)]?\s+)(.+)")


class Labels(NamedTuple):
    """Class names in the order of their labels, and the first one's label if the file gives it."""

    names: list[str]
    first: int | None


def read_labels(path: Path) -> Labels:
    """The names in a file whose lines are all like `daisy`, or all like `0:daisy` or `0 daisy`.

    Args:
        path: The file, in UTF-8. Blank lines are left out.
    """
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) < 2:
        raise ValueError(f"{path} has {len(lines)} line(s), but needs one for each class, with its name.")
    matches = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    if len(matches) <= len(lines) // 2:  # a few names may begin with a number
        return Labels(lines, None)
    if len(matches) < len(lines):
        bare = next(line for line in lines if not _NUMBERED.fullmatch(line))
        raise ValueError(f"Most lines of {path} begin with a label, but {bare!r} does not. Write each as 0:name.")
    numbered = sorted((int(match[1]), match[2]) for match in matches)
    counts = Counter(label for label, _ in numbered)
    first = numbered[0][0]
    for label in range(first, first + len(numbered)):
        if counts[label] != 1:
            raise ValueError(f"{path} has {counts[label]} lines for label {label}, but needs one, as in {label}:name.")
    return Labels([name for _, name in numbered], first)
