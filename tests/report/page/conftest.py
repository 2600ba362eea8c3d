import os
import shutil

import pytest

from tests.cli.command import listed, moorage

_QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running, so it must end before another module's tests begin."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        give_up = pytest.fail if os.environ.get("MOORAGE_REQUIRE_BROWSER") else pytest.skip
        give_up("the pages are tested in Chromium, and there is no `chromium` on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*_QUIET.split(), "--disable-sync"])


@pytest.fixture
def visit(browser):
    """Opens an address. Afterwards, checks that the page raised no error and asked for nothing but its own data."""
    context, own, requests, errors = (
        browser.new_context(viewport={"width": 1360, "height": 800}, has_touch=True),
        set(),
        [],
        [],
    )
    context.on("request", lambda request: requests.append(request.url))

    def open_page(url):
        own.update([url, f"{url}picture.json"] if url.startswith("http:") else [url])
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: "Failed to load" in message.text or errors.append(message.text))
        page.goto(url)
        return page

    yield open_page
    context.close()
    assert set(requests) <= own
    assert errors == []


@pytest.fixture
def page_of(visit, tmp_path):
    """Runs a command with `-o html` on these objects, and opens what it wrote, which is in `page.html`."""

    def open_page(command, objects, *flags):
        done = moorage(*command.split(), *flags, "-f", "-", "-o", "html", stdin=listed(*objects))
        assert done.returncode == 0, done.stderr
        (tmp_path / "page.html").write_text(done.stdout, encoding="utf-8")
        return visit((tmp_path / "page.html").as_uri())

    return open_page
