"""Notifications from one version's SDK agent reach the other version's webhook, across a restart of the gateway."""

from asyncio import to_thread

import pytest

from tests.interop.callers import PYTHON_V03, PYTHON_V03_REST, PYTHON_V10, PYTHON_V10_REST
from tests.interop.views import assemble
from tests.interop.webhooks import Webhook
from tests.interop.wire import api_key
from tests.support.processes import free_port


@pytest.mark.parametrize(
    ("kind", "upstream", "registered", "store"),
    [
        (PYTHON_V03, PYTHON_V10, "by-method", "sqlite"),
        (PYTHON_V03_REST, PYTHON_V10_REST, "in-send", "redis"),
        (PYTHON_V10, PYTHON_V03, "by-method", "redis"),
        (PYTHON_V10_REST, PYTHON_V03, "in-send", "sqlite"),
    ],
    ids=str,
)
async def test_webhook_hears_its_own_version(
    kind, upstream, registered, store, agents, clients, start_gateway, request
):
    agent, port, (key, entry) = agents[upstream], free_port(), api_key("alice")
    config = {
        "auth": {"api_keys": [entry]},
        "push": {"relay_url": f"http://127.0.0.1:{port}", "allow_hosts": ["127.0.0.1"]},
        "agents": {"errands": {"url": agent.url, "scopes": []}},
    }
    if store == "redis":
        config["redis"] = {"url": request.getfixturevalue("redis_server").url, "timeout": 20}
    gateway = await start_gateway(config, port=port)
    caller = await to_thread(clients.connect, kind, f"{gateway.url}/agents/errands", token=key)

    async with Webhook(kind.version) as webhook:
        in_send = webhook.config if registered == "in-send" else None
        task = await to_thread(caller.send, "wait", wait=False, webhook=in_send)
        if not in_send:
            await to_thread(caller.set_webhook, task.task_id, webhook.config)
        gateway.kill()
        await to_thread(gateway.start)
        await to_thread(agent.release, task.task_id)
        events = await webhook.events_until("completed")

    webhook.assert_relayed_with_the_callers_secrets()
    assert {(event.task_id, event.context_id) for event in events} == {(task.task_id, task.context_id)}
    assert assemble(events) == "Done: wait"
    assert (await to_thread(caller.get_webhook, task.task_id, "hook"))["url"] == webhook.config["url"]
