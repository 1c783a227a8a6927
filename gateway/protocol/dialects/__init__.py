"""The spellings of A2A. Reading is liberal and shared (`objects`); writing is exact, one module per dialect."""

import re

from gateway.protocol.dialects.dialect import Dialect
from gateway.protocol.dialects.v0_3 import Dialect02, Dialect03
from gateway.protocol.dialects.v0_3_mixed import Dialect03Mixed
from gateway.protocol.dialects.v0_3_rest import Dialect03Rest
from gateway.protocol.dialects.v1_0 import Dialect10

V0_2, V0_3, V0_3_REST, V1_0 = Dialect02(), Dialect03(), Dialect03Rest(), Dialect10()
V0_3_MIXED = Dialect03Mixed()
DIALECTS: dict[str, Dialect] = {dialect.version: dialect for dialect in (V1_0, V0_3, V0_2)}
EXTENSIONS_HEADERS = frozenset(dialect.extensions_header.lower() for dialect in DIALECTS.values())

_VERSION = re.compile(r"[vV]?([0-9]+\.[0-9]+)(\.[0-9]+([-+].*)?)?")
_ANY_1 = re.compile(r"[vV]?1([-+.].*)?")


def dialect_of(version: str) -> Dialect | None:
    """The dialect of a version as people write it. A patch number is ignored (1.0, 3.6)."""
    match = _VERSION.fullmatch(version.strip())
    return DIALECTS.get(match[1]) if match else None


def dialect_toward(version: str) -> Dialect | None:
    """The dialect in which to speak to an interface of this version. Minor versions of 1 only add to 1.0."""
    return V1_0 if _ANY_1.fullmatch(version.strip()) else dialect_of(version)
