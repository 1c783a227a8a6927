"""`decide` over its whole table. In a row, M is the caller's, O is another's, N is nobody's, and * is each of them."""

import itertools
import uuid

import pytest

from gateway.isolation import ids
from gateway.isolation.keys import Key, Owner
from gateway.isolation.rules import Choice, Named, decide
from gateway.protocol.errors import GatewayError

OWNERS = {"M": Owner.MINE, "O": Owner.OTHER, "N": Owner.NOBODY}
DERIVED = ids.derive(b"caller", "name")
RANDOM = "0b5e7a10-2c3d-4e5f-8a9b-0c1d2e3f4a5b"
SENT = "1"
# The owners of: the context as it was named, the derived context, and the derived id's name. Then the result without
# `adopt`, and with it.
CONTEXTS = [
    ("*M*", "derived", "derived"),
    ("MN*", "as named", "as named"),
    ("MO*", "as named", "as named"),
    ("NNM", "derived", "adopted"),
    ("NNN", "derived", "adopted"),
    ("NNO", "refused", "adopted"),
    ("NO*", "refused", "adopted"),
    ("ONM", "derived", "derived"),
    ("ONN", "derived", "derived"),
    ("ONO", "refused", "refused"),
    ("OO*", "refused", "refused"),
]


def expand(row):
    return ["".join(it) for it in itertools.product(*(OWNERS if letter == "*" else letter for letter in row))]


def outcome(name, letters, *, adopt, message):
    keys = Key("context", name), Key("context", DERIVED), Key("name", DERIVED)
    owners = dict(zip(keys, map(OWNERS.get, letters), strict=True))
    try:
        decision = decide(Named(b"caller", [], Choice(name, DERIVED), message), owners, adopt=adopt)
    except GatewayError as error:
        assert error.code == -32602
        return "refused"
    results = {(DERIVED, ()): "derived", (name, ()): "as named", (name, (keys[0],)): "adopted"}
    return results[decision.context_id, tuple(decision.adoptions)]


def test_the_table_of_contexts_has_each_case_once():
    assert sorted(it for row, *_ in CONTEXTS for it in expand(row)) == sorted(expand("***"))


@pytest.mark.parametrize(("row", "usual", "adopting"), CONTEXTS)
def test_a_context(row, usual, adopting):
    copied = ids.derive(b"another", "name")
    for letters in expand(row):
        assert outcome("name", letters, adopt=False, message=SENT) == usual
        assert outcome("name", letters, adopt=False, message=None) == usual
        assert outcome("name", letters, adopt=True, message=SENT) == adopting
        assert outcome("name", letters, adopt=True, message=None) == adopting.replace("adopted", "as named")
        assert outcome(copied, letters, adopt=True, message=SENT) == usual, "a derived id is never adopted"


@pytest.mark.parametrize("adopt", [False, True])
@pytest.mark.parametrize("letters", expand("**"))
def test_a_task_and_one_that_it_refers_to(letters, adopt):
    owners = {Key("task", name): OWNERS[letter] for name, letter in zip("ab", letters, strict=True)}
    named = Named(b"caller", ["a", "b"], None, None)
    if letters == "MM" or (adopt and letters in ("MN", "NM", "NN")):
        assert decide(named, owners, adopt=adopt).adoptions == [it for it in owners if owners[it] is Owner.NOBODY]
    else:
        with pytest.raises(GatewayError, match=r"^Task not found\.$"):
            decide(named, owners, adopt=adopt)


@pytest.mark.parametrize("adopt", [False, True])
@pytest.mark.parametrize("letter", OWNERS)
@pytest.mark.parametrize(
    ("name", "is_random"),
    [
        *((it, True) for it in (RANDOM, RANDOM.upper(), RANDOM.replace("-", ""))),
        *((it, False) for it in ("1", "msg-1", f"msg-{RANDOM}", f"{RANDOM}\n", str(uuid.UUID(int=1)))),
        *((it, False) for it in (str(uuid.uuid5(uuid.NAMESPACE_DNS, "a")), DERIVED, DERIVED.upper().replace("-", ""))),
    ],
)
def test_a_message_id_passes_only_if_it_is_random_and_the_callers(name, is_random, letter, adopt):
    decision = decide(Named(b"caller", [], None, name), {Key("message", name): OWNERS[letter]}, adopt=adopt)
    assert decision.message_id == (name if is_random and letter == "M" else ids.derive(b"caller", name))
