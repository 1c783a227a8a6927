import re
from urllib.parse import unquote

from hypothesis import given
from hypothesis import strategies as st

from gateway.auth.identity import identity_headers, owner_of


def test_stored_owner_digests_never_change():
    assert owner_of("https://id.example.com", "alice").hex() == "0b266e1086b32920"
    assert owner_of("https://id.example.com", "zoë").hex() == "62693fa71b0a48d5"


def test_an_issuer_and_a_subject_cannot_trade_characters():
    assert owner_of("a", "bc") != owner_of("ab", "c")
    assert owner_of('a","b', "c") != owner_of("a", 'b","c')


def test_ordinary_names_are_sent_as_they_are_and_others_are_percent_encoded():
    assert identity_headers("auth0|ann@example.com", "") == {"X-Gateway-Caller": "auth0|ann@example.com"}
    assert identity_headers("zoë 5%", "a\r\nb") == {
        "X-Gateway-Caller": "zo%C3%AB%205%25",
        "X-Gateway-Client": "a%0D%0Ab",
    }


@given(st.text(min_size=1), st.integers(0, 300))
def test_any_name_gives_a_bounded_printable_header_of_its_own(name, padding):
    name = "x" * padding + name
    value = identity_headers(name, "")["X-Gateway-Caller"]
    assert re.fullmatch(r"[!-~]{1,256}", value)
    assert len(value) == 256 or unquote(value) == name
    assert value != identity_headers(name + "x", "")["X-Gateway-Caller"]


def test_nobody_can_take_the_shortened_name_of_another():
    shortened = identity_headers("x" * 999, "")
    assert identity_headers(shortened["X-Gateway-Caller"], "") != shortened
