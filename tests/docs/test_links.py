"""The manual's links lead to files and headings that exist."""

import re

import pytest

from tests.docs.blocks import FENCE, PAGES
from tests.end_to_end.conftest import ROOT


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    for target in targets:
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert "```" not in prose(page), "a fence is not closed"
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), f"{path.name}#{anchor}"


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(ROOT / "README.md")}
