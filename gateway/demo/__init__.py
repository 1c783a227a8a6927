"""A gateway, two agents and a token issuer on loopback."""
