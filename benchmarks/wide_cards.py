"""Workloads of the wide benchmark: signed cards, and finding agents by their cards."""

import contextlib
import json

import jwt
import rfc8785
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from benchmarks.lab import Lab
from benchmarks.wide_calls import VERSION_1_0, Call, Reply, http
from benchmarks.wide_setting import Case, Setting, numbered_agents
from benchmarks.wide_upstream import SKILLS, skills
from benchmarks.wire import Json

_KEY = ec.generate_private_key(ec.SECP256R1())


def _is_signed(card: Json) -> bool:
    signatures = card.pop("signatures")
    payload = jwt.utils.base64url_encode(rfc8785.dumps(card)).decode()
    for signature in signatures:
        with contextlib.suppress(jwt.InvalidSignatureError):
            jwt.api_jws.decode(
                f"{signature['protected']}.{payload}.{signature['signature']}", _KEY.public_key(), ["ES256"]
            )
            return True
    return False


async def _signed_card(at: Setting, skill_count: int) -> Call:
    """The signature is verified once, and every later reply must have the same bytes."""
    call = Call(
        lambda caller: http(
            caller, f"GET /agents/skills-{skill_count}/.well-known/agent-card.json", "", b"", VERSION_1_0
        ),
        lambda reply: (card := json.loads(reply.body))["skills"] == skills(skill_count) and _is_signed(card),
    )
    first = await at.once(call)
    return call._replace(is_right=lambda reply: reply.body == first.body)


async def signed_card(at: Setting) -> Call:
    """Signed card of ten skills"""
    return await _signed_card(at, len(SKILLS))


async def large_signed_card(at: Setting) -> Call:
    """Signed card with many skills"""
    return await _signed_card(at, at.size)


async def _search(at: Setting, query: str, names: list[str]) -> Call:
    def is_right(reply: Reply) -> bool:
        found = [(agent["id"], agent["skills"]) for agent in json.loads(reply.body)["agents"]]
        return sorted(found) == [(name, SKILLS) for name in sorted(names)]

    # Reading each card is quicker than waiting for the sweep, which fetches them at a fixed pace.
    lines = (f"GET /agents/agent-{n}/.well-known/agent-card.json" for n in range(at.size))
    await at.repeat(Call(lambda caller: http(caller, next(lines), ""), lambda reply: True), at.size)
    return Call(lambda caller: http(caller, f"GET /agents?q={query}", at.lab.token), is_right)


async def search(at: Setting) -> Call:
    """A search that finds one agent"""
    last = f"agent-{at.size - 1}"
    return await _search(at, f"renewals+{last}", [last])


async def search_all(at: Setting) -> Call:
    """A search that finds every agent"""
    return await _search(at, "renewals", [f"agent-{n}" for n in range(at.size)])


def _signing(lab: Lab, size: int) -> Json:
    path = lab.folder / "card-key.pem"
    path.write_bytes(_KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    agents = {
        f"skills-{count}": {"url": f"{lab.origin}/v1", "card": {"url": f"{lab.origin}/skills/{count}"}}
        for count in (len(SKILLS), size)
    }
    return {"cards": {"signing_key": {"file": str(path)}}, "agents": agents}


CASES = (
    Case(signed_card, changes=_signing),
    Case(large_signed_card, 100, "skills", "skill", changes=_signing),
    Case(search, 1_000, "agents", "agent", changes=numbered_agents),
    Case(search_all, 1_000, "agents", "agent", changes=numbered_agents),
)
