from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.protocol.sse import EventTooLarge, Parser, frame


def read(chunks, limit=1000):
    parser, events = Parser(limit), []
    for chunk in chunks:
        for event in parser.feed(chunk):
            if isinstance(event, EventTooLarge):
                return [*events, "too large"]
            events.append(bytes(event))
    return events


@pytest.mark.parametrize(
    ("text", "events"),
    [
        (b"data: a\n\ndata:b\r\rdata:  c\r\n\r\n", [b"a", b"b", b" c"]),
        (b"\xef\xbb\xbfdata: a\n\n\xef\xbb\xbfdata: b\n\n", [b"a"]),
        (b": note\nid: 1\nevent: error\nretry: 5\ndata: a\ndata\ndata: b\n\n", [b"a\n\nb"]),
        (b"data:\n\n\n\ndatum: a\n\ndata : a\n\n", []),
        (b"event: Ping\ndata: {}\n\ndata: a\n\n", [b"a"]),
        (b"data: whole\n\ndata: cut off\n", [b"whole"]),
    ],
)
def test_events_are_framed_as_the_standard_says(text, events):
    assert read([text]) == events


@given(
    st.lists(st.sampled_from([b"data:", b"data", b" ", b"x", b"yyyyyy", b":", b"\r", b"\n", b"\n\n", b"\xef\xbb\xbf"])),
    st.lists(st.integers(0, 120)),
    st.sampled_from([12, 1000]),
)
def test_chunk_boundaries_never_change_a_stream(pieces, cuts, limit):
    text = b"".join(pieces) + b"\n"
    chunks = [text[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    assert read(chunks, limit) == read([text], limit) == read([bytes([byte]) for byte in text], limit)


def test_events_before_one_that_is_too_large_are_kept():
    assert read([b"data: a\n\ndata: " + b"x" * 30], 20) == [b"a", "too large"]
    assert read([b"data: a\n\n" + b"data: xxxxx\n" * 5], 20) == [b"a", "too large"]


def test_a_frame_is_one_line_for_every_client():
    assert frame('"a\u2028b\u2029c\u0085é"'.encode()) == 'data: "a\\u2028b\\u2029c\\u0085é"\n\n'.encode()
    assert frame('"ü"'.encode()) == 'data: "ü"\n\n'.encode()
    assert frame(b"{}") == b"data: {}\n\n"
