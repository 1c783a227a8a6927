"""`auth.deny`, and judging an open call's caller again after a reload."""

import pytest
from aiohttp import web
from pydantic import ValidationError

from gateway.auth.identity import client_key_of
from gateway.auth.keys import generate_key
from gateway.auth.principal import ANONYMOUS, Principal
from gateway.config.auth import Auth
from gateway.isolation import format_1
from gateway.protocol.errors import GatewayError
from tests.support.issuer import AUDIENCE, TENANT, bearer
from tests.support.processes import free_port
from tests.support.upstream import Upstream, ask, send, until

GUID = "abcdef01-2222-4333-8444-555555555555"


def refusal(door, principal):
    with pytest.raises(GatewayError) as caught:
        door.confirm(principal)
    return caught.value


@pytest.mark.parametrize(
    ("rule", "denied"),
    [
        ({"caller": "7"}, {"token", "key"}),
        ({"caller": 7, "issuer": "api_key"}, {"key"}),
        ({"client": "portal"}, {"token", "other"}),
        ({"client": "portal", "caller": "bob"}, {"other"}),
        ({"client": "batch", "caller": "bob"}, set()),
    ],
)
async def test_a_rule_denies_whoever_matches_all_of_it_even_with_a_remembered_token(door, issuer, rule, denied):
    key, digest = generate_key()
    auth = issuer.auth() | {"api_keys": [{"name": "7", "sha256": digest}]}
    shown = {"token": issuer.token("7", AUDIENCE, [], "portal"), "other": issuer.token("bob", AUDIENCE, [], "portal")}
    shown["key"] = key
    before = door(auth)
    admitted = {name: await before.admit(it) for name, it in shown.items()}
    after = door(auth | {"deny": [rule]}, before)
    for name, principal in admitted.items():
        if name in denied:
            for error in (await after.refusal(shown[name]), refusal(after, principal)):
                assert (error.status, error.fault) == (403, "denied")
                assert error.cause.startswith("`auth.deny[0]` matches the caller '")
        else:
            assert await after.admit(shown[name]) == after.confirm(principal) == principal


@pytest.mark.parametrize("written", [TENANT, f"https://sts.windows.net/{TENANT}/"])
async def test_an_entra_user_is_denied_in_both_token_versions(door, issuer, written):
    guarded = door(issuer.entra_auth() | {"deny": [{"caller": GUID.upper(), "issuer": written}]})
    for version in (1, 2):
        assert (await guarded.refusal(issuer.entra(GUID, version=version))).fault == "denied"


@pytest.mark.parametrize(("rule", "words"), [({}, "name a `caller`"), ({"issuer": "https://typo"}, "match nobody")])
def test_a_rule_that_cannot_work_is_a_mistake(rule, words):
    with pytest.raises(ValidationError, match=words):
        Auth.model_validate({"api_keys": [], "deny": [rule]})


async def test_a_removed_key_is_refused_though_its_name_stays_and_the_other_gets_its_present_scopes(door):
    (old, old_digest), (new, new_digest) = generate_key(), generate_key()
    before = door({"api_keys": [{"name": "a", "sha256": it, "scopes": "ask"} for it in (old_digest, new_digest)]})
    after = door({"api_keys": [{"name": "a", "sha256": new_digest}]}, before)
    assert refusal(after, await before.admit(old)).status == 401
    assert after.confirm(await before.admit(new)).scopes == set()


async def test_an_expired_token_is_confirmed_under_the_present_rules(door, issuer, clock):
    before = door(issuer.auth())
    principal = await before.admit(issuer.token("alice", AUDIENCE, ["ask"], lifetime=60, groups=["staff"]))
    clock.skip(120)
    assert door(issuer.auth(), before).confirm(principal) == principal
    assert door(issuer.auth(claims={"scopes": "groups"}), before).confirm(principal).scopes == {"staff"}
    assert door(issuer.auth(jwks_url=issuer.jwks_url), before).confirm(principal).owner == principal.owner
    assert "audience" in refusal(door(issuer.auth(audience="other"), before), principal).message
    assert "issuer" in refusal(door({"issuers": []}, before), principal).message


