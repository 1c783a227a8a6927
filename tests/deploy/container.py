"""Runs what a container would, with no engine: its paths move under a folder, its ports and URLs to loopback."""

import asyncio
import contextlib
import re
import sys
from pathlib import Path

import yaml

from tests.support.processes import Server, free_port
from tests.telemetry.peers import V1, send


class Container:
    def __init__(self, root):
        self.root = root
        self.ports = {}

    def path(self, inside):
        return self.root / Path(inside).relative_to("/")

    def write(self, inside, text):
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)

    def url(self, port):
        return f"http://127.0.0.1:{self.ports[port]}"

    def moved(self, text):
        """`text` with the folders that the image and the manifests use."""
        return re.sub(r"(?<![\w/.])/(?:etc|opt|src|var)\b", lambda match: f"{self.root}{match[0]}", text)

    def configure(self, inside, text, agent, issuer=None):
        """Write a configuration in which every peer is one of the test's own."""
        config = yaml.safe_load(self.moved(text))
        for listener in (config, config["admin"]):
            host, port = listener["listen"].split(":")
            assert host == "0.0.0.0", "nothing outside the container could connect"
            listener["listen"] = f"127.0.0.1:{self.ports.setdefault(int(port), free_port())}"
        for entry in config["auth"].get("issuers", []):
            entry["issuer"] = issuer.url
        for entry in config["agents"].values():
            if "://" in entry["url"]:
                entry["url"] = f"{agent.url}/"
        peers = yaml.safe_dump({key: value for key, value in config.items() if key != "public_url"})
        assert set(re.findall(r"://([^:/\s]+)", peers)) <= {"127.0.0.1"}
        self.write(inside, yaml.safe_dump(config))
        return config

    @contextlib.asynccontextmanager
    async def running(self, arguments, port, env=None, entry_point=(sys.executable, "-m", "gateway")):
        server = Server([*entry_point, *map(self.moved, arguments)], self.ports[port], self.root, env)
        await asyncio.to_thread(server.start)
        try:
            yield server
        finally:
            server.kill()
            print(server.output()[-4000:])


async def echo(http, url, headers):
    """Send a message and return the text that comes back."""
    async with http.post(url, json=send("hello"), headers=V1 | headers) as response:
        reply = await response.json()
    assert "result" in reply, reply
    return reply["result"]["task"]["artifacts"][0]["parts"][0]["text"]
