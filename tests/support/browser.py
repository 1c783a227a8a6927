"""A real browser: Playwright driving the `chromium` on PATH."""

import contextlib
import shutil

from playwright.async_api import async_playwright

_PATIENCE_MILLISECONDS = 30_000
# The browser reaches loopback and nothing else: any other name fails to resolve, and no proxy is asked.
_ARGUMENTS = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"]


@contextlib.asynccontextmanager
async def open_browser():
    program = shutil.which("chromium")
    assert program, "these tests need `chromium` on PATH; `make test-real` installs it"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=_ARGUMENTS)
        try:
            yield browser
        finally:
            await browser.close()


@contextlib.asynccontextmanager
async def open_page(browser=None, **options):
    """A page with storage of its own, in `browser` or a new one. `options` are those of Playwright's `new_context`."""
    async with (
        contextlib.nullcontext(browser) if browser else open_browser() as running,
        await running.new_context(**options) as context,
    ):
        context.set_default_timeout(_PATIENCE_MILLISECONDS)
        yield await context.new_page()
