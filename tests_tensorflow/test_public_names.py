import pytest

from tests.public_names import hidden_from_jedi, hidden_from_mypy, unexplained

MODULES = ["fastvision.train.keras", "fastvision.train.tensorflow"]


@pytest.mark.parametrize("module", MODULES)
def test_docstrings_explain_every_argument(module):
    assert not list(unexplained(module))


@pytest.mark.slow
def test_jedi_and_mypy_see_the_real_signatures(tmp_path):
    assert not [name for module in MODULES for name in hidden_from_jedi(module, tmp_path)]
    assert not list(hidden_from_mypy(MODULES, tmp_path))
