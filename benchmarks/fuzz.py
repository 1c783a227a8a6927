"""Runs one target of `fuzz_targets.py` under atheris: `pip install atheris; python -m benchmarks.fuzz TARGET`.

A failure does not end the run. The shortest input for each place that fails is kept in the output folder, and the exit
status is then 1.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["gateway"]):
    from benchmarks import fuzz_targets

_ODD_VALUES = (None, True, 0, -1, 1.5, 2**70, "", ".", "\u2028", "9999-12-31T23:59:59-23:59", [], {}, [None], [[]])


def _places(value):
    """Each (container, key) of a JSON value."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def _mutator(seeds):
    """Mutating bytes mostly breaks the JSON, so half of the mutations move, respell or replace whole values."""
    donors = [place for seed in seeds for place in _places(json.loads(seed[2:]))]

    def mutate(data, max_size, seed):
        dice = random.Random(seed)
        try:
            value = json.loads(data[2:])
            places = list(_places(value))
        except (ValueError, RecursionError):
            places = []
        if not places or dice.random() < 0.5:
            return atheris.Mutate(data, max_size)
        (container, key), (donor, name) = dice.choice(places), dice.choice(donors)
        match dice.randrange(5):
            case 0:
                del container[key]
            case 1:
                container[key] = dice.choice(_ODD_VALUES)
            case 2:
                container[key] = donor[name]
            case _ if isinstance(container, list):
                container.insert(key, dice.choice([dice.choice(container), donor[name]]))
            case _:
                container[dice.choice([str, str.upper])(str(name))] = dice.choice([donor[name], *_ODD_VALUES[:8]])
        choices = dice.randbytes(2) if dice.random() < 0.2 else data[:2]
        return (choices + json.dumps(value, separators=(",", ":")).encode())[:max_size]

    return mutate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=fuzz_targets.TARGETS)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--output", type=Path, default=Path(tempfile.gettempdir(), "a2a-gateway-fuzz"))
    options = parser.parse_args()
    target, seeds = fuzz_targets.TARGETS[options.target], fuzz_targets.seeds(options.target)
    corpus = options.output / options.target
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    shortest, runs, end = {}, 0, time.monotonic() + options.seconds

    def run(data):
        nonlocal runs
        runs += 1
        try:
            target(data)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = [it for it in frames if Path(it.filename).parent.name != "json"][-1]
            place = f"{options.target}-{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if len(data) < shortest.get(place, sys.maxsize):
                shortest[place] = len(data)
                (options.output / place).write_bytes(data)
        if time.monotonic() > end:
            print(f"{options.target}: {runs} inputs in {time.process_time():.0f} s of CPU; failures: {list(shortest)}")
            sys.stdout.flush()
            os._exit(bool(shortest))  # libFuzzer never returns, and would take SystemExit for a crash

    structured = options.target in ("requests", "results", "streams")
    arguments = [sys.argv[0], str(corpus), "-max_len=4096", "-timeout=120", f"-artifact_prefix={options.output}/"]
    atheris.Setup(arguments, run, **({"custom_mutator": _mutator(seeds)} if structured else {}))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
