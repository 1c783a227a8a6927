"""Redis as services offer it: with TLS, rotating passwords, few rights, or shards behind one address."""

import asyncio
import hashlib
import re
from urllib.parse import quote

import pytest
import trustme

from gateway.commands.check.store import try_store
from gateway.commands.check.trial import Trial
from gateway.config.schema import Config
from gateway.store.contract import Record, Reference, StoreDown
from tests.store.calls import ANN
from tests.support import upstream
from tests.support.processes import ROOT, Redis, free_port
from tests.support.redis_topologies import Cluster, ask, wait_until

AWKWARD = "p@ss/w:o#r?d é[😀]&=+ x"


def configured(redis):
    agents = {"one": {"url": "http://127.0.0.1:1"}}
    return Config.model_validate({"auth": {"anonymous": True}, "agents": agents, "redis": {"timeout": 20} | redis})


async def check(redis):
    (_, finding), *_ = await try_store(Trial(configured(redis), None, 60))
    return finding


async def assert_serves(store):
    references = [Reference("scope", "task", str(number), True, "agent") for number in range(30)]
    assert (await store.admit(ANN, (), references, 1)).records == [Record(ANN, b"")] * 30


@pytest.mark.parametrize(("name", "host"), [("localhost", "localhost"), ("127.0.0.1", "127.0.0.1"), ("other.test", "")])
async def test_a_tls_cluster_that_announces_addresses_must_prove_its_name_or_theirs(opened, tmp_path, name, host):
    authority, own, ports = trustme.CA(), tmp_path / "own.pem", []
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(own)

    def tls():
        ports.append(free_port())
        files = ["--tls-cert-file", own, "--tls-key-file", own, "--tls-ca-cert-file", tmp_path / "ca.pem"]
        return ["--tls-port", ports[-1], "--tls-cluster", "yes", "--tls-auth-clients", "no", *files]

    with Cluster(tmp_path, replicas=False, options=tls) as cluster:
        assert {slots[2][0] for slots in ask(cluster.servers[0], "CLUSTER", "SLOTS")} == {b"127.0.0.1"}
        url = f"rediss://{host or 'localhost'}:{ports[0]}?ssl_ca_certs={tmp_path}/ca.pem"
        store = await opened({"url": url, "cluster": True})
        if host:
            await assert_serves(store)
        else:
            with pytest.raises(StoreDown, match="certificate is not valid"):
                await assert_serves(store)


@pytest.mark.parametrize(
    ("password", "written"),
    [
        (AWKWARD, lambda place: {"url": f"redis://:{AWKWARD}@{place}/1"}),
        (AWKWARD, lambda place: {"url": f"redis://default:{quote(AWKWARD, safe='')}@{place}"}),
        (AWKWARD, lambda place: {"url": f"redis://{place}/0?client_name=a@b&password={quote(AWKWARD, safe='')}"}),
        (f"%41{AWKWARD}", lambda place: {"url": f"redis://default@{place}", "password": f"%41{AWKWARD}"}),
    ],
)
async def test_a_password_may_hold_any_character(opened, tmp_path, password, written):
    with Redis(tmp_path, "--requirepass", password) as server:
        await assert_serves(await opened(written(f"127.0.0.1:{server.port}")))


@pytest.mark.parametrize("topology", ["standalone", "cluster"])
async def test_a_new_password_is_used_without_a_restart_and_only_for_the_same_server(opened, request, topology):
    servers = request.getfixturevalue(topology)
    nodes, user = getattr(servers, "servers", [servers]), f"rotating-{topology}"
    settings = servers.config | {"url": servers.config["url"].replace("//", f"//{user}@"), "prefix": "rotating"}

    def rotate(password):
        for node in nodes:
            ask(node, "ACL", "SETUSER", user, "on", "resetpass", f">{password}", "~*", "+@all")
            ask(node, "CLIENT", "KILL", "USER", user)

    rotate("first")
    store = await opened(settings | {"password": "first"})
    await assert_serves(store)
    rotate("second")
    store.reconfigure(configured(settings | {"url": f"redis://{user}@127.0.0.1:1", "password": "second"}))
    await asyncio.to_thread(wait_until, lambda: not store.healthy, "the refusal")
    with pytest.raises(StoreDown, match="password"):
        await assert_serves(store)
    store.reconfigure(configured(settings | {"password": "second"}))
    await asyncio.to_thread(wait_until, lambda: store.healthy, "recovery")
    await assert_serves(store)


async def test_a_gateway_takes_a_new_password_from_its_file(start_gateway, http, redis_server, tmp_path):
    def rotate(password):
        (tmp_path / "password").write_text(f"{password}\n")
        ask(redis_server, "ACL", "SETUSER", "gateway", "on", "resetpass", f">{password}", "~*", "+@all")
        ask(redis_server, "CLIENT", "KILL", "USER", "gateway")

    async def is_served():
        return (await upstream.ask(http, gateway.url, upstream.send(), {"X-API-Key": "key"})).status == 200

    rotate("first")
    async with upstream.Upstream() as agent:
        redis = {"url": redis_server.url.replace("//", "//gateway@"), "password": {"file": "password"}, "timeout": 20}
        auth = {"api_keys": [{"name": "ann", "sha256": hashlib.sha256(b"key").hexdigest()}]}
        gateway = await start_gateway({"auth": auth, "agents": {"a": agent.agent(scopes=[])}, "redis": redis})
        assert await is_served()
        rotate(f"%41{AWKWARD}")
        await upstream.until(is_served, 60)


async def test_the_documented_rights_are_enough(redis_server, cluster):
    page = (ROOT / "docs" / "storage.md").read_text()
    [rules] = re.findall(r"^ACL SETUSER .*", page, re.MULTILINE)
    [more] = re.findall(r"A Cluster also needs\s+`(.*?)`", page)
    ask(redis_server, *rules.split())
    for node in cluster.servers:
        ask(node, *rules.split(), *more.split())
    for port, settings in [(f"{redis_server.port}/1", {}), (cluster.servers[0].port, {"cluster": True})]:
        assert (await check({"url": f"redis://gateway:PASSWORD@127.0.0.1:{port}"} | settings)).result == "ok"


@pytest.mark.parametrize("denied", ["eval", "evalsha", "time", "zrange", "incr", "hgetall"])
async def test_check_fails_where_an_operation_would(redis_server, denied):
    ask(redis_server, "ACL", "SETUSER", "default", f"-{denied}")
    finding = await check({"url": redis_server.url})
    assert (finding.result, "rights" in finding.remedy) == ("FAIL", True)


async def test_check_passes_shards_behind_one_address_and_leaves_only_keys_that_expire(sharded):
    assert (await check(sharded.config)).result == "ok"
    keys = ask(sharded, "KEYS", "*")
    assert keys
    assert all(key.startswith(b"a2a:check:") and ask(sharded, "TTL", key) > 0 for key in keys)


async def test_check_says_whether_to_set_cluster(sharded, cluster):
    assert "remove `redis.cluster`" in (await check(sharded.config | {"cluster": True})).remedy
    assert (await check({"url": cluster.config["url"]})).remedy == "Set `redis.cluster: true`."
