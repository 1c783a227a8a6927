"""The files in `examples/`, as shipped and as pointed at the stand-ins."""

import re

import yaml

from tests.interop.wire import api_key
from tests.support.issuer import CLIENT_ID, CLIENT_SECRET, TENANT
from tests.support.processes import ROOT, free_port
from tests.vendors import qraptor

EXAMPLES = ROOT / "examples"
ENVIRONMENT = {
    "TENANT_ID": TENANT,
    "CLIENT_ID": CLIENT_ID,
    "CLIENT_SECRET": CLIENT_SECRET,
    "QRAPTOR_AGENT_ID": qraptor.AGENT_ID,
    "QRAPTOR_KEY": qraptor.KEY,
    "HELPDESK_SHA256": api_key("helpdesk")[1]["sha256"],
    "FINANCE_SHA256": api_key("finance")[1]["sha256"],
}


def on_loopback(name, origins):
    """An example's configuration with each of `origins` replaced, and the options that start a gateway on it."""
    port = free_port()
    text = (EXAMPLES / name).read_text()
    for origin, local in (origins | {"https://agents.example.com": f"http://127.0.0.1:{port}"}).items():
        assert origin in text
        text = text.replace(origin, local)
    assert set(re.findall(r"https?://([^:/\s]+)", text)) == {"127.0.0.1"}
    config = yaml.safe_load(text)
    del config["listen"]
    return config, {"port": port, "env": ENVIRONMENT}
