"""Running the examples of the manual."""

import re
import shutil
from pathlib import Path

from tests.scripts import run

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def python_in(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))


def pages_with_python(on_tensorflow):
    codes = {page: python_in(page) for page in PAGES}
    return [page for page, code in codes.items() if code and ("import keras" in code) == on_tensorflow]


def run_page(page, image_folder, folder):
    """All its examples as one script, beside data/train and data/val."""
    for part in ("train", "val"):
        shutil.copytree(image_folder, folder / "data" / part)
    run(python_in(page), folder)
