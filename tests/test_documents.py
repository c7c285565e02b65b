import re
import shlex

import pytest

from fastvision.cli import argument_parser
from tests.documents import PAGES, pages_with_python, run_page


@pytest.mark.slow
@pytest.mark.parametrize("page", pages_with_python(on_tensorflow=False), ids=lambda page: page.name)
def test_the_examples_run(page, image_folder, tmp_path):
    run_page(page, image_folder, tmp_path)


def test_the_commands_parse():
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", "")
    lines = re.findall(r"(?m)^fastvision (.*)", "\n".join(re.findall(r"(?ms)^```sh\n(.*?)^```", text)))
    assert len({argument_parser().parse_args(shlex.split(line, comments=True)).command for line in lines}) == 11


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, heading in re.findall(r"]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        assert not heading or heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
