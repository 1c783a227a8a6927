"""A signature is new for each request, and one link may make many requests, as it does to poll a task."""

import json

import pytest

from gateway.core.admission import admit
from gateway.core.linking import discover, open_link
from gateway.core.requests import Access, Decoded
from gateway.protocol.errors import AgentError
from gateway.protocol.operations import Operation
from gateway.upstream.secrets import HIDDEN
from tests.core.rig import Answer, Rig
from tests.support.upstream import send

KEYS = {"access_key_id": "AKIDTEST", "secret_access_key": "s3cret", "service": "execute-api", "region": "eu-west-1"}
TASK = {"kind": "task", "id": "t", "contextId": "c", "status": {"state": "working"}}


class Quoting(Answer):
    def __init__(self, text):
        super().__init__(None)
        self.text = text

    async def body(self):
        return json.dumps({"jsonrpc": "2.0", "error": {"code": -32603, "message": self.text}}).encode()


async def test_polls_add_no_secrets_and_an_error_shows_neither_its_own_signature_nor_the_sends():
    signatures = []

    async def answer(replica, target, request, headers, lease, *, sign, **_):
        signatures.append((await sign("POST", replica.origin + target, headers, request.body))["Authorization"])
        return Answer(TASK) if len(signatures) <= 20 else Quoting(f"{signatures[0]} | {signatures[-1]}")

    async with Rig({"a": {"url": "https://a.test/", "credentials": {"type": "aws_sigv4", **KEYS}}}, None) as rig:
        agent = rig.core.agents.find("a")
        agent.upstream.send = answer
        with rig.request("alice", "a", send()) as request:
            access = Access(await rig.core.authenticate(request), agent, "a")
            decoded = Decoded(Operation.SEND, send("1.0")["params"])
            grant = await admit(rig.store, request, access, decoded, rig.core.records(access), [])
            link = open_link(request, access, grant, await discover(request, access))
            await link.call(Operation.SEND, decoded.params)
            after_the_send = link.secrets
            for _ in range(19):
                await link.get_task("t")
            assert (len(set(signatures)), link.secrets) == (20, after_the_send)
            with pytest.raises(AgentError) as raised:
                await link.get_task("t")
    assert raised.value.message == f"{HIDDEN} | {HIDDEN}"
