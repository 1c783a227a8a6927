"""What a caller's dialect and an upstream's need from the gateway when they meet."""

import functools

from msgspec import Struct

from gateway.protocol.dialects.dialect import Dialect


class Pair(Struct, frozen=True):
    caller: Dialect
    upstream: Dialect
    keeps_unknown_fields: bool
    # A notification cannot go straight from the upstream to the caller's webhook.
    needs_relay: bool
    # A 0.3 webhook takes only whole tasks, and a 1.0 agent sends updates.
    builds_whole_tasks: bool
    # 0.3 does not define a `historyLength` of zero, so if both sides speak 0.3 the gateway leaves the history alone.
    trims_history: bool
    # Without an id, the 0.3 SDK overwrites a task's last push configuration. Only 0.3 callers expect that.
    names_push_configs: bool
    # 0.3 has no pages of push configurations, and may ask for a task's first one without an id.
    caller_turns_pages: bool
    upstream_needs_config_id: bool
    # A 1.0 caller was promised exact error codes, which 0.3 agents do not always give.
    clarifies_errors: bool
    # A 1.0 send waits for its outcome by default (3.2.2). A 0.3 send is promised that only with `blocking: true`.
    waits_unasked: bool
    # A 0.3 subscription does not say where it starts, and makes the Python server store each later chunk twice.
    resumes_by_subscription: bool


@functools.cache
def pair_of(caller: Dialect, upstream: Dialect) -> Pair:
    caller_1_0, upstream_1_0 = bool(caller.major), bool(upstream.major)
    return Pair(
        caller,
        upstream,
        keeps_unknown_fields=caller.spelling == upstream.spelling,
        needs_relay=caller_1_0 != upstream_1_0,
        builds_whole_tasks=upstream_1_0 and not caller_1_0,
        trims_history=caller_1_0 or upstream_1_0,
        names_push_configs=caller_1_0 or upstream_1_0,
        caller_turns_pages=caller_1_0,
        upstream_needs_config_id=upstream.needs_config_id,
        clarifies_errors=caller_1_0 and not upstream_1_0,
        waits_unasked=caller_1_0 or upstream_1_0,
        resumes_by_subscription=upstream_1_0,
    )
