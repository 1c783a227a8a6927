import json

import pytest

from gateway.protocol.card_forms import form_over_grpc_0_3, forms_of


def payloads(card):
    return [form.payload.decode() for form in forms_of(json.dumps(card).encode())]


def test_a_card_has_its_served_its_specified_and_the_sdks_form():
    card = {"name": "é", "description": "", "skills": [], "capabilities": {"streaming": False, "extensions": []}}
    assert payloads({**card, "other": 1.0, "signatures": [{}]}) == [
        '{"capabilities":{"extensions":[],"streaming":false},"description":"","name":"é","other":1,"skills":[]}',
        '{"capabilities":{"streaming":false},"description":"","name":"é","skills":[]}',
        '{"capabilities":{"streaming":false},"name":"é"}',
    ]


def test_equal_forms_count_once():
    assert payloads({"name": "a"}) == ['{"name":"a"}']


def test_the_card_for_both_dialects_has_a_form_for_each_reader():
    scheme = {"type": "http", "scheme": "bearer", "httpAuthSecurityScheme": {"scheme": "bearer"}}
    card = {"name": "é", "url": "u", "protocolVersion": "0.3.0", "supportsAuthenticatedExtendedCard": True}
    _, *forms = forms_of(json.dumps({**card, "securitySchemes": {"b": scheme}}).encode())
    wrapped = '"securitySchemes":{"b":{"httpAuthSecurityScheme":{"scheme":"bearer"}}}}'
    assert [form.payload.decode() for form in forms] == [
        '{"name":"é",' + wrapped,
        '{"capabilities":{"extendedAgentCard":true},"name":"é",' + wrapped,
        '{"name":"é"}',
        r'{"name":"\u00e9","securitySchemes":{"b":{"scheme":"bearer"}},"supportsAuthenticatedExtendedCard":true,"url":"u"}',
    ]
    assert (forms[-1].card()["protocolVersion"], "protocolVersion" in forms[0].card()) == ("0.3.0", False)


def test_the_form_over_grpc_has_what_the_protobuf_keeps():
    capabilities = {"stateTransitionHistory": True, "extensions": [{"uri": "u", "params": {"a": 2, "b": 0.5}}]}
    form = form_over_grpc_0_3(json.dumps({"iconUrl": "i", "capabilities": capabilities}).encode())
    assert form.payload == b'{"capabilities":{"extensions":[{"params":{"a":2.0,"b":0.5},"required":false,"uri":"u"}]}}'


def test_fields_of_the_wrong_type_stay_as_they_are():
    assert payloads({"skills": "all", "provider": 1}) == ['{"provider":1,"skills":"all"}']


def test_a_number_beyond_a_double_has_no_form():
    with pytest.raises(ValueError, match="inf"):
        forms_of(b'{"name":1e999}')
