"""Signed cards, and upstreams' cards that must be signed. `tests/real/cards` checks both against the released SDKs."""

import asyncio
import json
from types import SimpleNamespace

import jwt
import pytest
import rfc8785
from a2a.client.card_resolver import parse_agent_card
from a2a.utils.signing import create_signature_verifier
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from jwt.algorithms import ECAlgorithm
from jwt.utils import base64url_encode

from gateway.agents.directory import Agents
from gateway.config.schema import Config
from gateway.core.signing import Signer
from gateway.outbound.client import Client
from gateway.protocol.errors import GatewayError
from tests.cards.samples import awkward_card, card, write_key
from tests.guarantees.stage import Stage, shared, shared_loop
from tests.support.upstream import V1, Upstream, ask, rpc, send

pytestmark = shared_loop
CARD = "/.well-known/agent-card.json"
AGENT_KEY, OTHER_KEY = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
KEY_SET = {"keys": [{**ECAlgorithm.to_jwk(AGENT_KEY.public_key(), as_dict=True), "kid": "agent"}]}


def signed(unsigned, key=AGENT_KEY, algorithm="ES256", **header):
    protected, _, signature = (
        jwt.PyJWS().encode(rfc8785.dumps(unsigned), key, algorithm, {"kid": "agent", **header}).split(".")
    )
    return {**unsigned, "signatures": [{"protected": protected, "signature": signature}]}


GOOD = signed(card(capabilities={"extendedAgentCard": True}))
UNVERIFIED = {
    "unsigned": card(),
    "changed": {**GOOD, "description": "Wire the money."},
    "other-key": signed(card(), OTHER_KEY, jwk=ECAlgorithm.to_jwk(OTHER_KEY.public_key(), as_dict=True)),
    "no-algorithm": signed(card(), None, "none"),
    "critical": signed(card(), crit=["x"], x=1),
    "garbled": {
        **card(),
        "signatures": [1, {}, {"protected": "é", "signature": 1}, {"protected": "W10", "signature": ""}],
    },
}
CARDS = {
    "awkward": awkward_card(),
    "by-url": GOOD,
    "by-file": GOOD,
    "no-keys": GOOD,
    "added-to": {**GOOD, "icon_url": "https://elsewhere.example/i.png"},
    "keys": KEY_SET,
    **UNVERIFIED,
}


@shared
async def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signing")
    (folder / "keys.json").write_text(json.dumps(KEY_SET))
    keys = [write_key(folder / f"{name}.pem") for name in ("old", "new")]
    async with Upstream(
        card=lambda it: CARDS.get(it.request.path.split("/")[1]) or web.Response(status=500)
    ) as upstream:

        def verified(name, **source):
            return {"url": f"{upstream.origin}/{name}", "card": {"verify": source or {"jwks_file": "keys.json"}}}

        agents = {name: verified(name) for name in ["by-file", "added-to", *UNVERIFIED]}
        agents["by-url"] = verified("by-url", jwks_url=f"{upstream.origin}/keys/jwks.json")
        agents["no-keys"] = verified("no-keys", jwks_url=f"{upstream.origin}/down/jwks.json")
        agents["pinned"] = {**verified("unsigned"), "version": "1.0"}
        agents["awkward"] = {"url": f"{upstream.origin}/awkward"}
        config = {"public_url": "https://gateway.example/ai", "cards": {"signing_key": keys[0]}, "agents": agents}
        async with Stage(folder, config) as stage:
            yield SimpleNamespace(stage=stage, upstream=upstream, keys=keys, config=config)


async def published(stage):
    return jwt.PyJWKSet.from_dict((await ask(stage.http, f"{stage.url}/.well-known/jwks.json")).json)


def verify_as_served(served, keys):
    """What any JOSE library can do: check the last signature over all of the card's other fields. Gives its header."""
    *_, last = served["signatures"]
    payload = base64url_encode(rfc8785.dumps({k: v for k, v in served.items() if k != "signatures"})).decode()
    token = f"{last['protected']}.{payload}.{last['signature']}"
    header = jwt.get_unverified_header(token)
    jwt.PyJWS().decode(token, keys[header["kid"]])
    return header


@pytest.mark.parametrize("headers", [{}, V1, {"A2A-Version": "0.2"}])
async def test_a_card_verifies_as_it_is_served_and_as_the_sdk_reads_it(site, headers):
    keys = await published(site.stage)
    served = (await site.stage.call(None, "awkward", path=CARD, headers=headers)).json
    header = verify_as_served(served, keys)
    assert (header["typ"], header["jku"]) == ("JOSE", "https://gateway.example/ai/.well-known/jwks.json")
    create_signature_verifier(lambda kid, _: keys[kid], ["ES256"])(parse_agent_card(served))


async def test_the_key_set_is_public_and_holds_no_private_part(site):
    for path in ("", "/ai"):
        [key] = (await ask(site.stage.http, f"{site.stage.url}{path}/.well-known/jwks.json")).json["keys"]
        assert set(key) == {"kty", "crv", "x", "y", "kid", "alg", "use"}


async def test_keys_rotate_by_reloading(site):
    stage, (old, new) = site.stage, site.keys
    before = (await stage.call(None, "awkward", path=CARD)).json
    await stage.reload({**site.config, "cards": {"signing_key": [new, old]}})
    after, keys = (await stage.call(None, "awkward", path=CARD)).json, await published(stage)
    assert [verify_as_served(it, keys)["kid"] for it in (after, before)] == [key.key_id for key in keys.keys]
    await stage.reload({**site.config, "cards": {}})
    assert "signatures" not in (await stage.call(None, "awkward", path=CARD)).json
    assert (await ask(stage.http, f"{stage.url}/.well-known/jwks.json")).status == 404
    await stage.reload(site.config)


