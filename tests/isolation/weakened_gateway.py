"""Runs the gateway without the one check of `ReplyGate` that the first argument names."""

import sys

from gateway.cli import main
from gateway.isolation.gate import ReplyGate


async def yes(*_):
    return True


async def no(*_):
    return False


WITHOUT = {"_answers_another_task": lambda *_: False, "_has_other_owner": no, "_claim": yes, "_is_given": yes}

if __name__ == "__main__":
    check = sys.argv.pop(1)
    assert hasattr(ReplyGate, check)
    setattr(ReplyGate, check, WITHOUT[check])
    main()
