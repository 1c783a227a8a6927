"""Pods as callers: a real API server's service-account tokens, with the manual's own configuration."""

import pytest

from gateway.auth.authenticator import Authenticator
from gateway.config.auth import Auth
from tests.auth.manual import example
from tests.real.kubernetes import cluster  # noqa: F401
from tests.support.issuer import bearer
from tests.support.upstream import Upstream, ask, send


@pytest.fixture(scope="module")
def api(cluster):  # noqa: F811
    for namespace in ("gateway", "sales", "intruders"):
        cluster.namespace(namespace)
    cluster.service_account("sales", "reporter")
    return cluster


@pytest.fixture
def config(api, tmp_path):
    (tmp_path / "ca.crt").write_bytes(api.ca_file.read_bytes())
    (tmp_path / "token").write_text(api.token("gateway", "default"))
    mounted = "/var/run/secrets/kubernetes.io/serviceaccount"
    return example("Kubernetes", {"https://kubernetes.default.svc.cluster.local": api.url, mounted: str(tmp_path)})


async def test_a_pod_calls_with_its_projected_token(start_gateway, http, api, config):
    async with Upstream() as upstream:
        config["agents"]["revenue"] |= upstream.agent()
        gateway = await start_gateway(config)
        tokens = [
            api.token("sales", "reporter", "a2a-gateway"),
            api.token("sales", "reporter"),
            api.token("intruders", "default", "a2a-gateway"),
            api.token("sales", "default", "a2a-gateway"),
        ]
        assert [(await ask(http, gateway.url, send(), bearer(it))).status for it in tokens] == [200, 401, 401, 403]
        assert [call.headers["X-Gateway-Caller"] for call in upstream.calls] == ["system:serviceaccount:sales:reporter"]


@pytest.mark.parametrize(("missing", "remedy"), [("token", "a `token`"), ("tls", "`tls.ca_file`")])
async def test_check_names_what_the_api_server_wants(outbound, api, config, missing, remedy):
    del config["auth"]["issuers"][0][missing]
    assert remedy in (await Authenticator(Auth.model_validate(config["auth"]), outbound).check())[api.url].remedy


async def test_the_gateways_rotated_token_is_used_after_a_reload(outbound, api, config, tmp_path):
    (tmp_path / "token").write_text("expired")
    before = Authenticator(Auth.model_validate(config["auth"]), outbound)
    assert "401" in (await before.check())[api.url].cause
    (tmp_path / "token").write_text(api.token("gateway", "default"))
    assert await Authenticator(Auth.model_validate(config["auth"]), outbound, before).check() == {api.url: None}
