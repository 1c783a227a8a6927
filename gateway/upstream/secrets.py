"""Keeping from callers what the gateway adds for an upstream. Validators and stack traces echo their input."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote, unquote

from gateway.protocol import jsontext, model

HIDDEN = "[hidden]"
# A header or query parameter with such a name holds a credential, and not a plain setting such as a region.
CREDENTIAL_NAME = re.compile("auth|key|token|secret|password|cookie|signature|sig$|code$", re.IGNORECASE)
# Anything shorter would also match honest text.
_SHORTEST_IN_ERROR = 4
SHORTEST_IN_RESULT = 12
_SHORTEST_PIECE = 8
_TROUBLED = frozenset({model.FAILED, model.REJECTED})
_PIECES = re.compile(r"[\s;,]+(?:[\w.-]+=(?!=|$))?|^[\w.-]+=(?!=|$)")


def spellings(secret: str) -> set[str]:
    """How an agent may write a secret: whole or by its pieces (`Bearer TOKEN`, `a=1; b=2`), in JSON or in a URL."""
    pieces = {piece for piece in _PIECES.split(secret) if len(piece) >= _SHORTEST_PIECE}
    # Of `Bearer TOKEN`, the scheme is no secret, and hiding the token hides all that matters.
    found = {secret.rpartition(" ")[2] if secret.count(" ") == 1 else secret, secret, *pieces}
    for plain in [*found, *map(unquote, found)]:
        escaped = json.dumps(plain)[1:-1]
        found |= {plain, quote(plain, safe=""), json.dumps(plain, ensure_ascii=False)[1:-1], escaped}
        found |= {escaped.replace("/", r"\/"), escaped.replace("+", r"\u002B")}  # as PHP and .NET escape
    return found


def hider(secrets: Iterable[str]) -> Callable[[str], str]:
    found = sorted({it for secret in secrets for it in spellings(secret)}, key=len, reverse=True)

    def hide(text: str) -> str:
        for spelling in found:
            if len(spelling) >= _SHORTEST_IN_ERROR:
                text = text.replace(spelling, HIDDEN)
        return text

    return hide


def hide_in(value: Any, secrets: Iterable[str]) -> Any:
    """A JSON value without `secrets`. A short key stays, as a header's value may be a common word."""
    hide = hider(secrets)

    def clean(item: Any) -> Any:
        if type(item) is dict:
            return {key if len(key) < SHORTEST_IN_RESULT else hide(key): clean(it) for key, it in item.items()}
        if type(item) is list:
            return [*map(clean, item)]
        if type(item) is int and hide(str(item)) != str(item):
            return HIDDEN
        return hide(item) if type(item) is str else item

    text = jsontext.write(value)
    written = text.decode()
    return value if hide(written) == written else clean(jsontext.decode(text))


def hide_in_failure(body: model.Json, secrets: Iterable[str]) -> None:
    """Hide `secrets` in what the agent says in a failed or rejected task, which may echo them as an error would."""
    status = body.get("status")
    if type(status) is dict and status.get("state") in _TROUBLED:
        history = body.get("history")
        said = (
            [it for it in history if type(it) is dict and it.get("role") == model.AGENT]
            if type(history) is list
            else []
        )
        for item in (body, status.get("message"), *said):
            if type(item) is dict:
                item |= hide_in({name: item[name] for name in ("parts", "metadata") if name in item}, secrets)


def patterns(credentials: Iterable[str]) -> tuple[bytes, ...]:
    """What to look for in every result. A spelling that holds a shorter one needs no search of its own."""
    found = {it for secret in credentials for it in spellings(secret) if len(it) >= SHORTEST_IN_RESULT}
    return tuple(it.encode() for it in found if not any(other != it and other in it for other in found))


def hide_in_result(body: jsontext.Buffer, credentials: Iterable[bytes]) -> jsontext.Buffer:
    for pattern in credentials:
        if pattern in body:
            body = body.replace(pattern, HIDDEN.encode())
    return body


def token_pattern(credential: str) -> tuple[bytes, ...]:
    """`patterns` for a token from an issuer. Only its plain spelling is sought, as its characters need no escaping."""
    token = credential.rpartition(" ")[2]
    return (token.encode(),) if len(token) >= SHORTEST_IN_RESULT else ()
