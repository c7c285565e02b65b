"""Drawing a line of text in any script. No one font has them all, so each line takes the first that has its letters."""

import functools
import importlib.util
import itertools
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

from PIL import Image, ImageDraw, ImageFont
from PIL.ImageFont import FreeTypeFont

HEIGHT = 18
_FONT_SIZE, _BASELINE = 13, 13
_FONT_PACKAGES = "manimgx_fonts", "manimgx_fonts_cjk"  # the `fonts` extra: Noto Sans, as data that is never imported
_FONT_FOLDERS = (
    *("/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts", "$CONDA_PREFIX/fonts"),
    *("/System/Library/Fonts", "/Library/Fonts", "~/Library/Fonts"),
)
_IN_NO_FONT = "\U000f3217"
_MAX_LETTERS = 80
_REGULAR = 400  # a font's weight


def caption(text: str, width: int) -> Image.Image:
    """`text` in black on white, cut to `width` pixels. Letters that no font has become codes, with a warning."""
    text = "".join(letter if letter.isprintable() else " " for letter in text[:_MAX_LETTERS])
    picture, left = Image.new("L", (width, HEIGHT), "white"), 2.0
    for font, run in _runs(text):
        ImageDraw.Draw(picture).text((left, _BASELINE), run, "black", font, anchor="ls")
        left += font.getlength(run)
    return picture


def _runs(text: str) -> Iterator[tuple[FreeTypeFont, str]]:
    """As few as possible, since letters join, and run from the right, only within one."""
    parts = ["".join(letters) for _, letters in itertools.groupby(text, str.isascii)]
    if font := _font_for(frozenset(text)):
        yield font, text
    elif len(parts) > 1 or any(_font_for(frozenset(letter)) for letter in text):
        for part in parts if len(parts) > 1 else text:
            yield from _runs(part)
    else:
        warnings.warn(
            f"No font here has {text!r}. Install fastvision's 'fonts' extra, or Debian's fonts-noto.", stacklevel=2
        )
        yield _default_font(), text.encode("unicode_escape").decode()


def _default_font() -> FreeTypeFont:
    return cast(FreeTypeFont, ImageFont.load_default(_FONT_SIZE))


@functools.cache
def _font_for(letters: frozenset[str]) -> FreeTypeFont | None:
    if all(map(str.isascii, letters)):
        return _default_font()
    for path in _font_files():
        with suppress(OSError):  # a damaged font, or one of bitmaps in other sizes
            # Without shaping, which would hide a missing accent behind a dotted circle.
            plain = ImageFont.truetype(path, _FONT_SIZE, layout_engine=ImageFont.Layout.BASIC)
            missing = bytes(plain.getmask(_IN_NO_FONT))
            if all(letter == " " or bytes(plain.getmask(letter)) != missing for letter in letters):
                font = ImageFont.truetype(path, _FONT_SIZE)
                # A variable font may start at its thinnest. Choosing a style by name can crash Pillow 11.
                with suppress(OSError):
                    axes = font.get_variation_axes()
                    settings = [_REGULAR if axis["name"] == b"Weight" else axis["default"] or 0 for axis in axes]
                    font.set_variation_by_axes(list(map(float, settings)))
                return font
    return None


@functools.cache
def _font_files() -> list[Path]:
    """Those of the `fonts` extra, if it is installed, and then the machine's."""
    specs = map(importlib.util.find_spec, _FONT_PACKAGES)
    packages = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    return _fonts_in(packages) + _fonts_in([Path(os.path.expandvars(folder)).expanduser() for folder in _FONT_FOLDERS])


def _fonts_in(folders: list[Path]) -> list[Path]:
    """Plain styles first: their names are the shortest."""
    files = [path for folder in folders for path in folder.rglob("*.[ot]t[fc]") if "LastResort" not in path.name]
    return sorted(files, key=lambda path: ("Sans" not in path.name, len(path.stem.replace("-Regular", "")), path))
