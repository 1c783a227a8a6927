"""The released SDKs' callers and agents, with an nginx before the agent that is restarted in mid-stream."""

import shutil
import uuid

import pytest

from tests.interop.callers import CALLERS, JS_V03_REST, UPSTREAMS
from tests.interop.views import assemble
from tests.support.processes import Gateway, Server, free_port

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log off; client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
  server {{
    listen 127.0.0.1:{port};
    location / {{ proxy_pass {target}; proxy_http_version 1.1; proxy_buffering off; }}
  }}
}}
"""
WHOLE = "before, during and after"


@pytest.fixture(scope="module", params=UPSTREAMS, ids=str)
def behind_nginx(request, agents, tmp_path_factory):
    agent, folder, port = agents[request.param], tmp_path_factory.mktemp("nginx"), free_port()
    (folder / "nginx.conf").write_text(NGINX.format(port=port, target=agent.url))
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    with (
        Server([program, "-p", folder, "-e", "stderr", "-c", "nginx.conf"], port, folder) as nginx,
        Gateway(folder, {"agents": {"a": {"url": nginx.url}}}) as gateway,
    ):
        yield agent, nginx, gateway


@pytest.mark.parametrize("kind", CALLERS, ids=str)
def test_a_caller_finishes_its_task_through_a_restart_and_the_agent_sees_one_send(kind, clients, behind_nginx):
    agent, nginx, gateway = behind_nginx
    caller, context_id = clients.connect(kind, f"{gateway.url}/agents/a"), str(uuid.uuid4())
    stream, events = caller.stream("steps", contextId=context_id), []

    def read_until(text):
        while not any(text in event.text for event in events):
            events.append(next(stream))

    read_until("before")
    task_id = events[0].task_id
    nginx.kill()
    agent.release(f"{task_id}-during")
    nginx.start()
    read_until("during")
    agent.release(f"{task_id}-after")
    events += stream

    stored = caller.get(task_id)
    assert "".join(event.text for event in events) == stored.text == WHOLE
    assert kind == JS_V03_REST or assemble(events) == WHOLE  # that client drops `append`
    assert [event.status_text for event in events if event.status_text] == ["Halfway", "Nearly"]
    assert events[-1].state == "completed"
    assert caller.send("do", contextId=context_id).artifacts[0]["metadata"]["turn"] == 2
