"""Lets a test drive an SDK client: one JSON command a line on standard input, one JSON answer a line on output.

Methods go by their 1.0 names; parameters and results are the SDK's own types, as JSON. `remote.mjs` is the same
for the JavaScript SDKs.
"""

import asyncio
import json
import sys

import httpx
from a2a.client import AuthInterceptor, ClientCallContext, InMemoryContextCredentialStore

STREAMS = ("SendStreamingMessage", "SubscribeToTask")


class Session:
    """A subclass supplies `connect`, which returns the card, and `call` and `stream`."""

    def __init__(self):
        self.http = httpx.AsyncClient(timeout=60, trust_env=False, verify=False)  # Plain http only: skips loading CAs.
        self.context = ClientCallContext(state={"sessionId": "session"})

    async def interceptors(self, token, scheme):
        """The SDK's own helper, which sends the token only if the card asks for it under the name `scheme`."""
        store = InMemoryContextCredentialStore()
        if token:
            await store.set_credentials("session", scheme, token)
        return [AuthInterceptor(store)]


def _describe(error):
    return {
        "types": [kind.__name__ for kind in type(error).__mro__],
        "message": str(error),
        "code": getattr(getattr(error, "error", None), "code", None),
        "status": getattr(error, "status_code", None),
    }


async def serve(session_type):
    sessions, streams = {}, {}

    async def obey(name, method, params):
        if method == "connect":
            sessions[name] = session_type()
            return await sessions[name].connect(**params)
        if method == "next":
            return await anext(streams[params], None)
        if method in STREAMS:
            streams[handle := len(streams)] = sessions[name].stream(method, params)
            return handle
        return await sessions[name].call(method, params)

    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            async with asyncio.timeout(60):
                answer = {"result": await obey(*json.loads(line))}
        except Exception as error:
            answer = {"error": _describe(error)}
        print(json.dumps(answer), flush=True)
