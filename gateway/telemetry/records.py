"""Turning a `logging` record into text that holds no secrets.

Libraries quote their input: aiohttp's parser errors hold the header that they refused, its client errors hold the
request's headers, and asyncio prints the `repr` of a failed task. So a traceback shows frames and type names, and an
exception's message only for types that describe a bug or a system failure, such as `TypeError` and `OSError`.
"""

import logging
import re
import traceback

from aiohttp import ClientResponseError
from aiohttp.http import HttpProcessingError

MAX_FRAMES = 20
MAX_CAUSES = 4

_QUOTES_HTTP = (ClientResponseError, HttpProcessingError)
_QUOTES_NO_INPUT = (AttributeError, ImportError, NameError, OSError, RecursionError, TypeError)
_REQUEST_REPR = re.compile(r"RequestInfo\(.*", re.DOTALL)


def message_of(record: logging.LogRecord) -> str:
    message = str(record.msg)
    if record.name == "asyncio":  # what follows is the `repr` of a task, or a callback's arguments
        message = re.split(r"[\n(]", record.getMessage(), maxsplit=1)[0]
    elif isinstance(record.args, tuple) and record.args:
        message %= tuple(_name(value) if isinstance(value, _QUOTES_HTTP) else value for value in record.args)
    else:
        message = record.getMessage()
    return _REQUEST_REPR.sub("...)", message)


def traceback_of(record: logging.LogRecord) -> list[str]:
    """The record's exception and then its causes, each followed by its frames, innermost first."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, HttpProcessingError):  # a caller's malformed request: where it was noticed is of no use
        return [_name(error)]
    lines: list[str] = []
    for _ in range(MAX_CAUSES):
        if error is None:
            break
        words = f": {_REQUEST_REPR.sub('...)', str(error))}" if isinstance(error, _QUOTES_NO_INPUT) else ""
        lines.append(("caused by " if lines else "") + _name(error) + words)
        # Not `traceback.format_tb`, which reads source files.
        for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))[-MAX_FRAMES:]):
            lines.append(f"  in {frame.f_code.co_qualname} at {frame.f_code.co_filename}:{number}")
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return lines


def _name(error: BaseException) -> str:
    return type(error).__name__
