"""Recognising the name of a split in that of a folder or shard, such as Train, seg_test or val2017."""

import re
from typing import NamedTuple

SPLIT_NAMES = ("train", "val", "test")

_SPELLINGS = {
    "train": "train|training|trainval|trn",
    "val": "val|valid|validate|validation|validating|dev|eval|evaluation",
    "test": "test|tests|testing|holdout",
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")  # TrainSet and seg_train have two each, and test1 one
_SPLIT_WORDS = {name: re.compile(rf"(?:{words})(set|data|dataset|images|)") for name, words in _SPELLINGS.items()}


class SplitName(NamedTuple):
    """A name that holds a split's.

    Args:
        split: "train", "val" or "test".
        rest: Its other words. seg_train and seg_test share theirs; the classes bullet_train and test_tube do not.
    """

    split: str
    rest: str


def split_named(name: str) -> SplitName | None:
    """The split that a word of the file or folder `name` stands for, unless there is none or several."""
    words = [word.lower() for word in _WORD.findall(name)]
    found = [
        SplitName(split, "".join([*words[:position], match[1], *words[position + 1 :]]))
        for position, word in enumerate(words)
        for split, pattern in _SPLIT_WORDS.items()
        if (match := pattern.fullmatch(word))
    ]
    return found[0] if len({name.split for name in found}) == 1 else None
