"""The guard on webhooks' addresses. Only `check` ever sees an address off this machine, and it opens no socket."""

import socket

import pytest

from gateway.protocol.errors import GatewayError
from gateway.push.registrations import Details, Registration
from gateway.push.webhooks import Webhooks, is_public
from gateway.store.embedded import EmbeddedStore
from tests.support.upstream import Upstream

PUBLIC = "8.8.8.8"
PRIVATE_4 = ["127.0.0.1", "10.0.0.1", "169.254.0.9", "100.64.0.1", "0.0.0.0", "224.0.0.1"]
PRIVATE_6 = ["::1", "fe80::1", "fd00::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"]


class Answers:
    def __init__(self):
        self.addresses = []

    async def __call__(self, host, port):
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, port)) for address in self.addresses]


@pytest.fixture
async def guarded():
    webhooks = Webhooks(resolver := Answers())
    yield webhooks, resolver
    await webhooks.close()


@pytest.mark.parametrize("address", [*PRIVATE_4, *PRIVATE_6])
def test_these_addresses_are_not_public(address):
    assert is_public(PUBLIC)
    assert not is_public(address)


@pytest.mark.parametrize("addresses", [[], ["127.0.0.1"], [PUBLIC, "127.0.0.1"]])
async def test_every_address_of_a_name_must_be_public(addresses, guarded):
    webhooks, resolver = guarded
    resolver.addresses = addresses
    with pytest.raises(GatewayError, match="public addresses"):
        await webhooks.check({"url": "https://hook.test/"}, ())


async def test_a_name_that_turns_private_after_its_registration_is_never_connected_to(guarded):
    webhooks, resolver = guarded
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        resolver.addresses = [PUBLIC]
        await webhooks.check({"url": f"https://hook.test:{port}/"}, ())
        resolver.addresses = ["127.0.0.1"]
        for host in ("hook.test", "127.0.0.1"):
            with pytest.raises(GatewayError) as raised:
                await webhooks.post(f"https://{host}:{port}/", {}, b"{}", ())
            assert "not public" in raised.value.cause
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


async def test_an_allowed_host_may_be_private_until_it_is_taken_off_the_list(guarded):
    webhooks, resolver = guarded
    resolver.addresses = ["127.0.0.1"]
    async with Upstream(answer=lambda _: {}) as hook:
        url = f"http://Hook.Test:{hook.port}/"
        await webhooks.check({"url": url}, {"hook.test"})
        assert await webhooks.post(url, {}, b"{}", {"hook.test"}) == 200
        with pytest.raises(GatewayError, match="no longer allowed"):
            await webhooks.post(url, {}, b"{}", ())


async def test_a_registration_in_the_first_stored_format_opens():
    store = EmbeddedStore(None)
    await store.open()
    await store.put_blob(bytes.fromhex(KEY), bytes.fromhex(SEALED), 1)
    registration = await Registration.load(store, f"/push/wh_{'A' * 43}")
    await store.close()
    assert registration.details == Details("a", "0.3", bytes(8), {}, {"url": "https://hook.test"}, "tok", "t1", 30)


KEY = "5cb4e4a155712ddb56411f851ba337414882fe31bc5ffd05e8b589b53a2484ad"
SEALED = (
    "01807fc0572bc4b049b012128a420d807675d8f74e899f2bdc67140d2c8b1fe3b662559b143a2b8bd34e19aca5373cdf43bf37b7c5ab35"
    "856ab39ad936567b5897537e49999554b7adf8f12846e4f71e0cdfb0778f52e447f92bbee0523ce97ddac3413ac36b04596f8031197450"
    "1cfea9d07fac882ba916b73848bb40a8ce47c32269ddf4ae54500cc8a367d0cfa34c014c6e02e531637c198c85390de47fd0c88f9dcd8d"
    "afcdb4c66eda75fc2576628146f053"
)
