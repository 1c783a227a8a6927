"""Cards for the tests in this folder."""

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def card(name="Revenue", description="Answers questions about sales.", skills=None, **more):
    skill = {"id": "forecast", "name": "Forecast", "description": "Predicts the next quarter.", "tags": ["finance"]}
    return {
        "name": name,
        "description": description,
        "version": "1",
        "supportedInterfaces": [{"url": "", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [skill] if skills is None else skills,
        **more,
    }


def awkward_card(**more):
    """It has all that the SDKs canonicalise differently: defaults, empty values, numbers and text beyond ASCII."""
    params = {
        "rate": 2.0,
        "tiny": 1e-7,
        "count": 3,
        "off": False,
        "none": None,
        "empty": {},
        "é": [""],
        "😀": 1,
        "ﬁ": 2,
    }
    extensions = [{"uri": "urn:a", "required": False, "params": params}, {"uri": "urn:b", "description": ""}]
    capabilities = {"extendedAgentCard": True, "stateTransitionHistory": False, "extensions": extensions}
    skills = [{"id": "s", "name": "Größe", "description": "", "tags": [], "examples": []}]
    provider = {"organization": "Example", "url": "https://example.com"}
    rest = {"capabilities": capabilities, "provider": provider, "iconUrl": "https://example.com/i.png", **more}
    return card("Umsätze 😀", "", skills, **rest)


def write_key(path, key=None):
    """A private key as an entry of `cards.signing_key`."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return {"file": str(path)}