@pytest.mark.parametrize("name", ["by-url", "by-file"])
async def test_a_verified_card_is_used_and_signed_anew(site, name):
    served = (await site.stage.call(None, name, path=CARD)).json
    assert verify_as_served(served, await published(site.stage))["kid"] != "agent"
    assert "task" in (await site.stage.call("alice", name, send("1.0"))).result


@pytest.mark.parametrize("name", [*UNVERIFIED, "no-keys"])
async def test_a_card_without_a_valid_signature_is_not_used(site, name):
    calls = len(site.upstream.calls)
    for reply in (await site.stage.call(None, name, path=CARD), await site.stage.call("alice", name, send())):
        assert reply.status == 502
        assert ("cannot be fetched" if name == "no-keys" else "lacks a valid signature") in reply.error["message"]
    assert len(site.upstream.calls) == calls


async def test_a_field_that_the_signature_does_not_cover_is_not_used(site):
    served = (await site.stage.call(None, "added-to", path=CARD)).json
    assert (served["name"], served.get("iconUrl")) == ("Revenue", None)


async def test_an_extended_card_is_verified_too(site, monkeypatch):
    monkeypatch.setattr(site.upstream, "answer", lambda call: call.result(signed(card("Extended"))))
    served = (await site.stage.call("alice", "by-file", rpc("GetExtendedAgentCard", {}))).result
    assert served["name"] == "Extended"
    verify_as_served(served, await published(site.stage))
    monkeypatch.setattr(site.upstream, "answer", lambda call: call.result(card("Extended")))
    assert (await site.stage.call("alice", "by-file", rpc("GetExtendedAgentCard", {}))).error["code"] == -32006


async def test_an_agent_with_a_version_is_called_without_its_unverified_card(site):
    assert (await site.stage.call(None, "pinned", path=CARD)).status == 502
    assert (await site.stage.call("alice", "pinned", send("1.0"))).status == 200


async def test_a_key_that_leaves_the_file_takes_its_cards_along(site):
    stage, other = site.stage, {"keys": [ECAlgorithm.to_jwk(OTHER_KEY.public_key(), as_dict=True)]}
    for key_set, status in ((KEY_SET, 200), (other, 502), (KEY_SET, 200)):
        (stage.folder / "keys.json").write_text(json.dumps(key_set))
        await stage.reload(site.config)
        assert (await stage.call(None, "by-file", path=CARD)).status == status


async def test_a_verified_card_outlasts_an_outage_of_its_keys(site, monkeypatch):
    origin = site.upstream.origin
    entry = {"url": f"{origin}/by-url", "card": {"verify": {"jwks_url": f"{origin}/keys/jwks.json"}}}
    async with Client() as client:
        agent = Agents(Config.model_validate({"auth": {"anonymous": True}, "agents": {"a": entry}}), client).find("a")
        await agent.cards.read_for_summary("a")
        monkeypatch.delitem(CARDS, "keys")
        site.upstream.card_fetches.clear()
        await agent.cards.read_for_summary("a")
        assert "/keys/jwks.json" in [it.request.path for it in site.upstream.card_fetches]
        assert (await agent.discovery.card("a", None))["name"] == "Revenue"


def signer_of(key, previous=None):
    config = {"auth": {"anonymous": True}, "public_url": "https://g.example", "cards": {"signing_key": key}}
    return Signer(Config.model_validate(config), previous)


@pytest.mark.parametrize(
    ("algorithm", "generate"),
    [
        ("ES256", lambda: ec.generate_private_key(ec.SECP256R1())),
        ("ES384", lambda: ec.generate_private_key(ec.SECP384R1())),
        ("ES512", lambda: ec.generate_private_key(ec.SECP521R1())),
        ("EdDSA", ed25519.Ed25519PrivateKey.generate),
        ("RS256", lambda: rsa.generate_private_key(65537, 2048)),
    ],
)
async def test_each_kind_of_key_signs_alike_in_every_process(tmp_path, algorithm, generate):
    key, text = write_key(tmp_path / "key.pem", generate()), json.dumps(card()).encode()
    first, second = signer_of(key), signer_of(key)
    served = await first.signed(text)
    assert served == await second.signed(text)
    assert verify_as_served(json.loads(served), jwt.PyJWKSet.from_json(first.key_set.decode()))["alg"] == algorithm


async def test_a_card_is_signed_once_even_across_a_reload(tmp_path, monkeypatch):
    key, text, made = write_key(tmp_path / "key.pem"), json.dumps(card()).encode(), []
    monkeypatch.setattr(Signer, "_sign", lambda _, data: made.append(data) or b"signature")
    signer = signer_of(key)
    await asyncio.gather(*(signer.signed(text) for _ in range(20)))
    await signer.signed(text)
    await signer_of(key, signer).signed(text)
    assert len(made) == 2  # one for each distinct form


async def test_a_card_with_no_canonical_form_is_the_agents_fault(tmp_path):
    with pytest.raises(GatewayError, match="cannot be signed"):
        await signer_of(write_key(tmp_path / "key.pem")).signed(b'{"name":1e999}')
