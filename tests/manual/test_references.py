"""The manual's links, commands and options refer to things that exist."""

import re
from itertools import pairwise
from urllib.parse import urlsplit

import click
import pytest

from atfs_sdk.cli import main
from tests.manual.markdown import PAGES, list_examples, parse_page
from tests.support import ROOT


def list_inline_tokens(page):
    return [child for token in parse_page(page) for child in token.children or ()]


def list_anchors(path):
    """Return the anchors that GitHub derives from the headings."""
    headings = [
        "".join(child.content for child in inline.children)
        for opening, inline in pairwise(parse_page(path))
        if opening.type == "heading_open"
    ]
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_code_lines(page):
    spans = [token.content for token in list_inline_tokens(page) if token.type == "code_inline"]
    scripts = [example.code for example in list_examples("sh") if example.page == page]
    return spans + "\n".join(scripts).replace("\\\n", " ").splitlines()


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_has_a_file_and_an_anchor(page):
    broken_links = []
    for token in list_inline_tokens(page):
        link = token.attrs.get("href") or token.attrs.get("src")
        if not link or (url := urlsplit(link)).scheme:
            continue
        path = (ROOT / page).parent / url.path if url.path else ROOT / page
        if not path.exists() or (url.fragment and url.fragment not in list_anchors(path)):
            broken_links.append(link)
    assert broken_links == []


@pytest.mark.parametrize("page", PAGES)
def test_every_command_has_the_options_shown(page):
    context = click.Context(main)
    for line in list_code_lines(page):
        if match := re.match(r"atfs ([a-z]+)([^#|&]*)", line):
            command = main.get_command(context, match[1])
            assert command, line
            options = {o for p in command.get_params(context) for o in p.opts + p.secondary_opts}
            assert set(re.findall(r"(?<= )--?[a-z][\w-]*", match[2])) <= options, line


@pytest.mark.parametrize("page", PAGES)
def test_every_module_in_a_command_exists(page):
    text = "\n".join(list_code_lines(page))
    for name in re.findall(r"python -m ((?:atfs_sdk|benchmarks|fuzz|integrations)[\w.]*)", text):
        path = ROOT.joinpath(*name.split("."))
        assert path.with_suffix(".py").exists() or (path / "__main__.py").exists(), name


def test_the_readme_links_to_every_page():
    links = {
        urlsplit(token.attrs.get("href", "")).path for token in list_inline_tokens("README.md")
    }
    assert {page for page in PAGES if page.startswith("docs/")} <= links