async def test_a_withdrawn_signing_key_is_not_confirmed(door, issuer):
    guarded = door(issuer.auth())
    principal = await guarded.admit(issuer.token("alice", AUDIENCE, []))
    issuer.rotate(keep=False)
    await guarded.check()
    assert "does not publish" in refusal(guarded, principal).message


async def test_an_anonymous_call_ends_when_the_gateway_closes(door, issuer):
    assert door({"anonymous": True}).confirm(ANONYMOUS) == ANONYMOUS
    assert refusal(door(issuer.auth()), ANONYMOUS).status == 401


async def test_only_a_verified_token_has_claims_and_each_reader_gets_its_own(door, issuer):
    token = issuer.token("alice", AUDIENCE, [], department="tax")
    principal = await door(issuer.auth()).admit(token)
    principal.claims["department"] = "changed"
    assert principal.claims["department"] == "tax"
    assert (await door({"anonymous": True}).admit(token)).claims == {}


async def test_callers_of_one_client_share_its_key_and_a_token_without_one_counts_under_its_caller(door, issuer):
    guarded = door(issuer.auth())
    alice, bob = [await guarded.admit(issuer.token(name, AUDIENCE, [], "portal")) for name in ("alice", "bob")]
    alone = await guarded.admit(issuer.token("portal", AUDIENCE, [], azp=None))
    assert alice.client_key == bob.client_key == client_key_of(issuer.url, "portal")
    assert alone.client_key == alone.owner != alice.client_key


@pytest.mark.parametrize("by_0_1_0", [False, True])
async def test_a_stored_caller_is_judged_by_its_names(door, issuer, by_0_1_0):
    key, digest = generate_key()
    auth = {"issuers": issuer.auth()["issuers"] + issuer.entra_auth()["issuers"]}
    auth["api_keys"] = [{"name": "désk 1", "sha256": digest}]
    for shown in (key, issuer.token("zoë 100%", AUDIENCE, []), issuer.entra("user-1", version=1)):
        it = await door(auth).admit(shown)
        names = ("", "", "") if by_0_1_0 else (it.caller, it.client, it.issuer)
        stored = Principal(*names, it.owner, headers=it.headers)
        confirm = format_1.confirm_caller if by_0_1_0 else type(door(auth)).confirm_stored
        confirm(door(auth), stored)
        confirm(door({"anonymous": True}), stored)
        denials = [{"caller": it.caller, "issuer": it.issuer}], [{"client": it.client}]
        for changed in ({"api_keys": []}, *(auth | {"deny": rules} for rules in denials)):
            with pytest.raises(GatewayError) as caught:
                confirm(door(changed), stored)
            assert caught.value.status == 403


async def test_a_very_long_name_that_0_1_0_stored_keeps_its_webhook(door, issuer):
    gate = door(issuer.auth())
    it = await gate.admit(issuer.token("a" * 300, AUDIENCE, []))
    format_1.confirm_caller(gate, Principal("", "", "", it.owner, headers=it.headers))
    with pytest.raises(GatewayError):
        gate.confirm_stored(ANONYMOUS)


async def test_a_denied_callers_webhook_gets_no_more_deliveries(start_gateway, http, issuer, upstream):
    port = free_port()
    push = {"relay_url": f"http://127.0.0.1:{port}", "allow_hosts": ["127.0.0.1"]}
    config = {"auth": issuer.auth(), "agents": {"a": upstream.agent(scopes=[])}, "push": push}
    gateway, alice = await start_gateway(config, port=port), bearer(issuer.token("alice", AUDIENCE, []))
    async with Upstream(answer=lambda _: web.Response()) as hook:
        call = send("1.0", configuration={"taskPushNotificationConfig": {"url": hook.url}})
        task = (await ask(http, gateway.url, call, alice)).result
        relay = upstream.calls[0].json["params"]["configuration"]["taskPushNotificationConfig"]

        async def notify():
            return (await ask(http, relay["url"], task, {"X-A2A-Notification-Token": relay["token"]})).status

        async def denied():
            return (await ask(http, gateway.url, send(), alice)).status == 403

        assert await notify() == 200
        gateway.configure(config | {"auth": issuer.auth() | {"deny": [{"caller": "alice"}]}})
        await until(denied)
        assert (await notify(), len(hook.calls)) == (403, 1)
