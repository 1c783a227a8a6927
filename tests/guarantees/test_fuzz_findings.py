"""The fuzzer's targets hold for their seeds and for damaged seeds, so they keep working between runs of atheris.

An input that atheris finds to fail belongs here, as a test of the right answer.
"""

import random

import pytest

from benchmarks.fuzz_targets import TARGETS, seeds


@pytest.mark.parametrize("name", TARGETS)
def test_whole_and_damaged_seeds_give_a_result_or_a_declared_error(name):
    dice, whole = random.Random(name), seeds(name)
    for data in whole:
        TARGETS[name](data)
    for data in dice.choices(whole, k=100):
        start = dice.randrange(len(data))
        TARGETS[name](data[:start] + dice.randbytes(dice.randrange(2)) + data[start + dice.randrange(4) :])
