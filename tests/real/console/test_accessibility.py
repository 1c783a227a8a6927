"""axe-core finds nothing in any state of the console, in either colour scheme, wide or narrow."""

import pytest
from playwright.async_api import expect

from tests.support import console
from tests.support.console import DESKTOP, PHONE, nowhere
from tests.support.installs import npm_package

pytestmark = console.ONE_LOOP
browser, fleet, visit = console.browser, console.fleet, console.visit

AXE_VERSION = "4.14.1"
RUN_AXE = """async () => {
    const {violations} = await axe.run({preload: false, rules: {"target-size": {enabled: true}}});
    return violations.flatMap((rule) => rule.nodes.map((node) => `${rule.id} ${node.target}: ${node.failureSummary}`));
}"""


@pytest.fixture(scope="module")
def violations():
    script = npm_package(f"axe-core@{AXE_VERSION}") / "node_modules/axe-core/axe.min.js"

    async def find(page):
        await page.evaluate(script.read_text())
        return await page.evaluate(RUN_AXE)

    return find


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
async def test_the_page_has_no_violation_fresh_or_stale(fleet, visit, violations, screen, scheme):
    page = await visit(fleet.admin_url, color_scheme=scheme, **screen)
    for filled in ("#failures tbody", "#clients tbody", "#losses"):
        await expect(page.locator(filled)).not_to_be_empty()
    assert await violations(page) == []

    await page.click("#clients summary")
    await page.locator("#agents summary").first.click()
    await page.fill("#source", '{"a": @}')
    await expect(page.locator("#target mark")).to_be_visible()
    await page.context.set_offline(True)
    await expect(page.locator("#trouble")).to_contain_text("Stale")
    await page.evaluate("scrollTo(0, 0)")
    assert await violations(page) == []


async def test_the_locked_page_has_none_and_the_check_can_fail(start_gateway, visit, violations):
    page = await visit((await start_gateway({"agents": {"a": nowhere()}, "admin": {"token": "secret"}})).admin_url)
    await expect(page.locator("#gate")).to_be_visible()
    assert await violations(page) == []
    await page.locator("#gate label").evaluate("it => it.remove()")
    assert "label" in [it.split()[0] for it in await violations(page)]
