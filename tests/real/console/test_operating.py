"""What an operator does in the console: filter and export, look up a refusal, edit the file, and follow a link."""

import csv
import json
import re
import subprocess
import sys

import pytest
from playwright.async_api import expect

from tests.support import console
from tests.support.console import DESKTOP, PHONE, nowhere, record_usage
from tests.support.processes import free_port
from tests.support.upstream import V1, ask, send, until

pytestmark = console.ONE_LOOP
browser, fleet, http, visit = console.browser, console.fleet, console.http, console.visit


async def exported(page, card):
    async with page.expect_download() as saving:
        await page.locator(f"#{card}").get_by_role("button", name="Export CSV").click()
    with (await (await saving.value).path()).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


async def test_the_choice_and_the_filter_both_apply_to_the_list_and_its_export(start_gateway, visit, tmp_path):
    uses = [("old", "crm", "0.3"), ("moved", "crm", "1.0"), ("mixed", "crm", "1.0"), ("mixed", "search", "0.3")]
    await record_usage(tmp_path, [dict.fromkeys(uses, 1)])
    page = await visit((await start_gateway({"agents": {"crm": nowhere()}})).admin_url)
    names = page.locator("#clients .name > bdi")
    await page.fill("#clients [type=search]", "crm")
    await expect(names).to_have_count(3)
    await page.get_by_label("Sent 0.3").check()
    await expect(names).to_have_text(["old"])
    assert [it["client"] for it in await exported(page, "clients")] == ["old"]


async def test_the_filter_matches_only_text_that_is_shown(start_gateway, visit, tmp_path):
    await record_usage(tmp_path, [{(name, "a", "0.3"): 1 for name in ("client-027", "client-x", "client-y")}])
    page = await visit((await start_gateway({"agents": {"a": nowhere()}})).admin_url)
    names = page.locator("#clients .name > bdi")
    await expect(names).to_have_count(3)
    year = (await exported(page, "clients"))[0]["last_seen"][:4]
    for words, wanted in ((year, []), ("027", ["client-027"]), ("client-x just now", ["client-x"])):
        await page.fill("#clients [type=search]", words)
        await expect(names).to_have_text(wanted)


async def test_a_clients_last_calls_are_given_as_the_callers_command_gives_them(fleet, visit):
    command = [sys.executable, "-m", "gateway", "callers", "--json", "--config", fleet.config_path]
    page = await visit(fleet.admin_url, timezone_id="UTC")
    client = page.locator("#clients tbody tr", has_text="mobile-app")
    await expect(client).to_contain_text("crm")  # the fleet's own calls have reached the store
    listed = [it for it in json.loads(subprocess.check_output(command)) if it["client"] == "mobile-app"]
    assert len({it["last_seen"][:10] for it in listed}) > 1
    for it in listed:
        day, minute = int(it["last_seen"][8:10]), it["last_seen"][11:16]
        line = rf"{it['dialect']} {it['calls']:,} calls?, last {day} \w+,? (at )?{minute} UTC"
        await expect(client.locator(".uses li", has_text=it["agent"])).to_contain_text(re.compile(line))
    await expect(client.locator("[data-heading='Calls in 0.3']")).to_have_text("0+3,472 in 0.2")
    [record] = [it for it in await exported(page, "clients") if it["client"] == "mobile-app"]
    assert (record["last_in_0_3"], record["calls_in_0_2"], record["agents_in_0_2"]) == ("", "3472", "revenue")


