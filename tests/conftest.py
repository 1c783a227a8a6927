import asyncio
import contextlib

import aiohttp
import pytest
from hypothesis import HealthCheck, settings

from gateway.outbound.client import Client
from tests.support.issuer import Issuer
from tests.support.processes import ROOT, Gateway, Redis

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# All the files in each of these folders use the same servers, which are slow to start.
_FOLDERS_WITH_SHARED_SERVERS = [ROOT / "tests" / name for name in ("interop", "real/frameworks", "real/interop")]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """In a parallel run, tests that share servers go to one worker: those of a file, or of a folder listed above."""
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            group = item.path.parent if item.path.parent in _FOLDERS_WITH_SHARED_SERVERS else item.path
            item.add_marker(pytest.mark.xdist_group(str(group.relative_to(ROOT))))


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield session


@pytest.fixture
async def outbound():
    """The gateway's own client, for a part that is tested without a gateway."""
    async with Client() as client:
        yield client


@pytest.fixture
async def issuer():
    async with Issuer() as running:
        yield running


@pytest.fixture
def redis_server(tmp_path):
    with Redis(tmp_path) as server:
        yield server


@pytest.fixture
def start_gateway(tmp_path):
    """`await start_gateway(config)` runs the gateway as a process until the test ends."""
    with contextlib.ExitStack() as stack:

        async def start(config, **options):
            gateway = Gateway(tmp_path, config, **options)
            stack.callback(lambda: print(gateway.output()[-4000:]))
            return await asyncio.to_thread(stack.enter_context, gateway)

        yield start
