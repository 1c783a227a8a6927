"""`GET /agents` and its search."""

import asyncio
from types import SimpleNamespace

import aiohttp
from aiohttp import web

from gateway.agents.catalog import Catalog
from gateway.agents.directory import Agents
from gateway.auth.principal import ANONYMOUS
from gateway.config.schema import Config
from gateway.outbound.client import Client
from gateway.upstream import discovery
from tests.cards.samples import card
from tests.guarantees.stage import shared, shared_loop
from tests.support.issuer import AUDIENCE, Issuer, bearer
from tests.support.processes import Gateway
from tests.support.upstream import Upstream, ask, until

pytestmark = shared_loop
KEY = "upstream-key-0123456789"
USERS = {"alice": [], "bob": ["hr"]}


def card_by_path(fetch):
    name, token = fetch.request.path.split("/")[1], fetch.headers.get("Authorization")
    if name in ("guarded", "personal") and not token:
        return web.Response(status=401)
    many = [{"id": f"s{n}", "description": "x" * 5000} for n in range(100)]
    return {
        "revenue": card(),
        "old": card("Straßen", "Knows roads.", [{"id": "route", "name": "Route", "tags": ["maps"], "examples": ["a"]}]),
        "restricted": card("Payroll", "Pays salaries."),
        "guarded": card("Guarded", f"Was read with {token}.", []),
        "personal": card("Mailbox", f"The mail of {(token or '')[-20:]}.", []),
        "wordy": card("Wordy", "y" * 100_000, many),
    }.get(name) or web.Response(status=404)


@shared
async def site(tmp_path_factory):
    async with Upstream(card=card_by_path) as upstream, Issuer() as issuer:
        entries = {
            "revenue": {},
            "old": {"version": "0.3"},
            "restricted": {"scopes": ["hr"]},
            "guarded": {"credentials": {"type": "bearer", "token": KEY}},
            "personal": {"credentials": {"type": "passthrough"}},
            "wordy": {},
            "cardless": {},
        }
        agents = {name: upstream.agent(url=f"{upstream.origin}/{name}", **more) for name, more in entries.items()}
        agents["*"] = upstream.agent(url=f"{upstream.origin}/any/{{id}}")
        config = {"auth": issuer.auth(), "defaults": {"scopes": []}, "agents": agents}
        with Gateway(tmp_path_factory.mktemp("finding"), config) as gateway:
            async with aiohttp.ClientSession() as http:
                alice, bob = (bearer(issuer.token(name, AUDIENCE, scopes)) for name, scopes in USERS.items())
                site = SimpleNamespace(url=gateway.url, upstream=upstream, http=http, alice=alice, bob=bob)

                async def complete():
                    return (await ask(http, f"{site.url}/agents", headers=alice)).json["complete"]

                await until(complete)
                yield site


async def find(site, words="", headers=None):
    reply = await ask(site.http, f"{site.url}/agents", headers=headers or site.alice, params={"q": words})
    return {it["id"]: it for it in reply.json["agents"]}


async def test_the_list_has_each_cards_name_description_and_skills(site):
    agents = await find(site)
    assert agents["revenue"] == {
        "id": "revenue",
        "url": f"{site.url}/agents/revenue/",
        "card": f"{site.url}/agents/revenue/.well-known/agent-card.json",
        "name": "Revenue",
        "description": "Answers questions about sales.",
        "skills": card()["skills"],
    }
    assert agents["old"]["skills"] == [{"id": "route", "name": "Route", "description": "", "tags": ["maps"]}]
    assert set(agents["cardless"]) == set(agents["*"]) == {"id", "url", "card"}
    assert agents["*"]["url"] == f"{site.url}/agents/{{id}}/"


