import pytest

from gateway.protocol import model
from gateway.protocol.dialects import V0_3, V1_0
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.losses import Loss
from gateway.protocol.model import AUTH_REQUIRED, COMPLETED, FAILED, INPUT_REQUIRED, SUBMITTED, WORKING
from gateway.protocol.streams import ENDED_EARLY, TEXT_MISSING, Closed, Phase, Snapshot, StreamRules

MESSAGE = ("message", {"messageId": "m", "role": model.AGENT, "parts": []})
CUT = Closed(GatewayError(Problem.UPSTREAM_FAILED, "The connection broke."))


def task(state, *texts, **more):
    artifacts = [{"artifactId": f"a{index}", "parts": [{"text": text}]} for index, text in enumerate(texts)]
    return "task", {"id": "t", "contextId": "c", "status": {"state": state}, "artifacts": artifacts, **more}


def status(state, **more):
    return "statusUpdate", {"status": {"state": state}, **more}


def chunk(text, append=True, artifact="a0"):
    return "artifactUpdate", {"artifact": {"artifactId": artifact, "parts": [{"text": text}]}, "append": append}


def said(text, **more):
    return "message", MESSAGE[1] | {"parts": [{"text": text}], **more}


def brief(event):
    kind, body = event
    if kind == "artifactUpdate":
        return ("+" if body["append"] else "=") + body["artifact"]["parts"][0]["text"]
    state = "" if kind == "message" else body["status"]["state"].removeprefix("TASK_STATE_").lower()
    return {"task": "task ", "message": "message"}.get(kind, "") + state + "!" * body.get("final", False)


def polled(event):
    return Snapshot(event[1])


def subscribed(event):
    return Snapshot(event[1], [])


def rules_for(caller=V1_0, upstream=V1_0, *, subscription=False, continued=False, lost=None):
    lost = [] if lost is None else lost
    return StreamRules(caller, upstream, subscription=subscription, continued=continued or subscription, lost=lost)


def run(caller, upstream, updates, *, broken=False, show=brief, **how):
    """What the caller gets. The connection closes after the last update, and then the task cannot be found again."""
    rules, seen = rules_for(caller, upstream, **how), []
    try:
        for update in updates:
            if isinstance(update, tuple):
                model.fill_ids(update, "t", "c")
            elif isinstance(update, Snapshot):
                assert rules.phase in (Phase.OPENING, Phase.BEHIND, Phase.CHECKING)
            seen += rules.take([update] if isinstance(update, tuple) else update)
        if rules.phase not in (Phase.BEHIND, Phase.DONE):
            seen += rules.take(CUT if broken else Closed())
        if rules.phase is Phase.CHECKING:
            seen += rules.take(Closed())
        if rules.phase is not Phase.DONE:
            raise ENDED_EARLY.copy()
    except GatewayError as error:
        return [*map(show, seen), "text missing" if error.message == TEXT_MISSING.message else error.code]
    return [*map(show, seen)]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([task(WORKING), status(INPUT_REQUIRED), status(WORKING)], ["task working", "input_required!"]),
        ([status(AUTH_REQUIRED), status(COMPLETED)], ["auth_required", "completed!"]),
        ([status(AUTH_REQUIRED)], ["auth_required", "auth_required!"]),
        ([task(COMPLETED, "x")], ["task completed", "completed!"]),
        ([task(WORKING), task(WORKING), task(COMPLETED, "x")], ["task working", "=x", "completed!"]),
        ([chunk("a"), chunk("b"), task(COMPLETED, "ab", "c")], ["=a", "+b", "=c", "completed!"]),
        ([chunk("a"), task(COMPLETED, "b")], ["=a", "=b", "completed!"]),
        ([MESSAGE], ["message"]),
        ([said("a"), said("b"), status(COMPLETED)], ["=ab", "completed!"]),
        ([status(WORKING), said("a"), said("b"), status(COMPLETED)], ["working", "=a", "+b", "completed!"]),
        ([task(WORKING), said("a")], ["task working", "=a", "working!"]),
        ([task(WORKING), said("a"), said("b")], ["task working", "=a", "+b", -32603]),
        ([task(WORKING), said("a", role=model.USER), status(COMPLETED)], ["task working", "working", "completed!"]),
        ([chunk("a"), task(COMPLETED, "ab")], ["=a", "+b", "completed!"]),
        ([task(WORKING)], ["task working", -32603]),
        ([], [-32006]),
    ],
)
def test_a_0_3_caller_gets_one_task_and_a_final_status(events, expected):
    assert run(V0_3, V1_0, events) == expected


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([chunk("a"), chunk("b"), status(COMPLETED)], ["task submitted", "=a", "+b", "completed!"]),
        ([task(WORKING), status(WORKING, final=True)], ["task working", "working!", -32603]),
        ([task(WORKING), status(INPUT_REQUIRED)], ["task working", "input_required"]),
        ([task(WORKING), task(COMPLETED), status(WORKING)], ["task working", "task completed"]),
        ([MESSAGE, MESSAGE], ["message"]),
        ([said("a"), status(COMPLETED)], ["task submitted", "=a", "completed!"]),
    ],
)
def test_a_1_0_caller_gets_a_task_first_and_no_invented_outcome(events, expected):
    assert run(V1_0, V0_3, events) == expected


