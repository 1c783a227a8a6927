"""Real servers as child processes on loopback. Only processes started here are ever signalled."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import yaml

from tests.support.ports import free_port

ROOT = Path(__file__).resolve().parents[2]


class Server:
    """A child process that listens on `port`. It can be stopped and started again."""

    def __init__(self, command, port, folder, env=None):
        self.command = [str(word) for word in command]
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.folder = Path(folder)
        self.env = env or {}
        self.log_path = self.folder / f"{port}.log"
        self.process = None

    def start(self, timeout=60):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.folder,
                env=os.environ | self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + timeout
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                socket.create_connection(("127.0.0.1", self.port), 1).close()
            except OSError:
                time.sleep(0.02)
            else:
                return self
        self.kill()
        raise RuntimeError(f"{self.command} did not start:\n{self.output()[-3000:]}")

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def output(self):
        return self.log_path.read_text(errors="replace")

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


class Redis(Server):
    """Persists to its folder, so that records survive `kill` and `start`."""

    def __init__(self, folder, *options):
        port = free_port()
        folder = Path(folder, f"redis-{port}")
        folder.mkdir()
        command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--appendonly", "yes", *options]
        super().__init__(command, port, folder)
        self.url = f"redis://127.0.0.1:{port}/0"


class Gateway(Server):
    """`a2a-gateway serve` on `config`, which gets free ports and is anonymous unless it says otherwise."""

    def __init__(self, folder, config, env=None, port=None):
        port, admin_port = port or free_port(), free_port()
        self.admin_url = f"http://127.0.0.1:{admin_port}"
        self.config_path = Path(folder, f"gateway-{port}.yaml")
        self._listeners = f"127.0.0.1:{port}", f"127.0.0.1:{admin_port}"
        self.configure(config)
        super().__init__([sys.executable, "-m", "gateway", "serve", "--config", self.config_path], port, folder, env)

    def configure(self, config):
        listen, admin = self._listeners
        whole = {"listen": listen, "auth": {"anonymous": True}, **config}
        whole["admin"] = {"listen": admin, **config.get("admin", {})}
        draft = self.config_path.with_suffix(".draft")
        draft.write_text(yaml.safe_dump(whole, sort_keys=False))
        draft.replace(self.config_path)

    def log(self):
        return [json.loads(line) for line in self.output().splitlines() if line.startswith("{") and line.endswith("}")]
