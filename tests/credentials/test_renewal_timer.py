from gateway.credentials import grants
from tests.support.upstream import until


async def test_an_unexpected_exception_does_not_end_the_renewals(monkeypatch, caplog):
    monkeypatch.setattr(grants, "TIMER_RETRY_SECONDS", 0.01)
    requests = []

    class Flaky(grants.GrantedCredential):
        async def headers(self, token):
            return await self._granted()

        async def _request(self, token):
            requests.append(token)
            if len(requests) == 1:
                raise KeyError("unexpected")
            return grants.Issued("token", 3600)

    credential = Flaky()
    credential.prepare()
    await until(lambda: len(requests) == 2)
    assert (await credential.headers(""), len(requests), "KeyError" in caplog.text) == ("token", 2, True)
    credential.retire()
