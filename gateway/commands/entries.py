"""Compiling the agents for commands that serve no calls."""

from gateway.agents.directory import Agents
from gateway.config.schema import Config
from gateway.outbound.client import Client


def without_hooks(config: Config, http: Client) -> Agents:
    """Hooks are the operator's own code, which such a command must neither need nor run."""
    entries = {name: entry.model_copy(update={"hooks": []}) for name, entry in config.agents.items()}
    return Agents(config.model_copy(update={"agents": entries}), http)
