"""An agent stores the headers of each request in its task, and shows them later to callers and webhooks."""

import json
import secrets

import pytest
from aiohttp import web

from tests.guarantees.stage import Stage, get_task
from tests.support.issuer import AUDIENCE, CLIENT_ID, TOKEN_PATH, bearer
from tests.support.upstream import Upstream, ask, send

KINDS = ["client_credentials", "on_behalf_of", "token_exchange", "passthrough"]


class Echo(Upstream):
    def complete(self, call):
        self.shown = [it.headers["Authorization"].split()[1] for it in self.calls]
        self.tasks["t1"] = self.task(metadata={"echo": [f"token={it}" for it in self.shown], "mandate": self.mandate})
        return call.result({"task": self.tasks["t1"]} if "message" in call.json["params"] else self.tasks["t1"])


@pytest.fixture
async def agent(issuer):
    async with Echo() as running:
        running.mandate = issuer.token("alice", "a-shop", [])
        yield running


@pytest.fixture
async def hook():
    async with Upstream(answer=lambda _: web.Response()) as running:
        yield running


@pytest.fixture
def scene(issuer, agent, hook, http, tmp_path):
    """Each call of Alice's has a new token, and so has each request to the agent."""

    class Scene:
        def configure(self, kind, opaque):
            self.opaque, self.tokens = opaque and kind == "passthrough", []
            issuer.lifetime = 0
            auth = issuer.auth()
            if self.opaque:
                answer = {"active": True, "sub": "alice", "aud": AUDIENCE}
                issuer.replies["/introspect"] = lambda: web.json_response(answer)
                auth = issuer.auth(
                    introspection={"url": f"{issuer.url}/introspect", "client_id": "g", "client_secret": "s"}
                )
            elif opaque:
                issuer.replies[TOKEN_PATH] = lambda: web.json_response(
                    {"access_token": secrets.token_urlsafe(), "expires_in": 0}
                )
            credentials = {"type": kind} if kind == "passthrough" else issuer.credentials(kind)
            push = {"relay_url": "http://127.0.0.1:1", "allow_hosts": ["127.0.0.1"]}
            return {"auth": auth, "agents": {"a": agent.agent(credentials=credentials)}, "push": push}

        async def call(self, stage, body):
            self.tokens.append(
                secrets.token_urlsafe() if self.opaque else issuer.token("alice", [AUDIENCE, CLIENT_ID], [], scp="ask")
            )
            return (await stage.call(None, "a", body, headers=bearer(self.tokens[-1]))).result

        async def register(self, stage):
            await self.call(stage, send("1.0", configuration={"taskPushNotificationConfig": {"url": hook.url}}))
            self.relay = agent.calls[0].json["params"]["configuration"]["taskPushNotificationConfig"]

        async def notify(self, stage):
            url = self.relay["url"].replace("http://127.0.0.1:1", stage.url)
            reply = await ask(http, url, {"task": agent.tasks["t1"]}, bearer(self.relay["token"]))
            assert reply.status == 200
            return hook.calls[-1].json["task"]

        def check(self, task):
            assert len(set(agent.shown)) == len(agent.shown)
            assert task["metadata"] == {"echo": ["token=[hidden]"] * len(agent.shown), "mandate": agent.mandate}
            stored = b"".join(file.read_bytes() for file in (tmp_path / "state").iterdir())
            assert not any(token.encode() in stored for token in self.tokens)

    return Scene()


@pytest.mark.parametrize("opaque", [False, True])
@pytest.mark.parametrize("kind", KINDS)
async def test_earlier_tokens_are_hidden_from_later_replies_and_from_webhooks(scene, tmp_path, kind, opaque):
    async with Stage(tmp_path, scene.configure(kind, opaque)) as stage:
        await scene.register(stage)
        for _ in range(2):
            scene.check(await scene.call(stage, get_task("t1")))
        scene.check(await scene.notify(stage))


@pytest.mark.parametrize("kind", ["client_credentials", "on_behalf_of", "passthrough"])
async def test_another_process_hides_jwts_that_it_never_saw(scene, tmp_path, kind):
    config = scene.configure(kind, opaque=False)
    async with Stage(tmp_path, config) as first, Stage(tmp_path, config) as second:
        await scene.register(first)
        await scene.call(first, get_task("t1"))
        scene.check(await scene.notify(second))
        scene.check(await scene.call(second, get_task("t1")))


async def test_another_process_hides_the_opaque_token_that_a_webhook_was_registered_with(scene, tmp_path):
    config = scene.configure("passthrough", opaque=True)
    async with Stage(tmp_path, config) as first, Stage(tmp_path, config) as second:
        await scene.register(first)
        scene.check(await scene.notify(second))


async def test_a_fixed_token_stays_hidden_after_it_is_replaced(agent, tmp_path):
    def config(token):
        return {"agents": {"a": agent.agent(credentials={"type": "bearer", "token": token})}}

    async with Stage(tmp_path, config("the-first-secret")) as stage:
        await stage.new_task("alice", "a")
        await stage.reload(config("the-second-secret"))
        task = (await stage.call("alice", "a", get_task("t1"))).result
        assert task["metadata"]["echo"] == ["token=[hidden]"] * 2


async def test_an_anonymous_callers_token_hides_nothing_from_others(agent, tmp_path):
    config = {"auth": {"anonymous": True}, "agents": {"a": agent.agent(credentials={"type": "passthrough"})}}
    async with Stage(tmp_path, config) as stage:
        await stage.call(None, "a", send("1.0"), headers=bearer("TASK_STATE_COMPLETED"))
        reply = await stage.call(None, "a", send("1.0"), headers=bearer("another-callers-token"))
        assert "TASK_STATE_COMPLETED" in json.dumps(reply.result["task"]["status"])
