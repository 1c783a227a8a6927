from tests.interop.conftest import agents, clients, doors, environments, issuer, tokens

__all__ = ["agents", "clients", "doors", "environments", "issuer", "tokens"]
