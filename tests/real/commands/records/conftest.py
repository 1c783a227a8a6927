import pytest
from aiohttp import web

from tests.support.records import Scene
from tests.support.upstream import Upstream


@pytest.fixture
async def scene_with(http):
    async with Upstream() as agent, Upstream(answer=lambda _: web.Response()) as hook:
        yield lambda store: Scene(http, agent, hook, store)


@pytest.fixture(params=["sqlite", "redis"])
def scene(request, scene_with):
    if request.param == "sqlite":
        return scene_with({})
    return scene_with({"redis": {"url": request.getfixturevalue("redis_server").url, "timeout": 20}})
