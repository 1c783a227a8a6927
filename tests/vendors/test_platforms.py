"""The callers in docs/platforms.md, as their makers describe them, reach a 1.0 agent with the recipe there."""

import re
import uuid

import pytest
import yaml

from tests.cards.samples import card
from tests.guarantees.stage import keyed
from tests.support.issuer import AUDIENCE, bearer
from tests.support.processes import ROOT
from tests.support.upstream import Upstream, ask, send

HISTORY = {"copilotstudio.microsoft.com/a2a/chathistory": [{"HasValue": True, "Value": [{"From": "", "Text": "Hi"}]}]}


def recipes():
    return [
        yaml.safe_load(it) for it in re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/platforms.md").read_text(), re.S)
    ]


@pytest.fixture
async def upstream():
    async with Upstream(card=card()) as running:
        yield running


async def test_each_platform_reads_the_card_and_gets_an_answer(upstream, issuer, start_gateway, http):
    config = recipes()[0]
    config["auth"] = {**issuer.auth(), **keyed("copilot")}
    config["agents"]["revenue"]["url"] = upstream.url
    url = f"{(await start_gateway(config)).url}/agents/revenue"
    user = bearer(issuer.token("ann", AUDIENCE, []))

    for name in ("agent-card.json", "agent.json"):
        served = (await ask(http, f"{url}/.well-known/{name}")).json
        assert (served["protocolVersion"], served["url"]) == ("0.3.0", "https://agents.example.com/agents/revenue")

    gemini = await ask(http, url, send(stream=True), user)
    assert (gemini.headers["Content-Type"], gemini.result["status"]["state"]) == ("text/event-stream", "completed")

    chosen = str(uuid.uuid4())
    copilot = await ask(http, url, send(contextId=chosen, metadata=HISTORY), {"X-API-Key": "key-copilot"})
    assert (copilot.result["contextId"], upstream.calls[-1].json["params"]["message"]["metadata"]) == (chosen, HISTORY)

    joule = (await ask(http, url, send(), user)).result
    again = (await ask(http, url, send(contextId=joule["contextId"], taskId=joule["id"]), user)).result
    assert (again["kind"], again["id"], again["contextId"]) == ("task", joule["id"], joule["contextId"])