def test_a_continued_task_goes_on_from_its_question_and_may_append():
    events = [task(INPUT_REQUIRED), chunk("a"), status(COMPLETED)]
    assert run(V0_3, V1_0, events, continued=True) == ["task input_required", "+a", "completed!"]
    assert run(V1_0, V1_0, [status(COMPLETED)], continued=True) == ["task working", "completed!"]


def test_a_subscription_to_a_waiting_task_ends_for_0_3_and_stays_open_for_1_0():
    updates = [subscribed(task(INPUT_REQUIRED)), status(WORKING), status(COMPLETED)]
    assert run(V0_3, V1_0, updates, subscription=True) == ["task input_required", "input_required!"]
    assert run(V1_0, V1_0, updates, subscription=True) == ["task input_required", "working", "completed!"]


def test_a_subscriber_who_has_each_chunk_once_gets_no_repair():
    updates = [subscribed(task(WORKING, "a")), chunk("b"), chunk("c"), status(COMPLETED), Closed()]
    for stored in (task(COMPLETED, "abc"), task(WORKING, "ab")):
        seen = run(V1_0, V1_0, [*updates, polled(stored)], subscription=True)
        assert seen == ["task working", "+b", "+c", "completed!"]


def test_messages_outside_a_task_become_one():
    file = {"url": "https://files.example/a"}
    events = [said("", metadata={"a": 1}), said("Hel"), said("lo", metadata={"b": 2}), said("", parts=[file, file])]
    rules = rules_for()
    assert rules.take([*events, said("!")]) == []
    whole = said("", parts=[{"text": "Hello"}, file, file, {"text": "!"}], metadata={"a": 1, "b": 2})
    assert rules.take(Closed()) == [whole]
    assert run(V1_0, V1_0, events, broken=True) == [-32603]


def test_a_message_before_the_task_is_kept_in_it():
    for opening, field in ((task(COMPLETED), "artifacts"), (task(COMPLETED, "x"), "history")):
        [(_, shown)] = rules_for().take([said("hello"), opening])
        assert shown[field][0]["parts"] == [{"text": "hello"}]


def test_silence_before_any_task_is_told_as_a_timeout():
    with pytest.raises(GatewayError, match="silent"):
        rules_for().take(Closed(GatewayError(Problem.UPSTREAM_TIMEOUT, "It fell silent.")))


def test_the_question_that_was_answered_is_no_outcome_of_a_poll():
    again = task(INPUT_REQUIRED, "a", status={"state": INPUT_REQUIRED, "timestamp": "later"})
    updates = [task(INPUT_REQUIRED), CUT, polled(task(INPUT_REQUIRED, "a"))]
    assert run(V0_3, V1_0, updates, continued=True) == ["task input_required", "=a", -32603]
    assert run(V0_3, V1_0, [*updates, polled(again)], continued=True)[1:] == ["=a", "input_required!"]


def test_chunks_that_follow_a_snapshot_are_compared_with_the_task_before_the_last_status():
    updates = [subscribed(task(WORKING, "a")), chunk("c"), status(COMPLETED, metadata={"tokens": 3}), Closed()]
    updates.append(polled(task(COMPLETED, "abc")))
    assert run(V1_0, V1_0, updates, subscription=True) == ["task working", "+c", "=abc", "completed!"]
    assert run(V1_0, V1_0, updates, subscription=True, show=lambda it: it[1].get("metadata"))[-1] == {"tokens": 3}


