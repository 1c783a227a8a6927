import pytest

from gateway.protocol.bindings.binding import A2A_JSON, JSON
from gateway.protocol.bindings.negotiation import negotiate_jsonrpc, negotiate_rest, refuses_in_a_frame
from gateway.protocol.bindings.rest import match_path
from gateway.protocol.dialects import V0_3, V0_3_REST, V1_0


@pytest.mark.parametrize(
    ("written", "pinned", "dialect", "refused"),
    [("", None, V0_3, False), ("1.0.1", None, V1_0, False), ("7", None, V1_0, True), ("1.0", V0_3, V0_3, True)],
)
def test_the_url_and_then_the_header_choose_the_dialect(written, pinned, dialect, refused):
    envelope, refusal = negotiate_jsonrpc(written, pinned)
    assert (envelope.dialect, bool(refusal)) == (dialect, refused)


@pytest.mark.parametrize(
    ("written", "under_v1", "expected"),
    [
        ("", True, (V0_3_REST, JSON, False, True)),
        ("1.0", True, (V1_0, A2A_JSON, False, True)),
        ("0.3", False, (V1_0, A2A_JSON, True, True)),
    ],
)
def test_a_rest_path_chooses_the_dialect_and_how_a_subscription_is_refused(written, under_v1, expected):
    envelope, refusal = negotiate_rest(
        written, match_path("GET", "/tasks/t:subscribe"), {}, A2A_JSON, under_v1=under_v1
    )
    assert (envelope.dialect, envelope.content_type, bool(refusal), refuses_in_a_frame(envelope)) == expected
