"""What a list of agents shows of one card, cut to a bounded size, and the text in which a search looks."""

from collections.abc import Iterable
from typing import NamedTuple

from gateway.protocol import jsontext
from gateway.protocol.model import Json
from gateway.upstream.secrets import hide_in_result

_TEXT_CHARACTERS = 1000
_MAX_TAGS = 50
_SKILLS_BYTES = 16 << 10


class Summary(NamedTuple):
    """`skills` is JSON text: a list of objects with `id`, `name`, `description` and `tags`. `words` is case-folded."""

    name: str
    description: str
    skills: bytes
    words: str


def summarise(card: Json, credential_patterns: Iterable[bytes]) -> Summary:
    # Credentials are hidden first. Otherwise a cut could leave half of one, and a search could spell one out.
    card = jsontext.decode(hide_in_result(jsontext.write(card), credential_patterns))
    name, description = card["name"][:_TEXT_CHARACTERS], card["description"][:_TEXT_CHARACTERS]
    skills, words, room = [], [name, description], _SKILLS_BYTES
    for skill in card["skills"]:
        texts = {key: skill[key][:_TEXT_CHARACTERS] for key in ("id", "name", "description")}
        tags = skill["tags"][:_MAX_TAGS]
        written = jsontext.write({**texts, "tags": tags})
        if (room := room - len(written)) < 0:
            break
        skills.append(written)
        words += [*texts.values(), *tags]
    return Summary(name, description, b"[%b]" % b",".join(skills), "\n".join(words).casefold())