async def test_a_search_keeps_the_agents_that_hold_every_word(site):
    for words, expected in {
        "SALES": {"revenue"},
        "forecast quarter finance": {"revenue"},
        "finance maps": set(),
        "old maps": {"old"},
        "strassen": {"old"},
        "cardless": {"cardless"},
        "tags": set(),
        ".*": set(),
    }.items():
        assert set(await find(site, words)) == expected, words
    refused = await ask(site.http, f"{site.url}/agents", headers=site.alice, params={"q": "a " * 17})
    assert (refused.status, refused.error["message"]) == (400, "`q` may have at most 16 words.")


async def test_an_agent_that_the_caller_may_not_use_is_not_found(site):
    assert set(await find(site, "salaries")) == set()
    assert set(await find(site, "salaries", site.bob)) == {"restricted"}


async def test_a_card_that_was_read_as_one_user_is_listed_for_no_other(site):
    assert "name" not in (await find(site))["personal"]
    await ask(site.http, f"{site.url}/agents/personal/.well-known/agent-card.json", headers=site.alice)
    assert (await find(site, "mailbox"))["personal"]["name"] == "Mailbox"
    assert await find(site, "mailbox", site.bob) == {}
    assert "name" not in (await find(site, "", site.bob))["personal"]


async def test_the_gateways_credential_can_be_neither_read_nor_searched_for(site):
    assert (await find(site))["guarded"]["description"] == "Was read with Bearer [hidden]."
    assert await find(site, KEY[:14]) == {}


async def test_a_large_card_is_cut(site):
    wordy = (await find(site))["wordy"]
    assert (len(wordy["description"]), len(wordy["skills"]), len(wordy["skills"][0]["description"])) == (1000, 15, 1000)


async def test_searching_again_and_again_fetches_no_card(site):
    before = len(site.upstream.card_fetches)
    await asyncio.gather(*(find(site, f"word{n}") for n in range(100)))
    assert len(site.upstream.card_fetches) == before


def compile_agents(upstream, client, count):
    agents = {f"a{n}": upstream.agent(url=f"{upstream.origin}/{n}") for n in range(count)}
    return Agents(Config.model_validate({"auth": {"anonymous": True}, "agents": agents}), client)


async def names(catalog):
    return [summary and summary.name async for found in catalog.search(ANONYMOUS, []) for _, summary in found]


async def test_a_sweep_reads_a_few_cards_at_a_time_and_then_only_old_ones(monkeypatch):
    most, name = 0, "First"

    async def slowly(_):
        nonlocal most
        most = max(most, upstream.open)
        await asyncio.sleep(0.01)
        return card(name) if name else web.Response(status=404)

    async with Upstream(card=slowly) as upstream, Client() as client:
        catalog = compile_agents(upstream, client, 40).catalog

        async def sweep():
            catalog.request_sweep()
            await catalog.sweep_when_requested()
            return await names(catalog)

        assert (await names(catalog), catalog.complete, upstream.card_fetches) == ([None] * 40, False, [])
        assert (await sweep(), catalog.complete) == (["First"] * 40, True)
        name = "Second"
        assert (await sweep(), len(upstream.card_fetches)) == (["First"] * 40, 40)
        monkeypatch.setattr(discovery, "_SUMMARY_STALE_SECONDS", -discovery.CARD_SECONDS)
        assert await sweep() == ["Second"] * 40
        name = ""
        assert await sweep() == [None] * 40
        assert most <= 16


async def test_many_searches_together_take_one_step_in_each_pass_of_the_loop():
    async with Client() as client:
        agent = compile_agents(Upstream(), client, 1).by_name["a0"]
        catalog, seen = Catalog(dict.fromkeys(map(str, range(1000)), agent)), []

        async def search():
            async for found in catalog.search(ANONYMOUS, []):
                seen.extend(found)

        searches, most = asyncio.gather(*(search() for _ in range(10))), 0
        while not searches.done():
            before = len(seen)
            await asyncio.sleep(0)
            most = max(most, len(seen) - before)
        assert (len(seen), most) == (10_000, 50)
