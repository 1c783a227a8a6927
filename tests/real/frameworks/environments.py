"""The released frameworks, each installed on first use into an environment of its own under `.tools/`.

uv installs them, in seconds where pip takes minutes. A failed install is an error.
"""

import sys
from pathlib import Path

from tests.support.installs import installed
from tests.support.processes import Server, free_port

PROGRAMS = Path(__file__).parent / "programs"
UV = "uv==0.14.0"
SDK_0_3, SDK_1_0 = "a2a-sdk[http-server]==0.3.26", "a2a-sdk[http-server]==1.4.1"
# By name: the program that runs it, and its packages.
FRAMEWORKS = {
    "adk": ("with_adk", "google-adk[a2a]==2.17.1", SDK_1_0),
    "adk-0.3": ("with_adk", "google-adk[a2a]==2.17.1", SDK_0_3),
    "ag2": ("with_ag2", "ag2[a2a]==1.2.1", SDK_1_0),
    "agent-framework": ("with_agent_framework", "agent-framework-a2a==1.0.0b261112", SDK_1_0),
    "agno": ("with_agno", "agno[a2a,os]==3.1.10", SDK_0_3),
    "fasta2a-0.6": ("with_fasta2a", "fasta2a==0.6.1"),
    "fasta2a-2": ("with_fasta2a", "fasta2a==2.1.1"),
    "langgraph": ("with_langgraph", "langgraph-api==0.16.7", "langgraph-runtime-inmem==0.36.7", "langgraph==1.3.6"),
    "strands": ("with_strands", "strands-agents[a2a]==1.72.0", SDK_0_3),
}
# These agents keep no conversation: their own clients send it along.
FORGETFUL = ("ag2", "agent-framework")
_NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_API_KEY": "",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
}


def _installed(name, packages, installer):
    """The folder of a Python environment with `packages`."""

    def commands(folder):
        return [[sys.executable, "-m", "venv", "--without-pip", folder], [*installer(folder / "bin/python"), *packages]]

    return installed(f"framework-{name}", [packages, sys.version], commands)


def server(name, folder):
    """The framework's agent, not yet started. All but LangGraph also run their client, for a POST to `/ask`."""
    program, *packages = FRAMEWORKS[name]
    uv = _installed("uv", [UV], lambda python: [sys.executable, "-m", "pip", "--python", python, "install"]) / "bin/uv"
    home = _installed(name, [*packages, "uvicorn", "httpx"], lambda python: [uv, "pip", "install", "--python", python])
    port = free_port()
    return Server([home / "bin/python", PROGRAMS / f"{program}.py", port], port, folder, _NO_TELEMETRY)
