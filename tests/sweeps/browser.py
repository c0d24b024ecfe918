"""A headless browser for tests of HTML pages."""

import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest


@contextmanager
def open_browser_page(width):
    """Yield a headless Chromium page `width` pixels wide, and a log of its errors and requests."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    log = SimpleNamespace(errors=[], requests=[])

    def record_request(request):
        if not request.url.startswith(("data:", "blob:")):
            log.requests.append(request.url)

    with sync_playwright() as playwright:
        resolver_rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[resolver_rules, "--no-proxy-server"]
        )
        page = browser.new_page(viewport={"width": width, "height": 1800})
        page.set_default_timeout(60_000)  # only prevents a broken test from hanging
        page.on("pageerror", log.errors.append)
        page.on("console", lambda entry: entry.type == "error" and log.errors.append(entry.text))
        page.on("request", record_request)
        yield page, log
        browser.close()
