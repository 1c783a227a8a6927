"""Methods that an extension adds to JSON-RPC. The gateway passes them unread, so none may be a method of A2A itself."""

import re

from gateway.protocol.bindings.grpc import PATHS
from gateway.protocol.bindings.rest import ROUTES
from gateway.protocol.dialects import DIALECTS

# Drafts and earlier versions had these names, and some servers still answer to them.
_FORMER_NAMES = (
    "tasks/send",
    "tasks/sendSubscribe",
    "tasks/list",
    "tasks/pushNotification/set",
    "tasks/pushNotification/get",
    "message/sendStream",
    "agent/authenticatedExtendedCard",
    "agent/getExtendedAgentCard",
    "SetTaskPushNotificationConfig",
)


def _letters(name: str) -> str:
    """Servers differ in whether case and punctuation matter, so neither counts."""
    return re.sub("[^a-z]", "", name.lower())


_CORE_NAMES = frozenset(
    map(
        _letters,
        [
            *(name for dialect in DIALECTS.values() for name in dialect.operations),
            *(path.rpartition("/")[2] for path in PATHS.values()),
            *(re.sub(r"\{\w+\}", "", path) for _, _, path in ROUTES),
            *_FORMER_NAMES,
        ],
    )
)


def is_core_method(name: str) -> bool:
    """Whether some server could take `name` for a core method, also behind a prefix such as `a2a.` or `v1/`."""
    return not _CORE_NAMES.isdisjoint(
        {_letters(name), _letters(re.sub(r"(?i)^\W*((lf|a2a|a2aservice|v[\d.]+)[\W_]+)+", "", name))}
    )
