"""Headless Chromium, for the pages and for Perfetto's trace processor."""

import os
import shutil
from contextlib import contextmanager

import pytest

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", *_QUIET])
        yield browser
        browser.close()


@contextmanager
def opened(browser, path, **options):
    """The page must log nothing, and ask for nothing but itself."""
    page, noise = browser.new_page(**{"viewport": {"width": 1200, "height": 1600}} | options), []
    page.set_default_timeout(15_000)
    page.on("console", lambda message: noise.append(message.text))
    page.on("pageerror", noise.append)
    page.on("dialog", noise.append)
    page.on("request", lambda request: request.url == path.as_uri() or noise.append(request.url))
    page.goto(path.as_uri())
    page.frames[-1].wait_for_selector("body[data-ready]")
    yield page
    page.close()
    assert not noise
