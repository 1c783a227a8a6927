"""What the contenders of a run share: a scratch folder, the mock upstream, Redis and a token issuer.

Contenders get the last core, one at a time; the load, the upstream and Redis share the first.
"""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from benchmarks import wire
from benchmarks.processes import CORES, Process
from gateway.demo.issuer import SigningKey
from tests.support.ports import free_port

ROOT = Path(__file__).resolve().parent.parent


class Lab:
    def __init__(self, stack: contextlib.ExitStack, mock: str) -> None:
        self._stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="a2a-bench-")))
        self.upstream_port, redis_port = free_port(), free_port()
        self.origin = f"http://127.0.0.1:{self.upstream_port}"
        # Where contenders reach the agent. A workload may put something in between.
        self.agent_scheme, self.agent_port = "http", self.upstream_port
        self.redis_url = f"redis://127.0.0.1:{redis_port}/0"
        self._key, self._curve_key = SigningKey(), ec.generate_private_key(ec.SECP256R1())
        curve_jwk = ECAlgorithm.to_jwk(self._curve_key.public_key(), as_dict=True) | {"kid": "curve", "alg": "ES256"}
        (self.folder / "jwks.json").write_bytes(wire.encode({"keys": [self._key.jwk | {"alg": "RS256"}, curve_jwk]}))
        self.token = self.sign()
        command = [sys.executable, "-m", mock, self.upstream_port, "jwks.json"]
        self.upstream = self.start(command, self.upstream_port, {"PYTHONPATH": str(ROOT)}, CORES[0])
        store = ["redis-server", "--bind", "127.0.0.1", "--port", redis_port, "--save", ""]
        self.redis = self.start(store, redis_port, {}, CORES[0])

    @property
    def agent_origin(self) -> str:
        return f"{self.agent_scheme}://127.0.0.1:{self.agent_port}"

    def sign(self, **claims: object) -> str:
        return self._key.sign(self._claims(claims))

    def sign_quickly(self, **claims: object) -> str:
        """ES256 signs in a tenth of the time of RS256. It is for callers, who are needed by the thousand."""
        return jwt.encode(self._claims(claims), self._curve_key, "ES256", {"kid": "curve"})

    def _claims(self, claims: wire.Json) -> wire.Json:
        now = int(time.time())
        usual = {"iss": self.origin, "aud": "bench", "sub": "caller@example.com", "scope": "bench.ask", "jti": "1"}
        return {**usual, "iat": now - 60, "exp": now + 7200, **claims}

    def start(self, command: Sequence[object], port: int, env: dict[str, str], core: int = CORES[-1]) -> Process:
        """A server, listening and pinned to `core`, which is stopped with the lab."""
        with _pinned(CORES):
            process = Process(command, port, self.folder, env)
            self._stack.callback(process.stop)
            process.wait_until_listening(core)
        return process


@contextlib.contextmanager
def _pinned(cores: Sequence[int]) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextlib.contextmanager
def open_lab(mock: str = "benchmarks.upstream") -> Iterator[Lab]:
    with _pinned(CORES[:1]), contextlib.ExitStack() as stack:
        yield Lab(stack, mock)
