"""Made-up values for the variables and secret files that `validate --no-secrets` does not have.

With them the whole configuration can still be built, so every rule that does not depend on such a value is checked.
Each variable gets a GUID of its own, which starts with `_MARK` so that rules can tell that the real value is unknown.
"""

import hashlib
import re
import uuid
from collections.abc import Iterable
from typing import Any

_MARK = "0badc0de"
_GUID = re.compile(_MARK + "[-0-9a-f]{28}")
FOR_SECRET_FILE = f"https://{_MARK}-0000-0000-0000-000000000000.invalid"  # a URL, so that `proxy_url` accepts it
# If a key refuses a variable's stand-in, these are tried in turn.
ALTERNATIVES = (
    "https://{guid}.invalid",
    "https://{guid}.invalid/{{id}}",
    "{guid}",
    "{hex}{hex}",  # a SHA-256
    "{guid}.invalid:1",
    "100",
    "false",
    "auto",
    "info",
    "jsonrpc",
    "dns",
    "post",
    "2000-01-01",
    "127.0.0.1",
    "module:Class",
)


def for_variable(name: str, *, is_whole_value: bool) -> str:
    """A whole value starts as a URL. So `issuer` and a free-text key that names that issuer get the same value."""
    guid = str(uuid.UUID(_MARK + hashlib.sha256(name.encode()).hexdigest()[:24]))
    return f"https://{guid}.invalid" if is_whole_value else guid


def alternative(template: str, value: str) -> str:
    """One of `ALTERNATIVES`, filled with the GUID in `value`, so that different variables stay different."""
    guid = _GUID.findall(value)[0]
    return template.format(guid=guid, hex=guid.replace("-", ""))


def is_unknown(value: Any) -> bool:
    """Whether `value` is a stand-in, or contains one."""
    return isinstance(value, str) and bool(_GUID.search(value))


def may_hold(values: Iterable[str], wanted: str) -> bool:
    """Whether `wanted` is among `values`, or might be once the real values are known."""
    return any(value == wanted or is_unknown(value) or is_unknown(wanted) for value in values)
