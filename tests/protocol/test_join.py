import json
import random
import tracemalloc

import pytest
from msgspec import Raw

from gateway.protocol import jsontext, model, sse
from gateway.protocol.dialects import V0_3, V1_0
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.join import MAX_ARTIFACTS, Seen
from gateway.protocol.spelling import spell
from gateway.protocol.streams import TEXT_MISSING, Closed, Phase, Snapshot, StreamRules
from tests.support.stories import Story

CUT = Closed(GatewayError(Problem.UPSTREAM_FAILED, "cut"))


def over_the_wire(rng, events, *, cut=False):
    """The events that arrive, spelled as any agent might, with or without leaves."""
    frames = (f"data: {json.dumps(it, ensure_ascii=rng.random() < 0.5)}\n\n".encode() for it in events)
    data = b"".join(frames)
    texts = sse.Parser(1 << 30).feed(data[: rng.randrange(len(data) * 5 // 4 + 1)] if cut else data)
    return [tuple(jsontext.parse(text, 20, keep_leaves=rng.random() < 0.5)) for text in texts]


def follow(rng, story, rules):
    """The caller's events, from an agent whose every connection is cut at a random byte."""
    happened, start, sent = 1, 1, story.streamed(1)
    yield from rules.take(over_the_wire(rng, story.events[:1]))
    while rules.phase is not Phase.DONE:
        if sent is not None:
            arrived = over_the_wire(rng, sent, cut=True)
            happened = max(happened, start + len(arrived))
            if any(body.get("final") for _, body in arrived):
                happened = len(story.events)
            yield from rules.take(arrived)
            if rules.phase is not Phase.BEHIND:
                yield from rules.take(Closed() if len(arrived) == len(sent) else CUT)
            sent = None
            continue
        happened = min(happened + rng.randrange(4), len(story.events))
        running = happened < len(story.events)
        live = running and rng.random() < 0.7
        lag = rng.randrange(4) if "lags" in story.habits and running and not live else 0
        [(_, task)] = over_the_wire(rng, [("task", story.stored(max(happened - lag, 1)))])
        yield from rules.take(Snapshot(task, [] if live else None))
        if rules.phase is Phase.JOINING:
            start = max(happened - (rng.randrange(4) if "repeats" in story.habits else 0), 1)
            sent = story.streamed(start, happened)


@pytest.mark.parametrize("caller", [V0_3, V1_0], ids=["0.3", "1.0"])
@pytest.mark.parametrize(("seeds", "large"), [(800, False), (8, True)], ids=["small", "large"])
def test_however_a_stream_is_cut_its_events_give_the_task(caller, seeds, large):
    failures = 0
    for seed in range(seeds):
        rng = random.Random(seed)
        story, shown, failed = Story(rng, large=large), [], False
        rules = StreamRules(caller, V1_0, subscription=False, continued=False, lost=[])
        try:
            for event in follow(rng, story, rules):
                shown.append(event)
        except GatewayError as error:
            assert error.message == TEXT_MISSING.message
            failed = True
        story.check(json.loads(jsontext.write(shown)), failed=failed)
        failures += failed
    assert large or 0 < failures < seeds / 5


def task(*parts, state=model.WORKING, **more):
    artifacts = [{"artifactId": "a", "parts": list(parts)}]
    return {"id": "t", "contextId": "c", "status": {"state": state}, "artifacts": artifacts, **more}


def having(task):
    seen = Seen()
    seen.note_task(task)
    return seen


@pytest.mark.parametrize(
    ("now", "append", "parts"),
    [
        ([{"text": "ab"}, {"text": "c"}], True, [{"text": "c"}]),
        ([{"text": "a"}, {"text": "bé"}, {"data": 1}], True, [{"text": "é"}, {"data": 1}]),
        ([{"text": "b"}], False, [{"text": "b"}]),
        ([{"text": "ba"}], False, [{"text": "ba"}]),
        ([{"text": "bac"}], False, [{"text": "bac"}]),
        ([{"data": "ab"}], False, [{"data": "ab"}]),
    ],
)
def test_a_snapshot_gives_the_rest_of_an_artifact_or_replaces_it(now, append, parts):
    [(_, update)] = having(task({"text": "ab"})).advance(task(*now))
    assert (update["append"], update["artifact"]["parts"], update["lastChunk"]) == (append, parts, False)


def test_the_same_snapshot_gives_nothing_whatever_its_timestamp_or_order_of_keys():
    seen = having(task({"data": {"a": 1, "b": 2}}, metadata={"a": 1, "b": 2}))
    now = task({"data": {"b": 2, "a": 1}}, {"text": ""}, metadata={"b": 2, "a": 1})
    now["status"]["timestamp"] = "2026-01-01T00:00:00Z"
    assert seen.advance(now) == []


def test_chunks_of_an_artifact_that_began_in_an_earlier_turn_are_no_start_of_it():
    seen = having(task() | {"artifacts": []})
    seen.note_missed_start(chunk := {"artifactId": "a", "parts": [{"text": "a"}]})
    seen.note_artifact(chunk, append=True)
    [(_, update)] = seen.advance(task({"text": "aa"}))
    assert (update["append"], update["artifact"]["parts"]) == (False, [{"text": "aa"}])


def test_a_status_message_that_the_history_holds_too_is_given_once():
    message = {"messageId": "m", "role": model.AGENT, "parts": []}
    status = {"state": model.WORKING, "message": message}
    [(_, update)] = having(task()).advance(task(history=[message], status=status))
    assert update["status"] == status


@pytest.mark.parametrize("count", [1, 20_000])
@pytest.mark.parametrize("text", ["plain", 'é😀/\\u0041"\n'])
def test_a_leaf_is_spelled_like_its_value(text, count):
    for value in (text * count, {"z": [text] * count, "a": 1}):
        assert spell(Raw(json.dumps(value, indent=1).replace("/", "\\/"))) == spell(value)


def test_what_is_kept_does_not_grow_with_what_has_passed():
    seen = Seen()
    tracemalloc.start()
    try:
        for number in range(3000):
            parts = [{"text": f"{number:01000}"}]
            message = {"messageId": str(number), "role": model.AGENT, "parts": parts}
            seen.note_artifact({"artifactId": "a", "parts": parts}, append=number > 0)
            seen.note_status({"state": model.WORKING, "message": message})
        assert tracemalloc.get_traced_memory()[0] < 20_000
    finally:
        tracemalloc.stop()


def test_past_the_bound_an_artifact_is_given_whole_again():
    many = task() | {"artifacts": [{"artifactId": str(it), "parts": []} for it in range(MAX_ARTIFACTS + 1)]}
    assert [body["artifact"]["artifactId"] for _, body in having(many).advance(many)] == [str(MAX_ARTIFACTS)]


@pytest.mark.parametrize("name", ["a", ""])
def test_stored_artifacts_that_share_an_id_count_as_one(name):
    def stored(*texts):
        return task() | {"artifacts": [{"artifactId": name, "parts": [{"text": it}]} for it in texts]}

    seen = having(stored("one ", "two "))
    assert seen.advance(stored("one ", "two ")) == []
    [(_, update)] = seen.advance(stored("one ", "two ", "three"))
    assert (update["append"], update["artifact"]["parts"]) == (True, [{"text": "three"}])
