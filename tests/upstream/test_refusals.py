from types import SimpleNamespace

import pytest

from gateway.upstream.refusals import explanation, read_refusal


@pytest.mark.parametrize("written", ["", "soon", "²", "Mon, 01 Jan 99999999999999999999 00:00:00 GMT"])
def test_an_unreadable_wait_is_a_second(written):
    reply = SimpleNamespace(status=429, headers={"Retry-After": written})
    assert read_refusal(reply, b"", (), personal=False).retry_after == 1


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (
            b'{"error": {"code": "AuthenticationError", "message": "bad\\nsecret-1"}}',
            "AuthenticationError: bad [hidden].",
        ),
        (b"No billing plan.", "No billing plan."),
        (b"<html>at 10.0.0.1</html>", ""),
    ],
)
def test_an_explanation_is_one_sentence_without_secrets(body, said):
    assert explanation(body, ["Bearer secret-1"]) == said
