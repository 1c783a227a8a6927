"""Reading and writing the count in W3C baggage."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.baggage import get_all
from opentelemetry.baggage.propagation import W3CBaggagePropagator

from gateway.core.hops import next_hop


@pytest.mark.parametrize(
    ("headers", "hops", "others"),
    [
        ([], 0, ""),
        ([""], 0, ""),
        (["a=1"], 0, ",a=1"),
        (["a=1,a2a-hops=3,b=2"], 3, ",a=1,b=2"),
        (["a=1", "b=2, a2a-hops=3"], 3, ",a=1,b=2"),
        (["a = 1 ; p=q ,\ta2a-hops\t= 3 ; ttl=9;x , b=%20=="], 3, ",a = 1 ; p=q,b=%20=="),
        (["a2a-hops=2,a2a-hops=7", "a2a-hops=x,a2a-hops=0"], 7, ""),
        (["a2a-hops=%31%32"], 12, ""),
        (["a2a-hops=" + "0" * 5000 + "4"], 4, ""),
        (["a2a-hops=" + "9" * 5000], 9_999_999, ""),
        (["A2A-Hops=5,my-a2a-hops=5,a=1;a2a-hops=5"], 0, ",A2A-Hops=5,my-a2a-hops=5,a=1;a2a-hops=5"),
        ([",, ,nothing,=1,é=1,a=\x01,b=\udc80,c=,a2a-hops=2"], 2, ",c="),
        *(([f"a2a-hops={it}"], 0, "") for it in ("", "-3", "+3", "1.5", "1e3", "1_0", "many", "²", "%ff", "3 4")),
    ],
)
def test_the_count_is_read_and_written_first(headers, hops, others):
    assert next_hop(headers) == (hops, f"a2a-hops={hops + 1}{others}")


def test_configured_members_come_before_the_callers_and_replace_those_with_their_key():
    assert next_hop(["team=red,t%65am =red,b=1,a2a-hops=2"], "team=blue, c=2") == (2, "a2a-hops=3,team=blue,c=2,b=1")
    assert next_hop(["a2a-hops=2"], "a2a-hops=9") == (2, "a2a-hops=3")
    assert next_hop([f"k{n}=1" for n in range(100)], "team=blue")[1].startswith("a2a-hops=1,team=blue,k0=1")


def test_baggage_that_is_full_loses_whole_members_and_keeps_the_count():
    many = [f"k{n}=v" for n in range(180)]
    assert next_hop([*many, "a2a-hops=4"]) == (4, ",".join(["a2a-hops=5", *many[:63]]))
    exact = "a=" + "x" * (8192 - len("a2a-hops=5,a="))
    assert next_hop([exact, "b=1,a2a-hops=4"]) == (4, f"a2a-hops=5,{exact}")
    assert next_hop([f"{exact}x", "b=1,a2a-hops=4"]) == (4, "a2a-hops=5,b=1")
    assert next_hop(["a2a-hops=4,b=1", "c=" + "x" * 1_000_000]) == (4, "a2a-hops=5,b=1")


@given(st.lists(st.lists(st.sampled_from(["a2a-hops", *"=,; \t%7-é\n", "k=v", "x" * 3000])).map("".join)))
def test_opentelemetry_reads_the_count_whatever_came_in(headers):
    hops, onward = next_hop(headers)
    assert onward.isascii()
    assert onward.isprintable()
    assert len(onward) <= 8192
    assert get_all(W3CBaggagePropagator().extract({"baggage": onward}))["a2a-hops"] == str(hops + 1)
