"""A stand-in for Work IQ's A2A 1.0 endpoint, written from Microsoft's documentation and samples, quirks included.

Microsoft publishes the statuses of its refusals but not their bodies, so those are guesses in Microsoft Graph's
style; so is a card that differs by user. The real service also speaks 0.3, which this one only refuses.
"""

import json
import uuid
from typing import ClassVar

import jwt
from aiohttp import web

from tests.vendors.standin import RpcError, StandIn

AUDIENCES = ["api://workiq.svc.cloud.microsoft", "fdcc1f02-fc51-4226-8753-f668596af7f7"]
SCOPE = "WorkIQAgent.Ask"
RESEARCHER = "P_7d1e0b52-Aa90.3c44f6e1-researcher"
REQUEST_ID = "0b6f3c1e-microsofts-support-asks-for-this"
REFERENCE_TYPE = "application/vnd.ms-workiq-reference"
REFERENCES = {"1": {"targetLink": "https://contoso.example/calendar/17", "isCitedInResponse": True}}
ATTRIBUTIONS = [
    {
        "attributionType": "Citation",
        "attributionSource": "Model",
        "providerDisplayName": "Budget review",
        "seeMoreWebUrl": "https://contoso.example/calendar/17",
    }
]


def answer_to(user, zone):
    return f"{user}, you have one meeting today ({zone}): budget review."


def _refusal(kind, code, message, **headers):
    body = json.dumps({"error": {"code": code, "message": message, "innerError": {"request-id": REQUEST_ID}}})
    return kind(text=body, content_type="application/json", headers=headers)


def _status(state, **more):
    return {"state": f"TASK_STATE_{state}", "timestamp": "2026-05-04T16:20:11.1234567+00:00", **more}


class WorkIq(StandIn):
    """Takes only users' tokens that `key` verifies. `troubles` maps a user to the failure that they meet."""

    headers: ClassVar = {"request-id": REQUEST_ID}

    def __init__(self, key, tenant):
        super().__init__()
        self._key, self._tenant = key, tenant
        self.troubles = {}
        self._tasks = {}

    def routes(self):
        return [
            web.get("/a2a/.well-known/agent-card.json", self._card),
            web.get(f"/a2a/{{agent:{RESEARCHER}}}/.well-known/agent-card.json", self._card),
            web.post("/a2a{slash:/?}", self._post),
            web.post(f"/a2a/{RESEARCHER}{{slash:/?}}", self._post),
            web.route("*", "/{rest:.*}", self._unknown_route),
        ]

    async def _unknown_route(self, request):
        self.user(request.headers)
        raise _refusal(web.HTTPBadRequest, "BadRequest", "No route matches this request")

    def user(self, headers):
        token = headers.get("Authorization", "").removeprefix("Bearer ")
        try:
            claims = jwt.decode(token, self._key, ["RS256"], audience=AUDIENCES)
        except jwt.InvalidTokenError as error:
            raise _refusal(web.HTTPUnauthorized, "InvalidAuthenticationToken", str(error)) from None
        if SCOPE not in claims.get("scp", "").split():
            raise _refusal(web.HTTPForbidden, "Forbidden", f"Required scopes = [{SCOPE}]")
        if claims["tid"] != self._tenant:
            raise _refusal(web.HTTPBadRequest, "AuthenticationError", "The token is not from the user's home tenant")
        return claims["oid"]

    async def _card(self, request):
        user = self.user(request.headers)
        agent = request.match_info.get("agent")
        url = f"{self.url}/a2a/{agent}" if agent else f"{self.url}/a2a"
        unset = ["documentationUrl", "securitySchemes", "securityRequirements", "signatures"]
        card = dict.fromkeys(unset) | {
            "name": "Researcher" if agent else "Copilot",
            "description": f"Works for {user}",
            "version": "1.0",
            "supportedInterfaces": [
                {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0", "tenant": None}
            ],
            "capabilities": {"streaming": True, "pushNotifications": False, "extendedAgentCard": None},
            "defaultInputModes": ["text"],
            "defaultOutputModes": ["text"],
            "skills": [],
        }
        return web.json_response(card)

    async def _post(self, request):
        return await self.answer(request, self._dispatch)

    def _meet_trouble(self, user):
        match self.troubles.get(user):
            case "no billing plan":
                raise web.HTTPForbidden(text="")
            case "no consent":
                raise _refusal(web.HTTPForbidden, "Forbidden", f"Required scopes = [{SCOPE}]")
            case "failed exchange":
                raise _refusal(web.HTTPBadRequest, "AuthenticationError", "Could not act for this user downstream")
            case "index not ready":
                raise web.HTTPOk(text="")
            case "throttled":
                raise _refusal(web.HTTPTooManyRequests, "TooManyRequests", "Slow down", **{"Retry-After": "23"})

    async def _dispatch(self, call):
        user = self.user(call.headers)
        self._meet_trouble(user)
        method = call.method if call.headers.get("A2A-Version") == "1.0" else None
        if method in ("SendMessage", "SendStreamingMessage"):
            message = call.params["message"]
            task = self._run(user, message)
            full = message.get("metadata", {}).get("StreamingMode") == "Full"
            return {"task": task} if method == "SendMessage" else self._stream(task, full)
        if method not in ("GetTask", "CancelTask", "SubscribeToTask"):
            raise RpcError(-32601, "Method not found")
        if (user, call.params["id"]) not in self._tasks:
            raise RpcError(-32001, "Task not found")
        if method != "GetTask":
            raise RpcError(-32002 if method == "CancelTask" else -32004, "The task has finished")
        return self._tasks[user, call.params["id"]]

    def _run(self, user, message):
        if message["role"] != "ROLE_USER" or "kind" in message or any("kind" in part for part in message["parts"]):
            raise RpcError(-32602, "Not an A2A 1.0 message")
        zone = message.get("metadata", {}).get("Location", {}).get("timeZone", "time zone unknown")
        cited = {"role": "ROLE_AGENT", "messageId": str(uuid.uuid4()), "parts": []}
        parts = [{"text": answer_to(user, zone)}, {"data": REFERENCES, "mediaType": REFERENCE_TYPE}]
        task = {
            "id": str(uuid.uuid4()),
            "contextId": message.get("contextId") or str(uuid.uuid4()),
            "status": _status("COMPLETED", message=cited | {"metadata": {"attributions": ATTRIBUTIONS}}),
            "artifacts": [{"artifactId": str(uuid.uuid4()), "name": "Answer", "parts": parts}],
        }
        self._tasks[user, task["id"]] = task
        return task

    async def _stream(self, task, full):
        """Deltas by default. In `Full` mode, as in Microsoft's example: snapshots, no `append`, no opening Task."""
        ids = {"taskId": task["id"], "contextId": task["contextId"]}
        (artifact,) = task["artifacts"]
        answer, references = artifact["parts"]
        if not full:
            yield {"task": {"id": task["id"], "contextId": task["contextId"], "status": _status("SUBMITTED")}}
        yield {"statusUpdate": ids | {"status": _status("WORKING")}}
        for start in range(0, len(answer["text"]), 20):
            last = start + 20 >= len(answer["text"])
            parts = [{"text": answer["text"][0 if full else start : start + 20]}, *([references] if last else [])]
            update = {"artifact": {"artifactId": artifact["artifactId"], "parts": parts}}
            yield {"artifactUpdate": ids | update | ({} if full else {"append": True})}
        yield {"statusUpdate": ids | {"status": task["status"]}}
