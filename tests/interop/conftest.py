import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.interop.agents import SdkAgent
from tests.interop.callers import UPSTREAMS, Clients
from tests.interop.environments import PACKAGES, environment
from tests.interop.wire import api_key
from tests.support.issuer import AUDIENCE, Issuer
from tests.support.processes import Gateway, free_port


@pytest.fixture(scope="session", autouse=True)
def environments():
    with ThreadPoolExecutor() as pool:
        list(pool.map(environment, PACKAGES))


@pytest.fixture(scope="session")
def clients():
    with Clients() as clients:
        yield clients


@pytest.fixture(scope="session")
def agents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        started = pool.map(lambda kind: stack.enter_context(SdkAgent(kind, folder)), UPSTREAMS)
        yield dict(zip(UPSTREAMS, started, strict=True))


@pytest.fixture(scope="session")
def issuer():
    """On a loop of its own, since it outlives any one test's."""
    loop, issuer = asyncio.new_event_loop(), Issuer()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    asyncio.run_coroutine_threadsafe(issuer.up(), loop).result(60)
    yield issuer
    asyncio.run_coroutine_threadsafe(issuer.down(), loop).result(60)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture(scope="session")
def tokens(issuer):
    """Alice has a JWT and Bob an API key."""
    return {
        "alice": issuer.token("alice", AUDIENCE, ["ask"], lifetime=86400),
        "bob": api_key("bob")[0],
        "expired": issuer.token("alice", AUDIENCE, ["ask"], lifetime=-3600),
        "unscoped": issuer.token("carol", AUDIENCE, [], lifetime=86400),
    }


@pytest.fixture(scope="session")
def doors(agents, issuer, tmp_path_factory):
    """Two gateways before every SDK agent: an open one, and one that knows its callers and keeps them apart."""
    entries = {str(kind): {"url": agent.url} for kind, agent in agents.items()}
    renamed = {"url": agents[UPSTREAMS[0]].url, "card": {"scheme_name": "corporate"}}
    configs = {
        "anonymous": {"agents": entries},
        "authenticated": {
            "auth": issuer.auth() | {"api_keys": [api_key("bob")[1] | {"scopes": ["ask"]}]},
            "defaults": {"scopes": ["ask"]},
            "agents": entries | {"renamed": renamed},
        },
    }
    with contextlib.ExitStack() as stack:
        gateways = {}
        for name, config in configs.items():
            port = free_port()
            config["push"] = {"relay_url": f"http://127.0.0.1:{port}", "allow_hosts": ["127.0.0.1"]}
            config["limits"] = {"keepalive_seconds": 0.05}
            gateways[name] = stack.enter_context(Gateway(tmp_path_factory.mktemp(name), config, port=port))
        yield gateways
