"""The scenarios of `tests/interop`, for all the pairings of caller and upstream that it leaves out."""

from tests.interop import test_scenarios as scenarios
from tests.interop.test_scenarios import *  # noqa: F403

PAIRINGS = [pairing for pairing in scenarios.ALL_PAIRINGS if pairing not in scenarios.PAIRINGS]