def test_a_send_that_is_answered_by_a_settled_task_ends_with_it():
    seen = run(V0_3, V1_0, [polled(task(INPUT_REQUIRED))], continued=True)
    assert seen == ["task input_required", "input_required!"]


def test_a_1_0_subscription_to_a_finished_task_is_refused_and_a_0_3_one_gets_the_task():
    assert run(V1_0, V0_3, [polled(task(COMPLETED))], subscription=True) == [-32004]
    assert run(V0_3, V0_3, [polled(task(COMPLETED))], subscription=True) == ["task completed", "completed!"]


def test_a_polled_subscription_ends_at_a_question():
    assert run(V1_0, V0_3, [polled(task(INPUT_REQUIRED))], subscription=True) == ["task input_required"]


def test_a_second_task_keeps_its_metadata_and_counts_its_history_as_lost():
    rules = rules_for(V0_3, lost=(lost := []))
    rules.take([task(SUBMITTED)])
    ((_, update),) = rules.take([task(SUBMITTED, metadata={"a": 1}, history=[MESSAGE[1]])])
    assert (update["metadata"], lost) == ({"a": 1}, [Loss.LATER_HISTORY])


def test_past_the_bound_on_artifacts_no_flag_is_cleared():
    seen = run(V1_0, V0_3, [chunk("x", artifact=str(index)) for index in range(10_002)])
    assert seen[-4:-1] == ["=x", "+x", "+x"]


def test_a_broken_stream_has_no_outcome_unless_one_was_told():
    assert run(V0_3, V1_0, [task(INPUT_REQUIRED)], continued=True, broken=True) == ["task input_required", -32603]
    assert run(V0_3, V1_0, [task(INPUT_REQUIRED)], continued=True) == ["task input_required", "input_required!"]
    assert run(V1_0, V0_3, [task(WORKING), MESSAGE], broken=True) == ["task working", "=", -32603]
    asked = [task(WORKING), status(INPUT_REQUIRED), CUT, polled(task(INPUT_REQUIRED))]
    assert run(V1_0, V1_0, asked, continued=True) == ["task working", "input_required"]


@pytest.mark.parametrize("where", ["artifact", "part"])
def test_citations_that_only_the_second_task_has_are_new(where):
    last = task(COMPLETED, "hi")
    artifact = last[1]["artifacts"][0]
    (artifact if where == "artifact" else artifact["parts"][0])["metadata"] = {"citations": [1]}
    assert run(V0_3, V1_0, [chunk("hi"), last]) == ["=hi", "=hi", "completed!"]


def test_after_a_join_only_the_snapshots_own_status_is_held_back():
    """Agents that give no timestamps report progress in the metadata of equal statuses."""
    rules = rules_for(subscription=True)
    rules.take(subscribed(task(WORKING)))
    assert rules.take([status(WORKING)]) == []
    progress = [status(WORKING, metadata={"percent": percent}) for percent in (10, 20)]
    assert rules.take(progress) == progress


@pytest.mark.parametrize("repeats", [0, 1, 2])
def test_a_chunk_that_the_snapshot_may_hold_is_taken_from_the_next_snapshot(repeats):
    updates = [task(WORKING), chunk("ha", append=False), CUT, subscribed(task(WORKING, "haha"))]
    updates += [chunk("ha") for _ in range(repeats + 1)]
    updates += [subscribed(task(WORKING, "hahaha")), chunk("!"), chunk("!"), status(COMPLETED)]
    assert run(V1_0, V1_0, updates)[1:] == ["=ha", "+ha", "+ha", "+!", "+!", "completed!"]


@pytest.mark.parametrize(
    ("first", "trusted"),
    [
        (chunk("new"), True),
        (chunk("old", append=False, artifact="another"), True),
        (said("new", messageId="another"), True),
        (task(COMPLETED, "old"), True),
        (chunk("ol"), False),
        (chunk("new", append=False), False),
        (chunk("new", artifact="a1"), False),
        (chunk("new", artifact="unstored"), False),
        (said("new"), False),
        (task(SUBMITTED), False),
    ],
)
def test_a_subscription_is_read_on_only_if_its_first_event_is_certainly_new(first, trusted):
    rules = rules_for(subscription=True)
    rules.take(subscribed(task(WORKING, "old", "too large to keep" * 2000, history=[MESSAGE[1]])))
    assert (bool(rules.take([first])), rules.phase is not Phase.BEHIND) == (trusted, trusted)


