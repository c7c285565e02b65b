"""For `make docs`: makes the README the manual's first page, and brings in what else the pages link to."""

from pathlib import Path

from mkdocs.structure.files import File

CHECKOUT = Path(__file__).parents[1]


def on_files(files, config):
    readme = (CHECKOUT / "README.md").read_text().replace("](docs/", "](")
    files.append(File.generated(config, "index.md", content=readme))
    for path in (
        CHECKOUT / "CHANGELOG.md",
        CHECKOUT / "LICENSE",
        *CHECKOUT.glob("examples/*.py"),
        *CHECKOUT.glob("*/*.yaml"),
    ):
        content = path.read_text().replace("](docs/", "](")
        files.append(File.generated(config, str(path.relative_to(CHECKOUT)), content=content))


def on_page_markdown(markdown, page, config, files):
    return markdown.replace("](../", "](")
