"""A gateway process with named callers, and the checks that every fault must pass: one log line, and nothing left."""

import asyncio
import contextlib
import hashlib
import json
import os
import re
import signal
import socket
import struct
import uuid
from collections import Counter
from pathlib import Path

import aiohttp
import pytest
import pytest_asyncio

from tests.support.processes import Gateway
from tests.support.upstream import Reply, ask, rpc, send, until

CALLERS = ("alice", "bob", "carol", "dave")
MIB = 1 << 20

# For a module whose tests share one gateway.
shared_loop = pytest.mark.asyncio(loop_scope="module")
shared = pytest_asyncio.fixture(scope="module", loop_scope="module")


def keyed(*callers):
    """The `auth` section. A caller's key is `key-NAME`."""
    return {"api_keys": [{"name": it, "sha256": hashlib.sha256(f"key-{it}".encode()).hexdigest()} for it in callers]}


def get_task(task_id):
    return rpc("GetTask", {"id": task_id})


def facts(reply):
    """The details of a JSON-RPC error of either version."""
    data = reply.error["data"]
    return {"reason": data[0]["reason"], **data[0]["metadata"]} if isinstance(data, list) else data


def summary(reply):
    return reply.status, facts(reply)["reason"], facts(reply).get("delivery")


def memory(server, field="VmRSS"):
    """Resident bytes of a process; `VmHWM` is their peak."""
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) * 1024


def reset(writer):
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


class Stage(Gateway):
    """`async with Stage(folder, config)`. Agents admit any of `CALLERS`, and each call has a connection of its own."""

    def __init__(self, folder, config):
        super().__init__(folder, config)
        self.command[1:3] = [str(Path(__file__).with_name("counted_gateway.py"))]
        self._peers = []

    def configure(self, config):
        self.config = {"auth": keyed(*CALLERS), **config, "defaults": {"scopes": [], **config.get("defaults", {})}}
        super().configure(self.config)

    async def __aenter__(self):
        await asyncio.to_thread(self.start)
        self.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True))
        return self

    async def __aexit__(self, *_):
        self.drop_peers()
        await self.http.close()
        self.kill()

    async def terminate(self):
        self.process.send_signal(signal.SIGTERM)
        return await self.exited()

    async def exited(self):
        return await asyncio.to_thread(self.process.wait, 60)

    async def call(self, caller, agent, body=None, path="", headers=None, **options):
        headers = {"X-API-Key": f"key-{caller}", **(headers or {})} if caller else headers
        return await ask(self.http, f"{self.url}/agents/{agent}{path}", body, headers, **options)

    async def new_task(self, caller, agent, **fields):
        return (await self.call(caller, agent, send("1.0", **fields))).result["task"]

    async def connect(self, caller=None, agent=None, body=b"", headers=None):
        """A caller on a bare socket, which has sent nothing yet."""
        peer = Peer(*await asyncio.open_connection("127.0.0.1", self.port), caller, agent, body, headers or {})
        self._peers.append(peer)
        return peer

    def drop_peers(self):
        while self._peers:
            self._peers.pop().writer.transport.abort()

    async def metric(self, name):
        """The sum of the samples whose line begins so."""
        text = (await ask(self.http, f"{self.admin_url}/metrics")).text
        values = re.findall(rf"^a2a_gateway_{re.escape(name)}.* (\S+)$", text, re.MULTILINE)
        assert values, f"there is no metric {name}"
        return sum(map(float, values))

    def reloads(self):
        return sum(line["message"].startswith("reloaded") for line in self.log())

    async def reload(self, config):
        before = self.reloads()
        self.configure(config)
        self.process.send_signal(signal.SIGHUP)
        await until(lambda: self.reloads() > before)

    async def logged(self, request_id):
        """The call's line. `at_rest` checks that no call gets a second one."""
        [line] = await until(lambda: [line for line in self.log() if line.get("request_id") == request_id])
        return line

    def _sockets(self):
        count = 0
        for entry in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                count += os.readlink(entry).startswith("socket:")
        return count

    async def _holdings(self):
        path = self.folder / f"tasks-{self.process.pid}.json"
        path.unlink(missing_ok=True)
        self.process.send_signal(signal.SIGUSR1)
        await until(path.exists)
        # The watch on the configuration's files makes an `Event.wait` twice a second.
        held = Counter(name for name in json.loads(path.read_text()) if name != "Event.wait")
        held["sockets"] = self._sockets()
        return held + Counter({name: await self.metric(name) for name in ("open_calls", "buffered_bytes")})

    async def note_rest(self):
        """Take what an idle gateway holds: the least of a few looks, since a connection may still be closing."""
        await self.metric("open_calls")  # it has finished starting once it answers
        self._rest = await self._holdings() & await self._holdings() & await self._holdings()
        self._rest["open_calls"] = self._rest["buffered_bytes"] = 0
        self._lines = len(self.log())

    async def at_rest(self):
        """No task, socket, open call or buffered byte is left, nothing crashed, and no call was logged twice."""
        left = None

        async def nothing_left():
            nonlocal left
            left = await self._holdings() - self._rest
            return not left

        with contextlib.suppress(AssertionError):
            await until(nothing_left)
        lines = self.log()[self._lines :]
        self._lines += len(lines)
        assert not left, f"the gateway still holds {dict(left)}"
        assert not [line for line in lines if line.get("traceback") or line.get("reason") == "INTERNAL_ERROR"]
        assert not [
            it for it, count in Counter(line.get("request_id") for line in self.log()).items() if it and count > 1
        ]


class Peer:
    def __init__(self, reader, writer, caller, agent, body, headers):
        self.reader, self.writer, self.request_id = reader, writer, uuid.uuid4().hex
        self.body = body if isinstance(body, bytes) else json.dumps(body).encode()
        usual = {"Host": "gateway", "X-API-Key": f"key-{caller}", "X-Request-Id": self.request_id}
        usual |= {"Content-Length": len(self.body), "Connection": "close"}
        lines = "".join(f"{name}: {value}\r\n" for name, value in (usual | headers).items() if value is not None)
        self.head = f"POST /agents/{agent} HTTP/1.1\r\n{lines}\r\n".encode("latin-1")

    def send(self, data=None):
        self.writer.write(self.head + self.body if data is None else data)
        return self

    async def rest(self):
        """All that comes until the gateway closes the connection."""
        data = b""
        async with asyncio.timeout(20):
            with contextlib.suppress(ConnectionError):
                while chunk := await self.reader.read(MIB):
                    data += chunk
        return data

    async def reply(self):
        """A reply that is not a stream."""
        head = (await asyncio.wait_for(self.reader.readuntil(b"\r\n\r\n"), 20)).decode()
        headers = dict(re.findall(r"([\w-]+): (.*)\r", head))
        body = await self.reader.readexactly(int(headers["Content-Length"]))
        return Reply(int(head.split()[1]), headers, body.decode())


@contextlib.asynccontextmanager
async def repeating(step, workers=4):
    """Runs `step` over and over meanwhile. Yields `more(count)`, which waits for that many further steps."""
    done, stop = 0, False

    async def work():
        nonlocal done
        while not stop:
            await step()
            done += 1
            await asyncio.sleep(0.005)

    async def more(count):
        goal = done + count
        await until(lambda: done >= goal, 60)

    async with asyncio.TaskGroup() as group:
        for _ in range(workers):
            group.create_task(work())
        yield more
        stop = True
