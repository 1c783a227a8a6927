"""The rules of an outbox, which need no I/O."""

import random

import pytest

from gateway.protocol import jsontext, model
from gateway.push.outbox import MAX_WAITING, MAX_WAITING_BYTES, Outbox

RANK = {model.SUBMITTED: 0, model.WORKING: 1, model.INPUT_REQUIRED: 2, model.COMPLETED: 3}


def status(state, second):
    status = {"state": state, "timestamp": f"2027-01-01T00:00:{second:02}Z"}
    return "statusUpdate", {"taskId": "t", "contextId": "c", "status": status}


def chunk(size):
    return "artifactUpdate", {"taskId": "t", "artifact": {"artifactId": "a", "parts": [{"text": "x" * size}]}}


def add(outbox, event):
    if notification := outbox.take(event, 1, stands_alone=False):
        outbox.queue(notification)
    outbox.collapse(MAX_WAITING_BYTES)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_in_any_order_of_arrival_states_advance_the_bounds_hold_and_the_outcome_is_last(seed, whole):
    lot, outbox, told = random.Random(seed), Outbox(whole=whole), []
    events = [status(state, rank) for state, rank in RANK.items()] * 2
    events += [chunk(lot.choice([1] * 60 + [200_000, 600_000])) for _ in range(300)]
    for event in lot.sample(events, len(events)):
        add(outbox, event)
        assert len(outbox.waiting) <= MAX_WAITING and outbox.waiting_bytes <= MAX_WAITING_BYTES
        if lot.random() < 0.1 and outbox.waiting:
            told.append(outbox.waiting[0])
            outbox.remove(told[-1])
    ranks = [RANK[jsontext.decode(it.status)["state"]] for it in told + outbox.waiting]
    assert ranks == sorted(ranks) and ranks[-1] == RANK[model.COMPLETED]


def test_a_task_may_work_again_after_a_question():
    outbox = Outbox()
    for second, state in enumerate([model.WORKING, model.INPUT_REQUIRED, model.WORKING, model.COMPLETED]):
        add(outbox, status(state, second))
    assert len(outbox.waiting) == 4


def test_retries_begin_within_seconds_and_are_never_over_ten_minutes_apart():
    outbox, waits = Outbox(), []
    for _ in range(200):
        outbox.note_failure(0)
        waits.append(outbox.retry_at)
    assert sum(waits[:3]) <= 7 and 400 < max(waits) <= 600


def test_a_chunk_that_arrives_during_a_post_is_not_removed_with_it():
    outbox = Outbox(whole=True)
    add(outbox, chunk(1))
    [posted] = outbox.waiting
    add(outbox, chunk(1))
    outbox.remove(posted)
    assert len(outbox.waiting) == 1
