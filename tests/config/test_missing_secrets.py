"""A secret outside the agents that is missing at a reload holds back only its own setting."""

import pytest
import yaml
from cryptography.hazmat.primitives.asymmetric import ec

from gateway.config.loading import ConfigError, load
from tests.guarantees.stage import Stage, keyed
from tests.support.issuer import write_certificate
from tests.support.upstream import Upstream, send, until

SECRET = {"file": "secret"}
TLS = {"cert_file": "cert.pem", "key_file": "key.pem"}
ISSUER = {"issuer": "https://id", "audience": "g"}
OTHER = {"issuer": "https://other", "audience": "g"}
ASKING = {"url": "https://id/introspect", "client_id": "g"}
BASE = {"defaults": {"scopes": []}, "agents": {"a": {"url": "http://a"}}}


@pytest.fixture
def loader(tmp_path):
    (tmp_path / "secret").write_text("redis://one")
    write_certificate(tmp_path, ec.generate_private_key(ec.SECP256R1()))

    def read(config, last=None):
        (tmp_path / "main.yaml").write_text(yaml.safe_dump(BASE | config))
        return load(tmp_path / "main.yaml", {}, last=last)

    return read


def lose_secrets(folder):
    for name in ("secret", "cert.pem"):
        (folder / name).unlink()


@pytest.mark.parametrize("setting", [{"admin": {"token": SECRET}}, {"redis": {"url": SECRET}}, {"tls": TLS}])
def test_a_section_keeps_its_last_value_while_a_revocation_applies(loader, tmp_path, setting):
    [key] = setting
    before = loaded = loader(setting | {"auth": keyed("ann", "bob", "eve")})
    lose_secrets(tmp_path)
    for names in (["ann", "bob"], ["ann"]):
        loaded = loader(setting | {"auth": keyed(*names)}, loaded)
        assert [it.name for it in loaded.config.auth.api_keys] == names
        assert getattr(loaded.config, key) is getattr(before.config, key)
        assert [it.key.partition(".")[0] for it in loaded.problems] == [key]
    with pytest.raises(ConfigError, match="cannot read"):
        loader(setting | {"auth": keyed("ann")})


@pytest.mark.parametrize(
    "secret", [{"token": SECRET}, {"introspection": ASKING | {"client_secret": SECRET}}, {"tls": TLS}]
)
def test_an_issuer_keeps_its_last_secret_while_its_other_keys_and_other_issuers_change(loader, tmp_path, secret):
    [key] = secret
    before = loader({"auth": {"issuers": [OTHER, ISSUER | secret]}})
    lose_secrets(tmp_path)
    auth = {"issuers": [ISSUER | secret | {"audience": "narrower"}], "deny": [{"caller": "eve"}]}
    after = loader({"auth": auth}, before).config.auth
    assert ([it.audience for it in after.issuers], after.deny[0].caller) == ([["narrower"]], "eve")
    assert getattr(after.issuers[0], key) == getattr(before.config.auth.issuers[1], key)


@pytest.mark.parametrize("missing", [{"file": "not-mounted"}, "${UNSET}"])
def test_what_is_new_and_lacks_its_secret_is_left_out(loader, missing):
    before = loader({"auth": keyed("ann", "bob") | {"issuers": [ISSUER]}})
    introspected = ISSUER | {"audience": "more", "introspection": ASKING | {"client_secret": missing}}
    auth = {
        "api_keys": [*keyed("ann")["api_keys"], {"name": "new", "sha256": "${UNSET}"}],
        "issuers": [OTHER | {"token": missing}, ISSUER, introspected],
    }
    after = loader({"auth": auth, "admin": {"token": missing}}, before)
    assert ([it.name for it in after.config.auth.api_keys], after.config.admin) == (["ann"], None)
    assert (after.config.auth.issuers, len(after.stale)) == (before.config.auth.issuers, 4)


def test_an_unset_variable_in_defaults_holds_back_only_the_agents_that_inherit_it(loader):
    agents = {"a": {"url": "http://a"}, "own": {"url": "http://b", "credentials": {"type": "none"}}}
    before = loader({"auth": keyed("ann", "bob"), "agents": agents})
    defaults = {"scopes": [], "credentials": {"type": "bearer", "token": "key-${UNSET}"}}
    after = loader({"auth": keyed("ann"), "agents": agents, "defaults": defaults}, before).config
    assert (len(after.auth.api_keys), list(after.held_back)) == (1, ["a"])
    assert after.agents["a"] is before.config.agents["a"]


@pytest.mark.parametrize(
    "mistake", [{"limits": {"body_bites": 1}}, {"auth": keyed("ann") | {"deny": [{"caller": "${UNSET}"}]}}]
)
def test_any_other_mistake_still_stops_the_reload(loader, mistake):
    before = loader({"auth": keyed("ann")})
    with pytest.raises(ConfigError):
        loader({"auth": keyed("ann"), "admin": {"token": {"file": "not-mounted"}}} | mistake, before)


async def test_a_running_gateway_revokes_a_key_and_takes_the_secret_once_it_is_back(tmp_path):
    (tmp_path / "secret").write_text("first")
    async with Upstream() as upstream:
        config = {"agents": {"a": upstream.agent()}, "admin": {"token": SECRET}}
        async with Stage(tmp_path, config) as stage:
            (tmp_path / "secret").unlink()
            await stage.reload(config | {"auth": keyed("alice")})
            assert [(await stage.call(name, "a", send())).status for name in ("alice", "bob")] == [200, 401]
            assert await stage.metric("config_last_reload_ok") == 0
            assert any("keeps its last value" in it["message"] and "admin.token" in it["message"] for it in stage.log())
            (tmp_path / "secret").write_text("second")
            await until(lambda: stage.metric("config_last_reload_ok"))


async def test_a_reload_with_a_grpc_listener_completes_while_the_certificate_is_missing(tmp_path):
    write_certificate(tmp_path, ec.generate_private_key(ec.SECP256R1()))
    config = {"agents": BASE["agents"], "tls": TLS, "grpc": {"listen": "127.0.0.1:0"}}
    async with Stage(tmp_path, config) as stage:
        (tmp_path / "cert.pem").unlink()
        await stage.reload(config | {"auth": keyed("alice")})
        assert "reload failed" not in stage.output()
        assert "tls.cert_file: cannot read" in stage.output()
