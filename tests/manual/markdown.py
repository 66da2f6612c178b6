"""Parses the manual's pages."""

from dataclasses import dataclass
from functools import cache

from markdown_it import MarkdownIt

from tests.support import ROOT

PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/*.md", "export/*.md", "integrations/*.md")
    for path in ROOT.glob(pattern)
)


@dataclass(frozen=True)
class Example:
    page: str
    line_number: int
    code: str

    def __str__(self):
        return f"{self.page}:{self.line_number}"

    @property
    def is_django(self):
        return self.page == "docs/django.md" or "django" in self.code

    def run(self, **namespace):
        """Execute the code, and return its globals. A traceback has the page's line numbers."""
        exec(compile("\n" * self.line_number + self.code, ROOT / self.page, "exec"), namespace)
        return namespace


@cache
def parse_page(path):
    return MarkdownIt().enable("table").parse((ROOT / path).read_text("utf-8"))


def list_examples(language="python"):
    return [
        Example(page, token.map[0] + 1, token.content)
        for page in PAGES
        for token in parse_page(page)
        if token.type == "fence" and token.info == language
    ]
