"""The console's view of the push backlog, in Chromium."""

from playwright.async_api import expect

from tests.guarantees.stage import Stage
from tests.push.scenery import Hook, Worker, start_task
from tests.support import console

pytestmark = console.ONE_LOOP
browser, visit = console.browser, console.visit


async def test_the_card_shows_what_waits_what_is_followed_and_what_was_given_up(visit, tmp_path):
    async with Worker(push=False) as agent, Hook(503) as down, Hook(410) as gone:
        config = {"agents": {"a": agent.agent()}, "push": {"allow_hosts": ["127.0.0.1"]}}
        async with Stage(tmp_path, config) as stage:
            page = await visit(stage.admin_url)
            await expect(page.locator("#agents")).to_be_visible()
            await expect(card := page.locator("#push")).to_be_hidden()
            for hook in (down, down, gone):
                await start_task(stage, "a", hook)
            await expect(page.locator("#push-waiting")).to_have_text("2")
            for words in ("the oldest for", "2 tasks followed", "1 ended with their webhook"):
                await expect(card).to_contain_text(words)
