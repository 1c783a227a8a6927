"""The console in Chromium, against the gateway as a process."""

import asyncio
import csv
import json
import re
import shutil
import signal

import pytest
from playwright.async_api import expect

from gateway.admin.console.guesses import PER_SOURCE
from tests.support import console
from tests.support.console import PHONE, keys, nowhere, record_usage
from tests.support.processes import Server, free_port
from tests.support.upstream import V1, Upstream, ask, rpc, send, until

pytestmark = console.ONE_LOOP
browser, fleet, http, visit = console.browser, console.fleet, console.http, console.visit

HOSTILE = "<img src=x onerror=alert(1)></td><script>alert(2)</script>"
TOKEN = "open sésame ✓"
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log off; client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
  server {{ listen 127.0.0.1:{port}; location /ops/a2a/ {{ proxy_pass {target}/; }} }}
}}
"""


def rows(page, card):
    return page.locator(f"#{card} tbody tr")


def row(page, card, name):
    return rows(page, card).filter(has=page.locator(".name > bdi").get_by_text(name, exact=True))


async def fits(page):
    return await page.evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")


async def tab_to(page, selector):
    for _ in range(60):
        await page.keyboard.press("Tab")
        if await page.evaluate("it => document.activeElement.matches(it)", selector):
            return
    pytest.fail(f"Tab never reaches {selector}")


async def refresh(page):
    """As when the tab comes back into view. The page asks a second time only after it has drawn the first answer."""
    await page.evaluate("void setInterval(() => document.dispatchEvent(new Event('visibilitychange')), 300)")
    for _ in range(2):
        await page.wait_for_event("request", lambda it: it.url.endswith("usage"))


async def unlock(page):
    await expect(page.locator("#token")).to_be_focused()
    await page.keyboard.type(f"{TOKEN}\n")
    await expect(rows(page, "agents").first).to_be_visible()
    await expect(page.locator("#target")).to_contain_text("SendMessage")


def hang(_):
    return asyncio.Event().wait()


async def hanging_call(http, gateway, upstream, body):
    before = len(upstream.calls)
    call = asyncio.create_task(ask(http, gateway.url, body))
    await until(lambda: len(upstream.calls) > before)
    return call


async def test_it_shows_live_traffic_and_names_stay_text(start_gateway, http, visit):
    async with Upstream() as upstream:
        upstream.card = {"name": HOSTILE, "supportedInterfaces": [{"url": upstream.url}]}
        agents = {"good": {"url": upstream.url, "rate_limit": {"per_minute": 4, "concurrent": 9}}, "gone": nowhere()}
        auth = keys(HOSTILE, "\u202eevil" + "W" * 300, "moved")
        gateway = await start_gateway({"auth": auth, "defaults": {"scopes": []}, "agents": agents})
        page = await visit(gateway.admin_url)
        await expect(page.locator("#clients .empty")).to_have_text("No calls are recorded yet.")
        for key, agent, version in [*[(0, "good", "0.3")] * 2, (2, "good", "1.0"), (1, "gone", "0.3")]:
            await ask(http, f"{gateway.url}/agents/{agent}", send(version), {"X-API-Key": str(key)})

    await expect(page.locator("#share-figure")).to_have_text("75%")
    gone, good = (rows(page, "agents").nth(n).locator("td") for n in range(2))
    await expect(gone).to_contain_text(["gone", "DownUpstream failed", "0.3", "1", "100%", "0", "1"])
    await expect(good).to_contain_text([HOSTILE, "Up", "1.0", "3", "67%", "3 of 4 calls in 60 s0 of 9 open"])
    await page.get_by_label("Sent 0.3").check()
    await expect(page.locator("#clients .name > bdi")).to_have_text([HOSTILE, re.compile(r"^\\u202eevilW+$")])
    await expect(page.locator("#clients-count")).to_have_text("2 of 3 sent 0.3 in 30 days")
    await expect(rows(page, "failures")).to_contain_text(["\\u202eevil"])
    assert await page.locator("main img, main script").count() == 0
    assert all(url.startswith(gateway.admin_url) for url in page.requested)
    for width in (1280, 1161, 721, 320):
        await page.set_viewport_size({"width": width, "height": 900})
        assert await fits(page), width


@pytest.mark.parametrize("stream", [False, True])
async def test_an_agent_that_its_callers_give_up_on_is_failing_until_a_few_calls_go_well(
    start_gateway, http, visit, stream
):
    async def begin_and_hang(call):
        await call.open_stream()
        await hang(call)

    async with Upstream() as upstream:
        gateway = await start_gateway({"agents": {"a": upstream.agent()}})
        page = await visit(gateway.admin_url)
        for _ in range(20):
            await ask(http, gateway.url, send())
        health = page.locator("#agents td.health")
        await expect(health).to_have_text("Up")

        upstream.answer = begin_and_hang if stream else hang
        for _ in range(6):
            (await hanging_call(http, gateway, upstream, send(stream=stream))).cancel()
        await expect(health).to_have_text(re.compile("^FailingAbandoned: the caller left after .* without an answer"))
        await expect(page.locator("#services")).to_contain_text("1 agent in trouble")
        await expect(page.locator("#count-failed")).to_have_text("6")

        upstream.answer = upstream.complete
        for _ in range(3):
            await ask(http, gateway.url, send())
        await expect(health).to_have_text("Up")


async def test_calls_that_still_hang_count_against_the_agent(start_gateway, http, visit):
    async with Upstream(answer=hang) as upstream:
        gateway = await start_gateway({"agents": {"a": upstream.agent()}})
        calls = [await hanging_call(http, gateway, upstream, send()) for _ in range(2)]
        page = await visit(gateway.admin_url)
        wanted = re.compile(r"^FailingHanging: 2 calls have waited up to \d+ s for an answer")
        await expect(page.locator("#agents td.health")).to_have_text(wanted, timeout=60_000)
        assert all(call.cancel() for call in calls)


async def test_callers_who_leave_healthy_streams_do_not_count_against_the_agent(start_gateway, http, visit):
    async def work(call):
        await call.open_stream({"task": upstream.task(call.json["id"], state="working")})
        await hang(call)

    async with Upstream(answer=work) as upstream:
        gateway = await start_gateway({"agents": {"a": upstream.agent()}})
        for _ in range(5):
            async with http.post(gateway.url, json=send("1.0", stream=True), headers=V1) as reply:
                assert b"TASK_STATE_WORKING" in await reply.content.readuntil(b"\n\n")
        page = await visit(gateway.admin_url)
        await expect(rows(page, "agents").locator("td")).to_have_text(
            ["a", "No outcome yet", re.compile("1.0"), "5", "0%", "0", "0", "No limit"]
        )


async def test_when_the_gateway_hangs_the_page_says_so_wherever_one_looks(start_gateway, visit):
    gateway = await start_gateway({"agents": {"a": nowhere()}})
    pages = [await visit(gateway.admin_url), await visit(gateway.admin_url, **PHONE)]
    given_up = []
    for page in pages:
        await expect(page.locator("#losses")).not_to_be_empty()
        await page.locator("#losses").scroll_into_view_if_needed()
        page.on("requestfailed", given_up.append)
    gateway.process.send_signal(signal.SIGSTOP)
    for page in pages:
        await expect(page.locator("#trouble")).to_contain_text(re.compile(r"Stale: .* from \d\d:\d\d:\d\d \w+"))
        await expect(page.locator("#trouble")).to_be_in_viewport(ratio=0.99)
        await expect(page.locator(".card.stale:visible")).to_have_count(5)
        await expect(page.locator("#services")).to_be_hidden()
        assert await page.evaluate("scrollY") > 0 and (await page.title()).startswith("Stale")
    assert not given_up, "it must not take a request's time-out to notice"

    gateway.process.send_signal(signal.SIGCONT)
    await expect(page.locator("#trouble")).to_be_empty()
    await expect(page.locator(".stale")).to_have_count(0)


async def test_it_asks_for_the_token_and_locks_when_that_changes(start_gateway, visit):
    config = {"agents": {"private-name": nowhere()}}
    gateway = await start_gateway(config | {"admin": {"token": TOKEN}})
    page = await visit(gateway.admin_url)
    await expect(page.locator("#token")).to_be_focused()
    await page.keyboard.type("wrong\n")
    await expect(page.locator("#gate-problem")).to_have_text("That is not the token.")
    assert "private-name" not in await page.content()
    await unlock(page)
    await page.reload()
    await page.get_by_role("button", name="Lock", exact=True).click()
    await unlock(page)
    gateway.configure(config | {"admin": {"token": "another"}})
    await expect(page.locator("#gate")).to_be_visible()
    assert "private-name" not in await page.content()
    assert not [url for url in page.requested if "open" in url or "wrong" in url]


async def test_a_guesser_at_the_operators_address_does_not_lock_out_the_operators_browser(start_gateway, http, visit):
    gateway = await start_gateway({"agents": {"a": nowhere()}, "admin": {"token": TOKEN}})
    known, stranger = await visit(gateway.admin_url), await visit(gateway.admin_url)
    await unlock(known)
    await known.get_by_role("button", name="Lock", exact=True).click()
    for n in range(PER_SOURCE):
        await ask(http, f"{gateway.admin_url}/api/overview", headers={"Authorization": f"Bearer {n}"})
    await stranger.fill("#token", TOKEN)
    await stranger.keyboard.press("Enter")
    await expect(stranger.locator("#gate-problem")).to_contain_text("Too many wrong tokens. Try again in")
    await unlock(known)


async def test_it_works_under_a_path_prefix(start_gateway, visit, tmp_path):
    gateway, port = await start_gateway({"agents": {"a": nowhere()}, "admin": {"token": TOKEN}}), free_port()
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, target=gateway.admin_url))
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    with Server([program, "-p", tmp_path, "-e", "stderr", "-c", "nginx.conf"], port, tmp_path) as nginx:
        page = await visit(f"{nginx.url}/ops/a2a")
        await unlock(page)
        await expect(page.locator("#clients .empty")).to_have_text("No calls are recorded yet.")
        assert all(url.startswith(f"{nginx.url}/ops/a2a") for url in page.requested)
        gateway.kill()
        await expect(page.locator("#trouble")).to_contain_text("a proxy gave status 502")


async def test_quotas_sunsets_replicas_and_held_back_entries_are_shown_with_their_scope(fleet, visit):
    page = await visit(fleet.admin_url)
    limits = row(page, "agents", "revenue").locator(".limits")
    await expect(limits.locator(".low")).to_have_text("862 of 1,000 sends today")
    await expect(limits).to_contain_text("of 20,000 sends this monthEach caller: 60 a minute")
    await expect(row(page, "clients", "billing-sync").locator(".limits")).to_have_text("12 of 40 sends todayto revenue")
    search = row(page, "agents", "search")
    await expect(search.locator(".split .state")).to_have_text("Degraded")
    await expect(search.locator(".replicas .facts")).to_have_text(["down, weight 9", "weight 9", "draining"])
    await expect(page.locator("#held li")).to_have_text(re.compile("payroll is not served.*hr.yaml:1: payroll.url"))

    ended, coming = (page.locator("#sunset-rows > li").nth(n) for n in range(2))
    await expect(ended).to_contain_text("archive 0.3 ended 1 Jan 2025 UTC. It cuts off 1 clientweekly-report")
    await expect(coming).to_contain_text(re.compile("in 4[45] days.*Today it would cut off 2 .*Excepted: old-portal"))
    await expect(coming.locator(".ledger bdi")).to_have_text(["billing-sync", "mobile-app"])  # the latter sends 0.2

    one, every = "this process", "all processes"
    await expect(page.locator(".heading .scope")).to_have_text([one, one, one, every, every, every, every])
    await expect(page.locator("#agents th .scope")).to_have_text(every)
    await page.get_by_label("10 minutes").check()
    await expect(page.locator("#share-scope")).to_have_text(one)


async def test_a_failed_call_is_found_by_its_request_id_whatever_its_kind(fleet, visit):
    page = await visit(fleet.admin_url)
    await expect(rows(page, "failures").locator(".id")).to_have_text(["request-37", "request-36"])
    for wanted, shown in (("request-36", "crm.*Upstream failed.*billing-sync"), (" REQUEST-38 ", "Unauthenticated")):
        await page.fill("#failures [type=search]", wanted)
        await expect(rows(page, "failures")).to_have_text([re.compile(shown)])
    await page.fill("#failures [type=search]", "request-0")
    await expect(page.locator("#failures .empty")).to_contain_text("No call matches. An older call may have aged out")


async def test_on_a_phone_a_touch_reaches_a_clients_agents_and_a_bars_value(fleet, visit):
    page = await visit(fleet.admin_url, **PHONE)
    client = row(page, "clients", "weekly-report")
    await expect(client.get_by_text("tickets")).to_be_hidden()
    await client.get_by_text("2 more agents").tap()
    await page.locator("#chart").tap(position={"x": 1, "y": 50})
    await refresh(page)
    await expect(client.locator(".uses li:visible")).to_have_count(5)
    await expect(page.locator("#reading")).to_have_text(re.compile(r"\d+ \w+ UTC: 81% of 551 calls"))
    await page.locator("#clients th").get_by_text("Client").tap()
    await expect(page.locator("#clients .name > bdi").first).to_have_text("billing-sync")
    assert await fits(page)
    assert await page.locator("[title]").count() == 0, "nothing may be only in a tooltip"


async def test_the_keyboard_reaches_a_clients_agents_and_a_bars_value(fleet, visit):
    page = await visit(fleet.admin_url)
    await expect(rows(page, "clients")).to_have_count(4)
    await tab_to(page, "#chart")
    await page.keyboard.press("Home")
    await expect(page.locator("#reading")).to_contain_text("81% of 551 calls")
    await page.keyboard.press("ArrowRight")
    await expect(page.locator("#chart")).to_have_attribute("aria-valuetext", re.compile("of 527 calls"))
    await tab_to(page, "#clients summary")
    await page.keyboard.press("Enter")
    await refresh(page)
    await expect(page.locator("#clients summary")).to_be_focused()
    await expect(row(page, "clients", "weekly-report").get_by_text("tickets")).to_be_visible()
    await tab_to(page, "#source")


async def test_one_of_many_clients_is_found_sorted_and_exported_and_times_have_zones(start_gateway, visit, tmp_path):
    formula = '=HYPERLINK("x"),é'
    today = {(f"client-{n}", f"agent-{n % 7}", "0.3"): n + 1 for n in range(200)}
    await record_usage(tmp_path, [today | {("moved", "agent-1", "1.0"): 5, (formula, "agent-9", "0.3"): 1}])
    gateway = await start_gateway({"defaults": nowhere(), "agents": {f"agent-{n}": {} for n in range(1000)}})
    page = await visit(gateway.admin_url, timezone_id="Asia/Tokyo")
    card, names = page.locator("#clients"), page.locator("#clients .name > bdi")
    await expect(names.first).to_have_text("client-199")
    await expect(rows(page, "clients").first).to_contain_text(re.compile(r"\d\d:\d\d GMT\+9"))
    await expect(page.locator("#axis span").first).to_contain_text("GMT+9")
    await card.get_by_role("button", name="Next").click()
    await expect(card.get_by_role("status")).to_have_text("11\N{EN DASH}20 of 202 clients")

    await card.get_by_role("searchbox").fill("client-13 agent-4")
    await expect(names).to_have_text(["client-137", "client-130"])
    await card.get_by_role("button", name="Client").click()
    await expect(names).to_have_text(["client-130", "client-137"])
    await card.get_by_role("searchbox").clear()
    async with page.expect_download() as saving:
        await card.get_by_role("button", name="Export CSV").click()
    with (await (await saving.value).path()).open(encoding="utf-8-sig", newline="") as file:
        exported = {it["client"]: it for it in csv.DictReader(file)}
    assert exported.keys() == {"moved", f"'{formula}", *(client for client, _, _ in today)}
    assert exported["client-8"].items() >= {"calls_in_0_3": "9", "agents": "agent-1"}.items()
    assert exported["client-8"]["last_in_0_3"].endswith("Z") and exported["moved"]["last_in_0_3"] == ""

    await page.fill("#agents [type=search]", "agent-99")
    await expect(rows(page, "agents")).to_have_count(11)


async def test_the_translator_shows_the_other_dialect_and_what_was_lost(fleet, visit):
    page = await visit(fleet.admin_url)
    target, losses = page.locator("#target"), page.locator("#losses")
    await expect(losses).to_contain_text("params.message.priority")
    for example, wanted in (("1.0 reply", '"mimeType": "application/pdf"'), ("1.0 stream", '"final":true')):
        await page.get_by_role("button", name=example).press("Enter")
        await expect(target).to_contain_text(wanted)
        await expect(losses).to_have_text("Nothing was lost.")

    await page.fill("#source", json.dumps({"role": "ROLE_AGENT", "parts": [{"text": HOSTILE}], HOSTILE: 1}))
    await expect(page.locator("#verdict")).to_have_text("The 1.0 message, in 0.3")
    await expect(target).to_contain_text(HOSTILE)
    await expect(losses.locator("code")).to_have_text([HOSTILE])
    await page.select_option("#from", "0.3")
    await expect(page.locator("#verdict")).to_have_text("The 0.3 message, in 1.0")
    await page.fill("#source", "1" * 140_000)
    await expect(target).to_contain_text("over the limit of 128 KiB")


def _event(state, **more):
    task = {"id": "t1", "contextId": "c1", "status": {"state": f"TASK_STATE_{state}"}, **more}
    return f"data: {json.dumps({'jsonrpc': '2.0', 'id': 1, 'result': {'task': task}})}"


async def test_the_translator_lists_every_loss(fleet, visit):
    page = await visit(fleet.admin_url)
    pasted = {
        "tenant": json.dumps(rpc("GetTask", {"id": "t1", "tenant": "acme"})),
        "pageSize": json.dumps(rpc("ListTaskPushNotificationConfigs", {"taskId": "t1", "pageSize": 5})),
        "trace": json.dumps(send() | {"trace": "abc"}),
        "mood": f"  {_event('WORKING')}\n\n  {_event('COMPLETED', mood='glad')}",
    }
    for field, text in pasted.items():
        await page.fill("#source", text)
        await expect(page.locator("#losses li", has_text="Lost:").locator("code", has_text=field).first).to_be_visible()
        await expect(page.locator("#losses")).not_to_contain_text("Nothing was lost")


async def test_the_translator_accounts_for_each_event_of_a_stream(fleet, visit):
    page = await visit(fleet.admin_url)
    working, done = _event("WORKING"), _event("COMPLETED")
    error = 'data: {"jsonrpc": "2.0", "id": 1, "error": {"code": -32603, "message": "crash"}}'
    for events, where, wanted in [
        ([working, error, working, done], "#losses", "Lost: event 3 event 4 An agent's error ends its stream"),
        ([working, done, working], "#losses", "Lost: event 3 After the final status"),
        ([working, working], "#losses", "The last event is not in the pasted text"),
        ([working, 'data: {"result": {"odd": 1}}', done], "#target", "Event 2 cannot be read: it is not a task"),
    ]:
        await page.fill("#source", "\n\n".join(events))
        await expect(page.locator(where)).to_contain_text(wanted)


async def test_descriptions_and_skills_are_shown_as_text_and_found_by_the_filter(start_gateway, visit):
    skills = [{"id": "fx", "name": "Convert", "description": HOSTILE, "tags": ["currency"]}]
    async with Upstream("0.3") as upstream:
        description = "Answers questions\nabout money. " * 5 + "Knows ledgers."
        upstream.card = {"name": "Money", "url": upstream.url, "description": description, "skills": skills}
        gateway = await start_gateway({"agents": {"a": upstream.agent(), "b": nowhere()}})
        page = await visit(gateway.admin_url, **PHONE)
        await expect(row(page, "agents", "a").get_by_text("questions about money").first).to_be_visible()
    for words, wanted in (("ledgers", ["a"]), ("nothing", []), ("CURRENCY convert", ["a"])):
        await page.fill("#agents [type=search]", words)
        await expect(page.locator("#agents .name > bdi")).to_have_text(wanted)
    await page.get_by_text("Description and 1 skill").tap()
    await expect(page.get_by_text(HOSTILE)).to_be_visible()
    assert await page.locator("main img").count() == 0 and await fits(page)


@pytest.mark.parametrize("layout", ["{}\n{}", "retry: 3000\n\n{}\n\n{}\n"])
async def test_the_translator_reads_streams_as_people_paste_them(fleet, visit, layout):
    page = await visit(fleet.admin_url)
    await page.fill("#source", layout.format(_event("WORKING"), _event("COMPLETED")))
    await expect(page.locator("#verdict")).to_have_text("The 1.0 stream, in 0.3")
    await expect(page.locator("#target")).to_contain_text(re.compile('"working".*"completed"', re.DOTALL))


async def test_the_translator_marks_where_json_is_broken(fleet, visit):
    page = await visit(fleet.admin_url)
    await page.fill("#source", "{\n" + '  "filler": 1,\n' * 60 + '  "é😀": @,\n  "last": 2\n}')
    await expect(page.locator("#target .line:has(mark)")).to_have_text('62  "é😀": @,')
    await expect(page.locator("#target mark")).to_have_text("@")
    await page.locator("#source").evaluate("it => (it.scrollTop = 0)")
    await page.get_by_role("button", name="Go to line 62, column 9").click()
    selected = "it => [it.value.slice(it.selectionStart, it.selectionEnd), it.scrollTop > 0]"
    assert await page.locator("#source:focus").evaluate(selected) == ["@", True]