async def test_a_refusal_names_the_field_the_method_or_the_id_here_and_in_the_log(start_gateway, http, visit):
    wildcard = {"url": f"http://127.0.0.1:{free_port()}/{{id}}", "version": "0.3"}
    gateway = await start_gateway({"agents": {"revenue": nowhere(), "*": wildcard}})
    nameless, markup = send(), "<img src=x onerror=alert(1)>"
    del nameless["params"]["message"]["messageId"]
    calls = {
        "field": ("revenue", nameless, {}, "params.message.messageId is required"),
        "method": ("revenue", send(), V1, "message/send is a method of A2A 0.3, and this call is in 1.0"),
        "invented": ("revenue", send() | {"method": f"{markup}\n"}, {}, f"A2A 0.3 has no method '{markup}\\n'"),
        "unknown": (f"revenu{markup}", send(), {}, f"no agent is served as 'revenu{markup}'"),
        "wildcard": ("reveneu", send(), {}, "reveneu"),
    }
    page = await visit(gateway.admin_url)
    for name, (agent, body, headers, wanted) in calls.items():
        await ask(http, f"{gateway.url}/agents/{agent}", body, headers | {"X-Request-Id": f"id-{name}"})
        await page.fill("#failures [type=search]", f"id-{name}")
        await expect(page.locator("#failures tbody tr")).to_contain_text([wanted])
    assert await page.locator("main img").count() == 0

    await expect(page.locator("#failures td.names").first).to_contain_text("reveneuthrough “*”")
    await until(lambda: "id-wildcard" in gateway.output())
    lines = {it["request_id"]: it for it in gateway.log() if it["message"] == "call"}
    assert (lines["id-wildcard"]["agent"], lines["id-wildcard"]["agent_id"]) == ("*", "reveneu")
    for name in ("field", "method", "invented", "unknown"):
        assert calls[name][3] in lines[f"id-{name}"]["cause"]
    assert "agent_id" not in lines["id-field"] and lines["id-unknown"]["agent_id"] == f"revenu{markup}"
    async with http.get(f"{gateway.admin_url}/metrics") as reply:
        assert not re.search("onerror|reveneu|messageId", await reply.text())


async def test_an_edit_that_is_not_applied_shows_with_its_cause_until_it_is_mended(start_gateway, visit):
    config = {"agents": {"a": nowhere()}}
    gateway = await start_gateway(config)
    page = await visit(gateway.admin_url)
    await expect(page.locator("#agents tbody tr")).to_have_count(1)
    gateway.config_path.write_text("agents:\n  a: {url: [}\n")
    await expect(page.locator("#held")).to_contain_text(re.compile(r"reload failed.*\.yaml:2.*is not valid YAML"))
    await expect(page.locator("#services")).to_contain_text("Reload failed")

    gateway.configure(config | {"limits": {"idle_seconds": 7}})
    await expect(page.locator("#held li")).to_have_text([re.compile("restart is needed.*limits.idle_seconds")])
    gateway.configure(config)
    await expect(page.locator("#held")).to_be_hidden()


async def test_a_secret_that_has_gone_missing_shows(start_gateway, visit, tmp_path):
    (tmp_path / "token").write_text("secret")
    gateway = await start_gateway({"agents": {"a": nowhere()}, "admin": {"token": {"file": "token"}}})
    page = await visit(gateway.admin_url)
    await page.fill("#token", "secret")
    await page.keyboard.press("Enter")
    (tmp_path / "token").unlink()
    await expect(page.locator("#held li")).to_have_text([re.compile("secret is missing.*admin.token")])


@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
async def test_an_address_opens_at_its_card_and_the_links_stay_in_reach(fleet, visit, screen):
    page = await visit(f"{fleet.admin_url}/#clients", **screen)
    for filled in ("#failures tbody", "#clients tbody", "#losses"):
        await expect(page.locator(filled)).not_to_be_empty()
    title, links = [await page.locator(it).bounding_box() for it in ("#clients-title", "#nav")]
    assert 0 <= links["y"] < links["y"] + links["height"] <= title["y"] < 120
    await page.get_by_role("link", name="Failures").click()
    await expect(page.locator("#failures-title")).to_be_in_viewport()


async def test_the_sign_in_form_says_why_it_has_come_back(start_gateway, visit):
    config = {"agents": {"a": nowhere()}}
    gateway = await start_gateway(config)
    page = await visit(gateway.admin_url)
    for token, why in (("first", "now sets a token"), ("second", "no longer accepts the token")):
        await expect(page.locator("#agents tbody tr")).to_be_visible()
        gateway.configure(config | {"admin": {"token": token}})
        await expect(page.locator("#gate-problem")).to_contain_text(why)
        await page.keyboard.type(f"{token}\n")
    await page.get_by_role("button", name="Lock", exact=True).click()
    await expect(page.locator("#token")).to_be_focused()
    await expect(page.locator("#gate-problem")).to_be_empty()


async def test_the_translator_recovers_from_an_outage_by_itself(fleet, visit):
    page = await visit(fleet.admin_url)
    await expect(page.locator("#target")).to_contain_text("SendMessage")
    await page.context.set_offline(True)
    await page.get_by_role("button", name="1.0 reply").click()
    await expect(page.locator("#target")).to_have_text("The gateway does not answer.")
    await page.context.set_offline(False)
    await expect(page.locator("#target")).to_contain_text("application/pdf")
