"""What counts as a running task's progress, on a clock that the test moves."""

import pytest

from gateway.core import progress
from gateway.protocol import model
from gateway.telemetry.call import CallReport

WORKING = "statusUpdate", {"status": {"state": model.WORKING}}
SAYS = "statusUpdate", {"status": {"state": model.WORKING, "message": {"messageId": "m"}}}
CHUNK = "artifactUpdate", {}


def task(text="", state=model.WORKING):
    return "task", {"status": {"state": state}, "artifacts": [{"parts": [{"text": text}]}]}


@pytest.mark.parametrize(
    ("events", "wanted"),
    [
        ({1: task(state=model.COMPLETED)}, (0, 0)),
        ({1: ("message", {})}, (0, 0)),
        ({1: task(), 1.5: SAYS, 5: WORKING}, (1, 0)),
        ({1: task(), 5: SAYS, 9: WORKING}, (1, 5)),
        ({1: task(), 1.5: CHUNK, 9: task("as a resumed stream finds it")}, (1, 1.5)),
        ({1: task(state=model.SUBMITTED), 5: task(), 9: task()}, (1, 0)),
        ({1: task(), 5: task("more"), 9: task("more")}, (1, 5)),
    ],
)
def test_only_new_content_after_the_acknowledgement_is_progress(monkeypatch, events, wanted):
    report, content = CallReport("r", 0), None
    for now, event in events.items():
        monkeypatch.setattr(progress, "monotonic", lambda now=now: now)
        content = progress.note_progress(report, event, content)
    assert (report.acknowledged, report.progressed) == wanted
