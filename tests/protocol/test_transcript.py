import pytest

from gateway.protocol import model
from gateway.protocol.join import Seen
from gateway.protocol.transcript import Transcript

ASKED = {"messageId": "asked", "role": model.USER, "parts": []}


def pieces(text, *, shared=True):
    """A message for each word."""
    return [
        {"messageId": "m" if shared else f"m{index}", "role": model.AGENT, "parts": [{"text": word}]}
        for index, word in enumerate(text.split())
    ]


def task(history, current=None, state=model.WORKING):
    status = {"state": state} | ({"message": current} if current else {})
    return {"id": "t", "contextId": "c", "status": status, "history": history}


def having(messages, *, streamed=True):
    transcript = Transcript()
    for message in messages:
        transcript.note(message, streamed=streamed)
    return transcript


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("text", ["the cat sat on the mat and the dog sat on the rug", "ha " * 40])
def test_what_follows_the_callers_messages_is_found_by_position(text, shared):
    said = pieces(text, shared=shared)
    stored = task([ASKED, *said[:-1]], said[-1])
    for count in range(len(said) + 1):
        assert having(said[:count]).missing(stored) == said[count:]
        assert not having(said[:count]).may_lack_answer(stored)


def test_a_subscriber_keeps_its_position_over_turns():
    said = pieces("which city ha ha ha")
    assert having([*said[:2], ASKED, said[2]]).missing(task([ASKED, *said[:2], ASKED, *said[2:]])) == said[3:]


@pytest.mark.parametrize("text", ["ha ha ha ha", "ha ha ho ho"])
def test_a_subscriber_whose_task_shows_the_same_word_twice_gets_neither_again(text):
    said, transcript = pieces(text), Transcript()
    transcript.note_task(opening := task([ASKED, said[0]], said[1]))
    assert transcript.missing(opening) == []
    assert transcript.missing(task([ASKED, *said[:2]], said[2])) == [said[2]]
    transcript.note(said[2], streamed=False)
    assert transcript.missing(task([ASKED, *said])) == [said[3]]


def test_a_subscriber_of_an_agent_that_copies_each_message_into_the_history_keeps_its_position():
    said, transcript = pieces("ha ha ha", shared=False), Transcript()
    transcript.note_task(task([ASKED, said[0]], said[0]))
    transcript.note(said[1], streamed=True)
    assert transcript.missing(last := task([ASKED, *said], said[2])) == [said[2]]
    assert not transcript.may_lack_answer(last | {"status": {"state": model.COMPLETED}})


def test_a_new_turn_is_counted_from_its_start():
    transcript = having(pieces("which city"))
    transcript.begin_turn()
    transcript.note((said := pieces("ha ha ha"))[0], streamed=True)
    assert transcript.missing(task([ASKED, *pieces("so which city"), ASKED, *said])) == said[1:]


def test_in_a_trimmed_history_messages_are_found_by_their_own_ids():
    said = pieces("a a a a a", shared=False)
    assert having(said[:3]).missing(task(said[2:])) == said[3:]
    assert having(said[:1]).missing(task(said[3:])) == said[3:]


def test_a_history_that_lags_far_behind_repeats_nothing():
    said = pieces("a " * 40, shared=False)
    assert having(said).missing(task([ASKED, *said[:5]])) == []


def test_a_piece_is_not_shown_without_those_before_it():
    said = pieces("the cat sat on the mat")
    assert having(said[:2]).missing(task([], said[5])) == []
    assert having(said[:2], streamed=False).missing(task([], said[5])) == [said[5]]


def test_without_a_history_only_a_whole_last_message_makes_up_for_missed_ones():
    said, whole = pieces("the cat sat"), pieces("Done", shared=False)[0]
    verdicts = [having(said[:1]).may_lack_answer(task([], last)) for last in (None, said[2], whole)]
    assert verdicts == [True, True, False]
    assert not having(said[:1], streamed=False).may_lack_answer(task([]))


def test_a_status_whose_message_has_the_users_role_is_given_once():
    seen = Seen()
    seen.note_task(task([]))
    assert [len(seen.advance(task([], ASKED))) for _ in range(2)] == [1, 0]
