"""The agents as a command that serves no call sees them."""

from gateway.agents.directory import Agents
from gateway.config.schema import Config
from gateway.outbound.client import Client


def without_hooks(config: Config, http: Client) -> Agents:
    """Hooks are the operator's own code, which such a command must neither need nor run."""
    entries = {name: entry.model_copy(update={"hooks": []}) for name, entry in config.agents.items()}
    return Agents(config.model_copy(update={"agents": entries}), http)
