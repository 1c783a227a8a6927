"""`weigh` against the memory that translation really takes."""

import tracemalloc

import pytest

from gateway.protocol import sse
from gateway.protocol.dialects import V0_3, V0_3_REST, V1_0
from gateway.protocol.dialects.shapes import Reading
from gateway.protocol.jsontext import parse, weigh, write

SIZE = 200_000


def repeated(unit, size=SIZE):
    unit = unit.encode()
    return unit * (size // len(unit))


def part(key, content):
    return b'{"%b":%b}' % (key, content)


def string(start, unit="x"):
    return b'"%b%b"' % (repeated(unit), start.encode())


def array(unit):
    return b"[%b0]" % repeated(unit + ",")


STRINGS = {
    "ascii": string(""),
    "one emoji": string("😀"),
    "one escaped emoji": string(r"\ud83d\ude00"),
    "escaped emojis": string("", r"\ud83d\ude00"),
    "half an emoji": string(r"😀\ud83d"),
    "widening twice": b'"\xe6\xbc\xa2' + string("😀")[1:],
    "cjk": string("", "漢"),
    "lines": string("", r"line\n"),
    "line separators": string("\u2028", "\u0085"),
    "escaped line separators": string("", r"\u0085"),
}
ARRAYS = {unit: array(unit) for unit in ("0", "1.5", "1000", '"ab"', '"😀"', "[]", "[[0]]", "{}", '{"a":1.5}', "\n0")}
ARRAYS["keys"] = b"{%b}" % b",".join(b'"%x":1.5' % n for n in range(SIZE // 10))
PARTS = {
    **{f"text of {name}": part(b"text", value) for name, value in STRINGS.items()},
    **{f"url of {name}": part(b"url", value) for name, value in STRINGS.items()},
    **{f"data of {name}": part(b"data", value) for name, value in ARRAYS.items()},
    **{f"metadata of {name}": b'{"text":"","metadata":{"a":%b}}' % value for name, value in ARRAYS.items()},
    "base64": part(b"raw", string("", "QUJD")),
    "url-safe base64": part(b"raw", string("QQ", "-_-_")),
    **{unit: repeated(unit + ",", SIZE // 4)[:-1] for unit in ("{}", '{"data":1,"filename":"a"}', '{"raw":""}')},
}


def body_of(parts):
    return b'{"message":{"messageId":"m","role":"ROLE_AGENT","parts":[%b]}}' % parts


def peak_of(body, target, opened):
    """The encoder's buffer grows by half more than it needs, and pages that are never touched take no memory."""
    tracemalloc.start()
    try:
        event = V1_0.decode_event(parse(body, 100, True, keep_leaves=not opened), Reading(False, False, []))
        encoded = target.encode_event(event, [])
        written = write(encoded)
        del encoded
        sse.frame(written)
        return tracemalloc.get_traced_memory()[1] - len(written) // 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("opened", [False, True])
@pytest.mark.parametrize("name", PARTS)
def test_the_weight_is_no_less_than_the_peak(name, opened):
    for kind, target in ((bytes, V0_3), (bytearray, V0_3_REST)):
        body = kind(body_of(PARTS[name]))
        weight = weigh(body, opened=opened)
        assert peak_of(body, target, opened) <= weight


@pytest.mark.parametrize("name", ["text of one emoji", "text of half an emoji", "text of cjk", 'data of {"a":1.5}'])
def test_a_large_text_or_table_takes_about_twice_its_size(name):
    body = bytearray(body_of(PARTS[name]))
    assert weigh(body) < 2.1 * len(body)


def test_a_files_name_does_not_make_its_base64_wide():
    body = bytearray(body_of(b'{"filename":"%b","raw":%b}' % ("😀".encode(), string("", "QUJD"))))
    assert weigh(body) < 2.1 * len(body)


def test_punctuation_inside_a_string_is_no_value():
    body = write({"csv": 'a,"b",\\[{' * 50_000, "plain": "x," * 100_000})
    assert weigh(body) < 3.1 * len(body)
