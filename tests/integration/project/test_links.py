"""Every link between the pages, and every page that the source names, leads somewhere."""

import re
from pathlib import Path

import pytest

from tests.support.helpers import CHECKOUT

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r'(?:\]\(|src=")([^)"\s]+)', re.sub(r"`[^`\n]*`", "", prose(page)))
    return [link for link in found if "://" not in link]


def resolves(link, start):
    path, _, anchor = link.partition("#")
    target = start.parent / path if path else start
    return target.exists() and (not anchor or anchor in anchors(target))


def test_a_wrong_file_or_anchor_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# W&B, `fit`\n```sh\n# comment\n```\n[a](#wb-fit) [`b`](page.md#wb-fit) [c](#comment) [d](no.md)\n"
        '<img src="no.png"> [e](https://example.org)\n'
    )
    assert [link for link in links(page) if not resolves(link, page)] == ["#comment", "no.md", "no.png"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert [link for link in links(page) if not resolves(link, page)] == []


def test_every_page_that_the_source_names_exists():
    folders = [path.parent for path in CHECKOUT.glob("*/__init__.py")] + [CHECKOUT / "sweeps", CHECKOUT / "docs"]
    files = [path for folder in folders for path in folder.rglob("*") if path.suffix in (".py", ".yaml", ".html")]
    files += [CHECKOUT / name for name in ("Makefile", "pyproject.toml", "train.py", ".ci/run")]
    named = {name for file in files for name in re.findall(r"(?<![\w/])docs/[\w/.#-]*\w", file.read_text("utf-8"))}
    assert named
    assert [name for name in sorted(named) if not resolves(name, CHECKOUT / "README.md")] == []


def test_the_readme_lists_every_page():
    listed = {Path(link.partition("#")[0]) for link in links(PAGES[0])}
    assert [page for page in PAGES[1:] if page.relative_to(CHECKOUT) not in listed] == []
