"""Prometheus metrics.

Every label value comes from the configuration or a fixed set. A series exists only once it has counted, so it starts at
1, which `rate` cannot see: the alerts and the dashboard find new series by their `_created` companions.
"""

import asyncio
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import NamedTuple

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    PlatformCollector,
    ProcessCollector,
    generate_latest,
)

from gateway.protocol.operations import STREAMS, Operation
from gateway.telemetry.call import MAX_VALUE, CallReport

NAMESPACE = "a2a_gateway"
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
BOUNDS = (0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 120.0, 300.0)

# Durations are kept by kind, not by method, which would make five times the series.
_KINDS: dict[str, str] = dict.fromkeys([*STREAMS, "PushFollow"], "stream")
_KINDS[Operation.SEND] = "send"


class QuotaUse(NamedTuple):
    """An agent's own quota. Those of callers and clients would make a series for each of them."""

    agent: str
    period: str  # "day" or "month"
    used: int
    bound: int


class PushHealth(NamedTuple):
    """`dropped` is this process's own count, by reason. The rest covers all processes."""

    waiting: int = 0
    oldest_seconds: float = 0
    followed: int = 0
    dropped: Mapping[str, int] = {}


class Health(NamedTuple):
    store: bool
    issuers: dict[str, bool]
    upstreams: dict[str, bool]
    buffered_bytes: int
    open_calls: int
    dropped_log_lines: int
    draining: bool
    held_back: Collection[str] = ()  # ids of agents, and names of files, whose changes were refused
    quotas: Collection[QuotaUse] = ()
    push: PushHealth = PushHealth()


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        PlatformCollector(registry=registry)
        gauge = partial(Gauge, namespace=NAMESPACE, registry=registry)

        # Both return a cached function from label values to a series, as `labels` costs more than the counting does.
        def counter(name: str, meaning: str, *labels: str) -> Callable[..., Counter]:
            return cache(Counter(name, meaning, labels, NAMESPACE, registry=registry).labels)

        def histogram(name: str, meaning: str, *labels: str) -> Callable[..., Histogram]:
            return cache(Histogram(name, meaning, labels, NAMESPACE, registry=registry, buckets=BOUNDS).labels)

        call_labels = "agent", "method", "binding", "dialect", "upstream_dialect", "outcome"
        self._calls = counter("calls", "Calls that have ended.", *call_labels)
        self._errors = counter("errors", "Refusals and failures, by reason.", "agent", "outcome", "reason")
        self._faults = counter("faults", "Refusals and failures whose exact fault is known.", "agent", "fault")
        self._sunset = counter("sunset_calls", "Calls in a dialect whose end is announced.", "agent", "dialect")
        self._resumes = counter("stream_resumes", "Subscriptions made to go on with a stream that was cut.", "agent")
        self._polls = counter("task_polls", "Reads of tasks that callers waited for.", "agent")
        self._joined = counter("joined_sends", "Repeated sends that joined their first try.", "agent")
        self._outlived = counter("outlived_sends", "Sends that were finished for a caller who had left.", "agent")
        self._events = counter("stream_events", "Events sent on streams that have ended.", "agent")
        self._lost = counter("lost_fields", "Fields that translation dropped.", "agent", "field")
        self._reloads = counter("config_reloads", "Reloads of the configuration.", "result")
        self._duration = histogram("call_duration_seconds", "Duration of calls, but for refusals.", "agent", "kind")
        self._first_event = histogram("first_event_seconds", "Time to a stream's first event.", "agent")
        self._hooks = histogram("hook_seconds", "Time that a call spent in hooks.", "agent")
        self.open_streams = gauge("open_streams", "Streams that are open now.", ["agent"]).labels
        self._reload_ok = gauge("config_last_reload_ok", "0 while the files hold a configuration that was refused.")
        self._reload_ok.set(1)
        for result in ("ok", "failed"):
            self._reloads(result)

        self._health: Callable[[], Health] | None = None
        self._store_up = gauge("store_up", "Whether the store of limits and records answers.")
        self._issuer_up = gauge("issuer_up", "Whether the issuer's keys could be fetched at the last try.", ["issuer"])
        self._upstream_up = gauge("upstream_up", "Whether the agent's upstream counts as reachable.", ["agent"])
        self._held_back = gauge("held_back", "1 for an agent or a file whose change was refused.", ["entry"])
        self._quota_used = gauge("quota_used", "Sends counted against the agent's own quota.", ["agent", "period"])
        self._quota_bound = gauge("quota_bound", "Sends that the agent's own quota allows.", ["agent", "period"])
        self._buffered = gauge("buffered_bytes", "Bytes of bodies and events held now.")
        self._open_calls = gauge("open_calls", "Calls in progress, streams included.")
        self._draining = gauge("draining", "1 once shutdown has begun.")
        self._dropped = Counter(
            "dropped_log_lines", "Log lines lost to a slow reader.", (), NAMESPACE, registry=registry
        )
        self._dropped_so_far = 0
        self._push_waiting = gauge("push_waiting_webhooks", "Webhooks for which a notification waits.")
        self._push_oldest = gauge("push_oldest_waiting_seconds", "The longest that one of them has accepted nothing.")
        self._push_followed = gauge("push_followed_tasks", "Tasks that are followed for a webhook.")
        self._push_dropped = counter("push_dropped", "Notifications and webhooks that were given up.", "reason")
        self._push_dropped_so_far: Mapping[str, int] = {}
        self._rendering = asyncio.Lock()  # so that scrapes, however many, take one thread

    def call(self, call: CallReport, seconds: float) -> None:
        agent = call.agent
        self._calls(agent, call.method, call.binding, call.dialect, call.upstream_dialect, call.outcome).inc()
        if call.outcome != "refused":  # a flood of quick refusals would make a slow agent look fast
            self._duration(agent, _KINDS.get(call.method, "other")).observe(seconds)
        if call.first_event:
            self._first_event(agent).observe(call.first_event)
        if call.events:
            self._events(agent).inc(call.events)
        if call.resumes:
            self._resumes(agent).inc(call.resumes)
        if call.polls:
            self._polls(agent).inc(call.polls)
        if call.joined:
            self._joined(agent).inc()
        if call.outlived:
            self._outlived(agent).inc()
        if call.sunset:
            self._sunset(agent, call.dialect).inc()
        if call.hook_seconds:
            self._hooks(agent).observe(call.hook_seconds)
        if (error := call.error) is not None:
            self._errors(agent, call.outcome, error.problem.name).inc()
            if error.fault:
                self._faults(agent, error.fault).inc()
        for field in call.lost or ():
            self._lost(agent, field).inc()

    def missed_on_end(self, agent: str) -> None:
        self._faults(agent, "on_end_missed").inc()

    def reloaded(self, ok: bool) -> None:
        self._reloads("ok" if ok else "failed").inc()
        self._reload_ok.set(ok)

    def watch(self, health: Callable[[], Health]) -> None:
        """`health` is called on the event loop at each scrape. Its answer is read in a thread, so it must be a copy."""
        self._health = health

    async def render(self) -> tuple[bytes, str]:
        """The body of `/metrics`, and its content type."""
        async with self._rendering:
            if self._health:
                await asyncio.to_thread(self._show, self._health())
            return await asyncio.to_thread(generate_latest, self._registry), CONTENT_TYPE

    def _show_push(self, push: PushHealth) -> None:
        self._push_waiting.set(push.waiting)
        self._push_oldest.set(push.oldest_seconds)
        self._push_followed.set(push.followed)
        for reason, count in push.dropped.items():
            self._push_dropped(reason).inc(count - self._push_dropped_so_far.get(reason, 0))
        self._push_dropped_so_far = push.dropped

    def _show(self, health: Health) -> None:
        self._store_up.set(health.store)
        self._buffered.set(health.buffered_bytes)
        self._open_calls.set(health.open_calls)
        self._draining.set(health.draining)
        self._dropped.inc(health.dropped_log_lines - self._dropped_so_far)
        self._dropped_so_far = health.dropped_log_lines
        self._show_push(health.push)
        for gauge in (self._issuer_up, self._upstream_up, self._held_back, self._quota_used, self._quota_bound):
            gauge.clear()  # a reload may have removed some
        for issuer, up in health.issuers.items():
            self._issuer_up.labels(issuer).set(up)
        for agent, up in health.upstreams.items():
            self._upstream_up.labels(agent).set(up)
        for entry in health.held_back:
            # The name of a file, or an id that was refused, need not be valid Unicode.
            self._held_back.labels(entry[:MAX_VALUE].encode(errors="replace").decode()).set(1)
        for quota in health.quotas:
            self._quota_used.labels(quota.agent, quota.period).set(quota.used)
            self._quota_bound.labels(quota.agent, quota.period).set(quota.bound)
