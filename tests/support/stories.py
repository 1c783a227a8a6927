"""Random lives of a task, as 1.0 events, and what they add up to. It shares no code with the gateway's join."""

import copy

TEXTS = ["", "a", "a", "ab", " ", "é", "😀", '"', "\\", "\\u0041", "/", "\n", "\u2028", "\x01"]
COMPLETED = "TASK_STATE_COMPLETED"
ENDINGS = [COMPLETED, "TASK_STATE_FAILED", "TASK_STATE_INPUT_REQUIRED"]
# What agents on released SDKs do. With the last two, the store lacks text, so a cut may have to end in an error.
HABITS = ["shares ids", "repeats", "answers late", "keeps first fields", "lags", "drops chunks", "keeps no history"]


def _part(rng, large):
    scale = 70_000 if large and rng.random() < 0.1 else 1
    text = "".join(rng.choices(TEXTS, k=rng.randrange(4)))
    return rng.choices(
        [
            {"text": text * scale},
            {"text": text, "mediaType": "text/markdown"},
            {"data": {"z": text * scale, "a": [rng.randrange(3), 0.5]}},
            {"url": "https://files.example/a"},
        ],
        [10, 2, 1, 1],
    )[0]


class Story:
    """`events` open with a Task and end with a status that settles it. A `plain` one only ever appends."""

    def __init__(self, rng, task_id="t", *, large=False, habits=HABITS):
        self.habits = {it for it in habits if rng.random() < 0.25}
        # An agent that replaces its artifacts can make a stale copy look like a new version, so those stay exact.
        self.plain, self.merges = rng.random() < 0.5 or bool(self.habits & {"repeats", "lags"}), rng.random() < 0.5
        ids = {"taskId": task_id, "contextId": f"of-{task_id}"}
        asked = {"messageId": "asked", "role": "ROLE_USER", "parts": [{"text": "?"}]}
        status = {"state": "TASK_STATE_SUBMITTED"}
        self.events = [("task", {"id": task_id, "contextId": ids["contextId"], "status": status, "history": [asked]})]
        begun, length, talks = set(), rng.randrange(1, 25), rng.choice([0.25, 0.25, 1])
        for number in range(length):
            last = number == length - 1
            if last or rng.random() < talks:
                status = {"state": rng.choice(ENDINGS) if last else "TASK_STATE_WORKING"}
                if rng.random() < 0.7:
                    name = "m" if "shares ids" in self.habits and not last else f"m{number}"
                    status["message"] = {"messageId": name, "role": "ROLE_AGENT", "parts": [_part(rng, large)]}
                    if name not in begun:  # two equal first pieces look like one that is stored in two places
                        status["message"]["parts"].append({"text": "first"})
                    begun.add(name)
                self.events.append(("statusUpdate", ids | {"status": status, "final": last}))
                continue
            name = rng.choice("xxxyz")
            artifact = {"artifactId": name, "parts": [_part(rng, large) for _ in range(rng.randint(1, 2))]}
            append = name in begun and (self.plain or rng.random() < 0.8)
            if rng.random() < 0.3 and (not append or artifact["parts"][-1].get("text")):
                artifact |= rng.choice([{"name": rng.choice("pq")}, {"metadata": {"n": rng.randrange(2)}}])
            begun.add(name)
            self.events.append(("artifactUpdate", ids | {"artifact": artifact, "append": append}))

    def streamed(self, start, stored=1):
        """The events from `start` on, as the agent writes them once it has `stored` so many."""
        events = copy.deepcopy(self.events[start:])
        if "drops chunks" in self.habits:
            for _, body in events:
                if body.get("artifact", {}).get("artifactId") == "x" and self.plain:
                    body["append"] = True
        if "answers late" in self.habits and stored < len(self.events) - 1 and events[-2][0] == "artifactUpdate":
            events[-2:] = events[-1], events[-2]
        return events

    def stored(self, count=None):
        """What `GetTask` gives after so many events."""
        events = self.events[:count]
        if "drops chunks" in self.habits and self.plain:
            events = [it for it in events if it[1].get("artifact", {}).get("artifactId") != "x"]
        task = rebuild(events, merges=self.merges, appends_fields="keeps first fields" not in self.habits)
        return task | {"history": []} if "keeps no history" in self.habits else task

    def check(self, events, *, failed=False):
        """That a caller's `events` never show wrong text, and give the whole task unless the stream `failed`."""
        got, told = rebuild(events, merges=True), rebuild(self.events, merges=True)
        has, wanted = ({it["artifactId"]: it for it in task["artifacts"]} for task in (got, told))
        if self.plain:
            whole = [body["artifact"]["artifactId"] for _, body in events if "artifact" in body and not body["append"]]
            assert all(whole.count(name) == 1 for name, it in has.items() if _is_text(wanted[name]))
            assert all(_letters(wanted[name])[: len(_letters(it))] == _letters(it) for name, it in has.items())
        if "keeps no history" not in self.habits:
            assert _said(told)[: len(_said(got))] == _said(got)
        if failed:
            assert self.habits & {"drops chunks", "keeps no history"} or self._ends_with_less(has, wanted)
            return
        assert got["status"] == told["status"]
        assert _said(got) == _said(told) or "keeps no history" in self.habits
        if told["status"]["state"] == "TASK_STATE_FAILED" and self._ends_with_less(has, wanted):
            return
        stored = {it["artifactId"]: it for it in self.stored()["artifacts"]}
        for name, artifact in wanted.items():
            # The gateway cannot know of an artifact that it neither saw nor found. A failed task promises no text.
            if name in stored or (name in has and told["status"]["state"] != "TASK_STATE_FAILED"):
                assert has[name]["parts"] == artifact["parts"]
                assert has[name].keys() >= stored.get(name, {}).keys()

    def _ends_with_less(self, has, wanted):
        """A new version that is the start of the old one cannot be told from a store that lost the rest."""
        return not self.plain and any(
            _letters(it) != (final := _letters(wanted[name])) and _letters(it)[: len(final)] == final
            for name, it in has.items()
        )


def _is_text(artifact):
    return all("text" in it for it in artifact["parts"])


def _letters(artifact):
    return [it for part in artifact["parts"] for it in part.get("text", [part])]


def _said(task):
    messages = [*task["history"], task["status"].get("message")]
    return [it for it in messages if it and it["role"] == "ROLE_AGENT"]


def rebuild(events, *, merges, appends_fields=True):
    task, artifacts = {}, {}
    for kind, body in copy.deepcopy(events):
        if kind == "task":
            assert not task, "a second Task"
            task = {"history": [], **body}
            artifacts = {it["artifactId"]: it for it in body.get("artifacts", ())}
        elif kind == "statusUpdate":
            task["history"] += [task["status"]["message"]] if "message" in task["status"] else []
            task["status"] = body["status"]
        elif body["append"]:
            before = artifacts[body["artifact"]["artifactId"]]
            before |= (body["artifact"] if appends_fields else {}) | {
                "parts": before["parts"] + body["artifact"]["parts"]
            }
        else:
            artifacts[body["artifact"]["artifactId"]] = body["artifact"]
    for artifact in artifacts.values() if merges else ():
        artifact["parts"] = _merged(artifact["parts"])
    return task | {"artifacts": list(artifacts.values())}


def _merged(parts):
    merged = []
    for part in parts:
        if merged and "text" in part and merged[-1].keys() == part.keys():
            merged[-1]["text"] += part["text"]
        elif part != {"text": ""}:
            merged.append(part)
    return merged or [{"text": ""}]
