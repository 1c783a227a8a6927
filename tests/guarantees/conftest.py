import asyncio
import contextlib
from types import SimpleNamespace

import pytest
import pytest_asyncio

from tests.guarantees.naming import PUSH, Obliging
from tests.guarantees.stage import Stage
from tests.support.processes import Redis


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["redis", "sqlite"])
async def pair(request, tmp_path_factory):
    """Two gateway processes on one store, before a 1.0 agent and a 0.3 agent that give any task to anyone."""
    folder = tmp_path_factory.mktemp("pair")
    async with contextlib.AsyncExitStack() as stack:
        upstreams = {it: await stack.enter_async_context(Obliging(it)) for it in ("1.0", "0.3")}
        upstream = upstreams["1.0"]
        agents = {version: it.agent() for version, it in upstreams.items()}
        agents["twin"] = upstream.agent(url=f"{upstream.url}/")
        agents["adopting"] = upstream.agent(url=f"{upstream.origin}/adopting", isolation={"adopt": True})
        agents["named"] = upstream.agent(url=f"{upstream.origin}/many/private")
        agents["*"] = upstream.agent(url=f"{upstream.origin}/many/{{id}}")
        config = {"agents": agents, "push": PUSH}
        if request.param == "redis":
            config["redis"] = {"url": stack.enter_context(Redis(folder)).url, "timeout": 10}
        first, second = await asyncio.gather(*(stack.enter_async_context(Stage(folder, config)) for _ in range(2)))
        yield SimpleNamespace(first=first, second=second, upstreams=upstreams, upstream=upstream)


@pytest.fixture
def script(pair):
    """`script(answer)` has the 1.0 agent answer so until the test ends."""
    yield lambda answer: setattr(pair.upstream, "answer", answer)
    pair.upstream.answer = pair.upstream.complete
