"""Streamed Messages, in the forms that clients accept."""

import itertools

from gateway.protocol.dialects.dialect import without
from gateway.protocol.model import Json
from gateway.protocol.spelling import spell, text_of


def artifact_of(message: Json) -> Json:
    """Clients take no Message inside a task, so the agent's becomes an artifact."""
    others: Json = {name: message[name] for name in ("metadata", "extensions") if name in message}
    return {"artifactId": message["messageId"] or "message", "parts": message["parts"] or [{"text": ""}], **others}


def merge(messages: list[Json]) -> Json:
    """One Message with all of the content. Neighbouring texts become one, as clients put a line break between parts."""
    if len(messages) == 1:
        return messages[0]
    merged: Json = {}
    metadata: Json = {}
    for message in messages:
        merged |= message
        metadata |= message.get("metadata", {})
    parts: list[Json] = []
    every_part = (part for message in messages for part in message["parts"])
    for others, run in itertools.groupby(every_part, lambda it: without(it, "text") if "text" in it else None):
        if others is None:
            parts += run
        else:
            parts.append({"text": text_of(b"".join(spell(it["text"])[1:-1] for it in run)), **others})
    return merged | {"parts": parts} | ({"metadata": metadata} if metadata else {})