@pytest.mark.parametrize(
    ("stored", "ending"),
    [
        (task(COMPLETED), ["text missing"]),
        (task(INPUT_REQUIRED), ["text missing"]),
        (task(COMPLETED, "a"), ["text missing"]),
        (task(FAILED), ["failed!"]),
        (task(COMPLETED, "x"), ["=x", "completed!"]),
        (task(COMPLETED, "abcd"), ["+cd", "completed!"]),
    ],
)
def test_a_store_that_lacks_what_the_caller_holds_is_waited_for_and_then_is_an_error(stored, ending):
    updates = [task(WORKING), chunk("a"), chunk("b"), CUT, subscribed(task(WORKING)), chunk("d")]
    assert run(V1_0, V1_0, [*updates, polled(task(WORKING, "a")), polled(stored)])[1:] == ["=a", "+b", *ending]


def test_an_artifact_that_only_polls_have_shown_may_shrink_or_go():
    polls = [polled(task(WORKING, "a", "x")), polled(task(WORKING, "ab")), polled(task(COMPLETED, "a"))]
    assert run(V0_3, V0_3, polls, subscription=True) == ["task working", "+b", "=a", "completed!"]


def test_a_chunk_whose_start_was_missed_is_not_shown_and_must_be_stored():
    updates = [task(WORKING), CUT, subscribed(task(WORKING)), chunk("b")]
    assert run(V1_0, V1_0, [*updates, polled(task(COMPLETED, "ab"))])[1:] == ["=ab", "completed!"]
    assert run(V1_0, V1_0, [*updates, polled(task(COMPLETED))])[1:] == ["text missing"]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([task(WORKING), status(COMPLETED), chunk("a"), chunk("b")], ["=a", "+b", "completed!"]),
        ([task(COMPLETED), chunk("a")], ["=a", "completed!"]),
        ([task(WORKING), status(COMPLETED), task(COMPLETED, "a")], ["=a", "completed!"]),
        ([task(WORKING), status(COMPLETED), said("a"), said("b")], ["=a", "+b", "completed!"]),
        ([task(WORKING), chunk("a"), status(COMPLETED), said("a")], ["=a", "completed!"]),
        ([task(WORKING), status(COMPLETED), status(FAILED)], ["completed!"]),
        ([task(WORKING), status(COMPLETED), CUT, polled(task(COMPLETED, "a"))], ["=a", "completed!"]),
    ],
)
@pytest.mark.parametrize("caller", [V0_3, V1_0], ids=["0.3", "1.0"])
def test_an_answer_that_is_written_after_the_last_status_comes_before_it(caller, events, expected):
    assert run(caller, V1_0, events)[1:] == expected


def test_a_task_after_the_last_status_neither_repeats_nor_shortens_the_answer():
    named = task(COMPLETED, "ab")
    named[1]["artifacts"][0]["name"] = "answer"
    for late, extra in ((named, ["+"]), (task(COMPLETED, "a"), [])):
        seen = run(V1_0, V1_0, [task(WORKING), chunk("a"), chunk("b"), status(COMPLETED), late])
        assert seen[1:] == ["=a", "+b", *extra, "completed!"]


def test_a_store_that_still_shows_the_question_does_not_undo_the_outcome():
    updates = [subscribed(task(INPUT_REQUIRED)), status(COMPLETED), Closed(), polled(task(INPUT_REQUIRED))]
    assert run(V1_0, V1_0, updates, subscription=True) == ["task input_required", "completed!"]


@pytest.mark.parametrize(
    ("last_chunk", "stored", "ending"),
    [(True, "ab", "completed!"), (True, "abc", "text missing"), (False, "ab", "text missing")],
)
@pytest.mark.parametrize("tokens", [[], ["a", "b"]])
def test_a_whole_artifact_may_be_stored_as_the_last_message(tokens, last_chunk, stored, ending):
    """As LangGraph does, after it has streamed the model's tokens as status messages."""
    pieces = [("statusUpdate", {"status": {"state": WORKING, "message": said(it)[1]}}) for it in tokens]
    answer = "artifactUpdate", chunk("ab", append=False)[1] | {"lastChunk": last_chunk}
    snapshot = task(COMPLETED, history=[said(stored, messageId="stored")[1]])
    seen = run(V1_0, V1_0, [task(WORKING), *pieces, answer, CUT, polled(snapshot)])
    assert seen[1 + len(tokens) :] == ["=ab", ending]
