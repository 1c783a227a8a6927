"""Keeping callers apart, in four steps. docs/isolation.md explains the rules.

1. `Records.lookup` says whose each id in a request is.
2. `rules.decide` turns that into the ids that the upstream gets, or a refusal.
3. `Records.claim_all` makes all of a reply's ids the caller's, or none of them.
4. `ReplyGate.release` passes or withholds each task, message and update that the agent sends.

`scopes` says which stored records stand for an id, and `ids` derives stand-ins for the ids that callers choose.
"""
