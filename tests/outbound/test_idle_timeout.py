import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.outbound.idle_timeout import IdleTimeout

TRIP = 0.03


def allowed(learnt, *ages, now=0):
    return [age for age in ages if learnt.allows(age, TRIP, now)]


def test_before_anything_is_learnt_only_a_young_connection_is_used():
    assert allowed(IdleTimeout(), 0, 0.9, 1, 1.9, 4, 60) == [0, 0.9]


@pytest.mark.parametrize(
    ("header", "ages"),
    [
        ("timeout=5", [0.4, 0.9, 3.9]),
        ('max=100, Timeout = "5"', [0.4, 0.9, 3.9]),
        ("timeout=1", [0.4]),
        ("timeout=0", []),
        ("timeout=" + "9" * 5000, [0.4, 0.9, 3.9, 4.5, 60]),
        ("timeout=soon", [0.4, 0.9]),
        ("max=5", [0.4, 0.9]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_keep_alive_header_is_believed(header, ages):
    learnt = IdleTimeout()
    learnt.answered(0, header)
    assert allowed(learnt, 0.4, 0.9, 3.9, 4.5, 60, 65) == ages


def test_a_close_counts_for_more_than_the_header_and_the_header_for_more_than_a_survivor():
    learnt = IdleTimeout()
    learnt.answered(0, "timeout=30, max=100")
    learnt.lasted(60)
    assert allowed(learnt, 28, 30, 50) == [28]
    learnt.closed(5, 0)
    learnt.answered(0, "timeout=30, max=99")
    assert allowed(learnt, 3, 5, 28) == [3]


def test_a_timeout_that_changes_is_followed_both_ways():
    learnt = IdleTimeout()
    learnt.lasted(65)
    assert allowed(learnt, 3, 5, 60) == [3, 5, 60]
    learnt.closed(5, 0)
    assert allowed(learnt, 3, 5, 60) == [3]
    learnt.lasted(65)
    assert allowed(learnt, 3, 5, 60) == [3, 60], "another server of the origin may still close after 5 s"
    assert allowed(learnt, 3, 5, 60, now=601) == [3, 5, 60]


def test_a_restart_does_not_cost_a_busy_origin_its_connections():
    learnt = IdleTimeout()
    learnt.closed(0.001, 0)
    assert allowed(learnt, 0.04, 0.9) == [0.04]
    learnt.lasted(2)
    assert allowed(learnt, 0.04, 0.9) == [0.04, 0.9]


def test_each_call_that_an_old_connection_loses_ends_long_reuse_for_longer():
    learnt = IdleTimeout()
    learnt.lasted(65)
    learnt.unanswered(0.1, 0)
    assert allowed(learnt, 0.5, 10) == [0.5, 10]
    learnt.unanswered(20, 0)
    assert [allowed(learnt, 0.5, 10, now=now) for now in (299, 300)] == [[0.5], [0.5, 10]]
    learnt.answered(10, None)
    learnt.unanswered(20, 1000)
    assert [allowed(learnt, 10, now=now) for now in (2199, 2200)] == [[], [10]]
    learnt.answered(20, None)
    learnt.unanswered(20, 3000)
    assert allowed(learnt, 10, now=3300) == [10]


@given(
    timeout=st.floats(2, 120),
    trip=st.floats(0, 0.5),
    idles=st.lists(st.tuples(st.floats(0, 130), st.floats(0, 1)), max_size=30),
    share=st.floats(0, 1),
)
def test_no_request_arrives_after_the_timeout_of_a_server_that_sweeps_once_a_second(timeout, trip, idles, share):
    learnt = IdleTimeout()
    for now, (age, late) in enumerate(idles):
        if age < timeout + late:
            learnt.lasted(age)
        else:
            learnt.closed(timeout + late, now)
        assert not learnt.allows(timeout - trip + 0.001 + share, trip, now)
