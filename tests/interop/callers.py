"""A released SDK client in a process of its own, behind methods that are the same for both versions."""

import contextlib
import json
import subprocess
import threading
import uuid
from typing import NamedTuple

from tests.interop import views
from tests.interop.environments import command

JSONRPC, REST = "JSONRPC", "HTTP+JSON"


class Kind(NamedTuple):
    sdk: str
    binding: str

    @property
    def version(self):
        return self.sdk[-3:]

    def __str__(self):
        return f"{self.sdk}-{'rest' if self.binding == REST else 'jsonrpc'}"


PYTHON_V03, PYTHON_V03_REST = Kind("python-0.3", JSONRPC), Kind("python-0.3", REST)
PYTHON_V10, PYTHON_V10_REST = Kind("python-1.0", JSONRPC), Kind("python-1.0", REST)
JS_V03, JS_V03_REST = Kind("js-0.3", JSONRPC), Kind("js-0.3", REST)
JS_V10, JS_V10_REST = Kind("js-1.0", JSONRPC), Kind("js-1.0", REST)
PYTHON_CALLERS = [PYTHON_V03, PYTHON_V03_REST, PYTHON_V10, PYTHON_V10_REST]
CALLERS = [*PYTHON_CALLERS, JS_V03, JS_V03_REST, JS_V10, JS_V10_REST]
UPSTREAMS = [PYTHON_V03, PYTHON_V10, PYTHON_V10_REST]


class SdkError(Exception):
    """What the SDK raised: its class and bases by name, and the JSON-RPC code or HTTP status if it kept one."""

    def __init__(self, types, message, code, status):
        super().__init__(f"{types[0]}: {message}")
        self.types, self.code, self.status = types, code, status


class ClientProcess:
    """Serves any number of callers, one command at a time."""

    def __init__(self, sdk):
        self._process = subprocess.Popen(command(sdk, "client"), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._turn = threading.Lock()

    def ask(self, name, method, params):
        with self._turn:
            self._process.stdin.write(json.dumps([name, method, params]).encode() + b"\n")
            self._process.stdin.flush()
            line = self._process.stdout.readline()
        assert line, "the SDK's process ended"
        answer = json.loads(line)
        if "error" in answer:
            raise SdkError(**answer["error"])
        return answer["result"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()


class Caller:
    """Finds the agent by its card at `url`. A subclass supplies its version's spellings."""

    def __init__(self, process, kind, url, token=None, scheme="bearer", private_card=False):
        self.kind, self.version = kind, kind.version
        self._process, self._name = process, str(uuid.uuid4())
        card_headers = {"Authorization": f"Bearer {token}"} if private_card else {}
        # The JavaScript SDKs resolve the card's path against the URL, so it needs its trailing slash.
        options = {"url": f"{url}/", "binding": kind.binding, "token": token, "scheme": scheme}
        self.card = self.call("connect", options | {"card_headers": card_headers})

    def call(self, method, params=None):
        return self._process.ask(self._name, method, params or {})

    def _events(self, method, params):
        handle = self.call(method, params)
        while event := self._process.ask(self._name, "next", handle):
            yield self.read(event)

    def _send_params(self, text, parts=(), wait=True, webhook=None, **fields):
        message = {"messageId": str(uuid.uuid4()), **fields}
        return self.write_send(message, [{"text": text}, *parts], wait, webhook)

    def send(self, text, **options):
        """Options: more `parts`, `wait`, a `webhook`, and any field of the message."""
        return self.read(self.call("SendMessage", self._send_params(text, **options)))

    def stream(self, text, **options):
        return self._events("SendStreamingMessage", self._send_params(text, **options))

    def subscribe(self, task_id):
        return self._events("SubscribeToTask", {"id": task_id})

    def get(self, task_id, **params):
        return self.read_task(self.call("GetTask", {"id": task_id, **params}))

    def cancel(self, task_id):
        return self.read_task(self.call("CancelTask", {"id": task_id}))


class CallerV03(Caller):
    read = read_task = staticmethod(views.read_v0_3)

    def write_send(self, message, parts, wait, webhook):
        message = {"kind": "message", "role": "user", "parts": [*map(views.write_part_v0_3, parts)], **message}
        configuration = {"blocking": wait} | ({"pushNotificationConfig": self._config(webhook)} if webhook else {})
        return {"message": message, "configuration": configuration}

    def _config(self, webhook):
        if proof := webhook.get("authentication"):
            return webhook | {"authentication": {"schemes": [proof["scheme"]], "credentials": proof["credentials"]}}
        return webhook

    def _flat(self, config):
        return {"taskId": config["taskId"], **config["pushNotificationConfig"]}

    def set_webhook(self, task_id, webhook):
        params = {"taskId": task_id, "pushNotificationConfig": self._config(webhook)}
        return self._flat(self.call("CreateTaskPushNotificationConfig", params))

    def get_webhook(self, task_id, name):
        return self._flat(self.call("GetTaskPushNotificationConfig", {"id": task_id, "pushNotificationConfigId": name}))

    def list_webhooks(self, task_id):
        return [self._flat(config) for config in self.call("ListTaskPushNotificationConfigs", {"id": task_id})]

    def delete_webhook(self, task_id, name):
        self.call("DeleteTaskPushNotificationConfig", {"id": task_id, "pushNotificationConfigId": name})


class CallerV10(Caller):
    read = staticmethod(views.read_v1_0)

    def read_task(self, task):
        return self.read({"task": task})

    def write_send(self, message, parts, wait, webhook):
        configuration = {"returnImmediately": not wait} | ({"taskPushNotificationConfig": webhook} if webhook else {})
        return {"message": {"role": "ROLE_USER", "parts": parts, **message}, "configuration": configuration}

    def set_webhook(self, task_id, webhook):
        return self.call("CreateTaskPushNotificationConfig", {"taskId": task_id, **webhook})

    def get_webhook(self, task_id, name):
        return self.call("GetTaskPushNotificationConfig", {"taskId": task_id, "id": name})

    def list_webhooks(self, task_id):
        return self.call("ListTaskPushNotificationConfigs", {"taskId": task_id}).get("configs", [])

    def delete_webhook(self, task_id, name):
        self.call("DeleteTaskPushNotificationConfig", {"taskId": task_id, "id": name})


class Clients(contextlib.ExitStack):
    """One process for each SDK, started when it is first needed."""

    def __init__(self):
        super().__init__()
        self._processes = {}

    def connect(self, kind, url, **options):
        if kind.sdk not in self._processes:
            self._processes[kind.sdk] = self.enter_context(ClientProcess(kind.sdk))
        return (CallerV03 if kind.version == "0.3" else CallerV10)(self._processes[kind.sdk], kind, url, **options)
