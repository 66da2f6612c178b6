"""Chromium for tests. `tests/conftest.py` loads these fixtures, so a test just asks for `page`."""

import os
import shutil

import pytest

# The browser can reach nothing but loopback.
_FLAGS = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def browser():
    """Playwright holds an event loop on the test's thread until the module ends.

    `asyncio.run` and Django's ORM refuse to run beside one, so give browser tests their own file.
    """
    from playwright.sync_api import sync_playwright

    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if not program:
        pytest.fail(
            "Chromium is missing. Run `make chromium`, or set CHROMIUM to its path.", pytrace=False
        )
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=_FLAGS)


@pytest.fixture
def page(browser):
    """A tab with no cookies. An uncaught error in a page's script fails the test."""
    errors = []
    with browser.new_context() as context:
        context.set_default_timeout(120_000)
        tab = context.new_page()
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
    assert not errors
