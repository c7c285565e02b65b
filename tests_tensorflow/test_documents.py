import pytest

from tests.documents import pages_with_python, run_page


@pytest.mark.slow
@pytest.mark.parametrize("page", pages_with_python(on_tensorflow=True), ids=lambda page: page.name)
def test_the_examples_run(page, image_folder, tmp_path):
    run_page(page, image_folder, tmp_path)
