"""Over gRPC the key is metadata, and a caller's deadline does not stop the agent's work."""

import threading

import grpc

from tests.grpc_binding.peers import Agent, Door, send, task, until
from tests.guarantees.stage import keyed


def test_a_send_outlives_its_callers_deadline_and_a_repeat_gets_its_task(tmp_path):
    finished, made = threading.Event(), task()
    with Agent("1.0") as agent:
        agent.answer = lambda call: finished.wait(60) and {"task": made}
        config = {"auth": keyed("ann"), "agents": {"a": agent.pinned(scopes=[])}}
        with Door(tmp_path, config) as door:
            metadata = {"x_api_key": "key-ann", "idempotency_key": "order-1"}
            first = door.open("SendMessage", send(), timeout=20, **metadata)
            until(lambda: agent.calls)
            first.cancel()
            assert agent.calls[0].seconds_left > 60
            finished.set()

            repeat = door.open("SendMessage", send(), **metadata)
            assert [it.task.id for it in repeat] == [made["id"]]
            assert ("idempotent-replayed", "true") in [tuple(it) for it in repeat.trailing_metadata()]
            assert len(door.events("SendStreamingMessage", send(), **metadata)) == 1
            assert (
                door.refusal("SendMessage", send({"text": "other"}), **metadata).code
                == grpc.StatusCode.INVALID_ARGUMENT
            )
            assert len(agent.calls) == 1
