"""Sends that hold: a send outlives its caller, and a repeat joins its first try. docs/sends.md explains the rules.

1. `fingerprint` says which sends are the same.
2. `table` has the states of a first try's record, and what a repeat does in each. It does no I/O.
3. `attempt` makes every change to a record.
4. `answers` seals what a repeat may need, and `heartbeat` tells whether a first try is still running.

`core/repeats.py` follows the table for one repeat.
"""
