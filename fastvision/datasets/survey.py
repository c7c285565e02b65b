"""A quick look at what a folder holds, from which its layout is read."""

import functools
import os
import re
from contextlib import suppress

from fastvision.datasets import tar, tfrecord
from fastvision.datasets.packed import MANIFEST
from fastvision.datasets.splits import Kind
from fastvision.datasets.walking import CLUTTER_FOLDERS, CLUTTER_PREFIX
from fastvision.image.formats import is_image_name

_BARE_SHARD = re.compile(r"(train|val|valid|validation|test)-\d+(\.tfr?)?")
_GLANCE_IMAGES = 64  # after so many, a folder is one of images, and listing the rest would double the time to open


def shard_kind(name: str) -> Kind | None:
    """Which of "tar" and "tfrecord" the file `name` looks like, if either."""
    if re.fullmatch(tar.USUAL_NAME, name):
        return "tar"
    return "tfrecord" if re.fullmatch(tfrecord.USUAL_NAME, name) or _BARE_SHARD.fullmatch(name) else None


class Folder:
    """A folder's entries, without clutter. Those below it are read when they are asked for.

    Args:
        path: The folder.
        glance: Whether to stop reading it after a few dozen images.
        enclosing: The real paths of the folders above it. A link to one of them is not followed.
    """

    def __init__(self, path: str, glance: bool = False, enclosing: frozenset[str] = frozenset()) -> None:
        self.path, self.name = path, os.path.basename(os.path.abspath(path))
        self.images: list[str] = []
        self.shards: list[str] = []
        self.is_pack = False
        self._subfolders: list[str] = []
        self._enclosing = enclosing | {os.path.realpath(path)}
        self._is_whole = True
        with os.scandir(path) as entries:
            for entry in entries:
                with suppress(OSError):  # a link to itself
                    self._note(entry)
                if glance and len(self.images) == _GLANCE_IMAGES:
                    self._is_whole = False
                    break

    def _note(self, entry: os.DirEntry[str]) -> None:
        if entry.name in CLUTTER_FOLDERS or entry.name.startswith(CLUTTER_PREFIX):
            return
        if entry.is_dir():
            if not (entry.is_symlink() and self._encloses(os.path.realpath(entry.path))):
                self._subfolders.append(entry.path)
        elif is_image_name(entry.name):
            self.images.append(entry.path)
        elif shard_kind(entry.name):
            self.shards.append(entry.path)
        elif entry.name == MANIFEST:
            self.is_pack = True

    def _encloses(self, real_path: str) -> bool:
        return any(os.path.commonpath([real_path, inner]) == real_path for inner in self._enclosing)

    def whole(self) -> "Folder":
        """The folder with all its entries."""
        return self if self._is_whole else Folder(self.path, enclosing=self._enclosing)

    @functools.cached_property
    def children(self) -> list["Folder"]:
        """The subfolders that hold images, shards or a pack at any depth, in sorted order."""
        children = []
        for path in sorted(self._subfolders):
            with suppress(PermissionError):  # such as lost+found; a class that cannot be read raises when it is opened
                child = Folder(path, True, self._enclosing)
                if child.images or child.shards or child.is_pack or child.children:
                    children.append(child)
        return children

    @functools.cached_property
    def child_names(self) -> list[str]:
        """The names of its `children`."""
        return [child.name for child in self.children]

    @property
    def unwrapped(self) -> "Folder":
        """The folder itself or, if it holds nothing but one other, what that one wraps."""
        return self.children[0].unwrapped if len(self.children) == 1 and not self.images else self

    @property
    def image_count(self) -> int:
        """The images at any depth, as far as they have been seen: a glance stops at a few dozen."""
        return len(self.images) + sum(child.image_count for child in self.children)

    @property
    def is_dataset(self) -> bool:
        """Whether it holds a pack, shards or several folders of images, and so is not just a heap of images."""
        if not self._is_whole:
            return False
        if self.is_pack or len(self.children) > 1 or (self.shards and not self.images):
            return True
        return not self.images and any(child.is_dataset for child in self.children)
