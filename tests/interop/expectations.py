"""How each SDK reports an A2A error to its user."""

import contextlib

import pytest

from tests.interop.callers import PYTHON_V03, PYTHON_V03_REST, SdkError

NOT_FOUND, NOT_CANCELABLE, UNSUPPORTED, INVALID_PARAMS = -32001, -32002, -32004, -32602
_CLASSES = {
    NOT_FOUND: {"TaskNotFoundError"},
    NOT_CANCELABLE: {"TaskNotCancelableError"},
    UNSUPPORTED: {"UnsupportedOperationError"},
    INVALID_PARAMS: {"InvalidParamsError", "RequestMalformedError"},
}
_REST_V03_STATUSES = {NOT_FOUND: 404, NOT_CANCELABLE: 409}


@contextlib.contextmanager
def refused(caller, code):
    """The block must raise the most exact error that the caller's SDK has for `code`."""
    with pytest.raises(SdkError) as raised:
        yield raised
    error = raised.value
    if caller.kind == PYTHON_V03:
        assert (error.types[0], error.code) == ("A2AClientJSONRPCError", code), error
    elif caller.kind == PYTHON_V03_REST:
        assert (error.types[0], error.status) == ("A2AClientHTTPError", _REST_V03_STATUSES.get(code, 400)), error
    elif caller.kind.sdk == "js-0.3" and code == INVALID_PARAMS:
        assert error.code == code, error
    else:
        assert _CLASSES[code] & set(error.types), error
