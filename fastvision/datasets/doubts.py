"""Signs that the folders in a folder are not its classes. A class may have subfolders, so depth alone is none."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fastvision.datasets.split_names import split_named
from fastvision.datasets.survey import Folder

IMAGES_FOLDER = re.compile(r"(jpeg)?images?|imgs?", re.IGNORECASE)  # no class is called so
MAX_STRAY_IMAGES = 5  # such as a cover picture, or the figures of a README

_MAX_NAMED = 5
_OR_ARRANGE = ", or arrange them as train/CLASS and val/CLASS"


class Doubt(NamedTuple):
    """Two parts of a message.

    Args:
        reason: Why the folders may not be the classes.
        remedy: What to do if they are not.
    """

    reason: str
    remedy: str


def listed(names: Iterable[str]) -> str:
    """The first few `names`, and how many more there are."""
    names = list(names)
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more


def doubts_about_classes(folder: Folder) -> Iterator[Doubt]:
    """Each sign against taking the children of `folder` as the classes, the most telling first."""
    nests = [child for child in folder.children if child.is_dataset]
    counts = Counter(name for nest in nests for name in {name.casefold() for name in nest.unwrapped.child_names})
    shared = sorted(name for name, count in counts.items() if count > max(len(nests) // 2, 1))
    if len(shared) > 1 and 2 * len(nests) >= len(folder.children):
        reason = f"{listed(nest.name for nest in nests)} have subfolders of the same names, {listed(shared)}"
        yield Doubt(reason, _choose(nests[0]) + _OR_ARRANGE)
    for child in folder.children:
        if IMAGES_FOLDER.fullmatch(child.name):
            yield Doubt(f"{child.name} does not sound like one", f"{_choose(child)}, or call a folder of masks masks/")
    for nest in nests:
        if objection := _against_nest(nest, folder, is_the_only_nest=len(nests) == 1):
            yield Doubt(objection, _choose(nest))
    for child in folder.children:
        if child.name.startswith("."):
            yield Doubt(f"{child.name} is hidden, but holds images", f"move {child.path} away")
    like_splits = [child for child in folder.children if split_named(re.split(r"[\W_]", child.name)[0])]
    if _count_of_splits(child.name for child in like_splits) > 1 and 2 * len(like_splits) >= len(folder.children):
        reason = f"{listed(child.name for child in like_splits)} may be splits"
        yield Doubt(reason, _choose(like_splits[0]) + _OR_ARRANGE)


def _choose(example: Folder) -> str:
    return f"give the path of the folder to use, such as {example.path}"


def _count_of_splits(names: Iterable[str]) -> int:
    return len({named.split for named in map(split_named, names) if named})


def _against_nest(nest: Folder, parent: Folder, is_the_only_nest: bool) -> str | None:
    """Why a folder of folders looks more like a dataset than like a class."""
    inner, named = nest.unwrapped.child_names, split_named(nest.name)
    if not inner:
        return f"{nest.name} holds shards or a pack"
    if named and not named.rest:
        return f"{nest.name} may be a split, with the classes {listed(inner)}"
    repeats_its_neighbours = len(set(inner).intersection(parent.child_names)) > 1
    outnumbers_them = is_the_only_nest and not nest.images and len(inner) >= len(parent.children)
    lies_among_strays = is_the_only_nest and _lies_among_strays(nest, parent)
    if _count_of_splits(inner) > 1 or repeats_its_neighbours or outnumbers_them or lies_among_strays:
        return f"{nest.name} looks like a dataset itself, with {listed(inner)}"
    return None


def _lies_among_strays(nest: Folder, parent: Folder) -> bool:
    """Whether its subfolders are all well filled, and the other folders have just a few pictures."""
    are_filled = all(inner.image_count > MAX_STRAY_IMAGES for inner in nest.unwrapped.children)
    return are_filled and all(other.image_count <= MAX_STRAY_IMAGES for other in parent.children if other is not nest)
