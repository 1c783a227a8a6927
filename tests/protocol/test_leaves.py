import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from gateway.protocol.dialects import V0_3, V0_3_REST, V1_0
from gateway.protocol.dialects.shapes import Reading, Unreadable
from gateway.protocol.jsontext import BadJson, BadSyntax, TooDeep, parse, write
from gateway.protocol.leaves import LARGE, find_large, only_member
from tests.support.strategies import json_values

LONG = "x" * LARGE
DIALECTS = (V1_0, V0_3, V0_3_REST)


def lazily(text, nesting=50, mend=False):
    return parse(text, nesting, mend, keep_leaves=True)


@given(json_values, st.sampled_from([None, 1]), st.booleans(), st.integers(0, 3))
def test_leaves_hold_what_a_whole_parse_gives(value, indent, escaped, shift):
    tricky = "x" * shift + '\\"]}😀' * (LARGE // 8)
    document = {"a": value, 'b"data': [LONG], "parts": [{"data": [value, tricky, value]}, {"text": tricky}, value]}
    text = json.dumps(document, indent=indent, ensure_ascii=escaped).encode()
    parsed = lazily(text)
    assert type(parsed["parts"][0]["data"]) is type(parsed["parts"][1]["text"]) is Raw
    assert b"\n" not in write(parsed)
    assert json.loads(write(parsed)) == document
    assert parse(write(parsed), 50) == parse(text, 50)


@pytest.mark.parametrize("data", [LONG, [LONG], {"a": LONG}, {"value": LONG}, {"data": [LONG]}, {"data": 1, "b": LONG}])
@pytest.mark.parametrize("source", DIALECTS)
@pytest.mark.parametrize("target", DIALECTS)
def test_a_leaf_is_translated_as_its_value_is(source, target, data):
    parts = [{"data": data, "mediaType": "a/b"}, {"text": LONG}, {"raw": LONG + "QQ==", "filename": "a"}]
    event = "message", {"messageId": "m", "role": "ROLE_AGENT", "parts": parts}
    read = source.decode_event(lazily(write(source.encode_event(event, []))), Reading(True, False, []))
    assert type(read[1]["parts"][0]["data"]) is type(read[1]["parts"][2]["raw"]) is Raw
    assert json.loads(write(target.encode_event(read, []))) == target.encode_event(event, [])


@pytest.mark.parametrize(
    ("end", "standard"),
    [(rb"\/w==", "/w=="), (rb"QU\nJD", "QUJD"), (b"-w", "+w=="), (b"Q", None), (b"QQ==QUJD", None), (b"Q.JD", None)],
)
def test_a_large_file_in_any_other_spelling_is_mended_or_refused(end, standard):
    message = lazily(b'{"messageId":"m","role":"user","parts":[{"raw":"%b%b"}]}' % (LONG.encode(), end))
    if standard:
        assert V1_0.decode_event(message, Reading(True, False, []))[1]["parts"] == [{"raw": LONG + standard}]
    else:
        with pytest.raises(Unreadable, match="must be base64"):
            V1_0.decode_event(message, Reading(True, False, []))


@pytest.mark.parametrize("raw", [b'"text":"%b","raw":1.5', b'"raw":"%b\n"', b'"text":"%b\n"'])
def test_neither_a_number_nor_a_broken_string_passes_for_a_leaf(raw):
    text = b'{"messageId":"m","role":"user","parts":[{%b}]}' % (raw % LONG.encode())
    with pytest.raises((Unreadable, BadSyntax), match=r"must be a string|not valid JSON"):
        V1_0.decode_event(lazily(text), Reading(True, False, []))


def test_only_a_leaf_with_one_key_is_unwrapped():
    assert only_member(Raw(b'{"value":[1]}'), "value") == (Raw(b"[1]"),)
    assert only_member(Raw(b'{"value":1,"b":2}'), "value") == only_member(Raw(b"1.5"), "value") == ()


@pytest.mark.parametrize("before", [b"", b'"%b",' % LONG.encode()], ids=["deep first", "deep last"])
def test_the_nesting_bound_counts_the_levels_inside_a_leaf(before):
    text = b'[{"data":[%b[[[]]],"[[[[%b"]}]' % (before, LONG.encode())
    assert write(lazily(text, 6)) == text
    with pytest.raises(TooDeep):
        lazily(text, 5)


def test_the_nesting_bound_holds_around_a_leaf():
    with pytest.raises(TooDeep):
        lazily(write({"text": LONG, "a": [[[]]]}), 3)
    with pytest.raises(TooDeep):
        lazily(b'{"data":%b%b}' % (b"[" * LARGE, b"]" * LARGE))


@pytest.mark.parametrize("flaw", [b'"\xff"', b'"\xed\xa0\x80"', b"01", b"1,", b'"\\x"', b'"\n"', b"NaN", b"[", b'"'])
def test_a_leaf_is_checked_like_any_json(flaw):
    with pytest.raises(BadJson):
        lazily(b'{"data":["%b",%b]}' % (LONG.encode(), flaw))


def test_half_an_emoji_in_a_leaf_is_refused_or_mended():
    text = b'\xef\xbb\xbf{"text":"%b\\ud83d"}' % LONG.encode()
    with pytest.raises(BadSyntax):
        lazily(text)
    assert json.loads(write(lazily(text, mend=True))) == {"text": LONG + "\ufffd"}


def test_of_two_keys_with_one_name_only_the_last_is_passed_on():
    assert write(lazily(b'{"text":"%b","text":"b","n":0.10}' % LONG.encode())) == b'{"text":"b","n":0.10}'


@pytest.mark.parametrize("error", [{"error": {"data": [LONG]}}, {"data": [LONG], "code": -32603}])
def test_an_error_is_decoded_whole(error):
    assert lazily(write(error)) == error


def test_the_search_for_leaves_is_bounded():
    assert find_large(write([*[{"text": ""}] * 10_000, {"text": LONG}])) == []
