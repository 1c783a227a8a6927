"""Settings for cards and extensions that are refused when the configuration is loaded."""

import pytest
import yaml
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from gateway.config.files import ConfigError
from gateway.config.loading import load
from tests.cards.samples import write_key

PUBLIC = {"public_url": "https://gateway.example"}


@pytest.mark.parametrize(
    ("top", "agent", "said"),
    [
        ({"cards": {"signing_key": {"file": "good.pem"}}}, {}, "cards.signing_key: needs `public_url`"),
        ({**PUBLIC, "cards": {"signing_key": {"file": "short.pem"}}}, {}, "RSA of 2048 bits or more"),
        ({**PUBLIC, "cards": {"signing_key": [{"file": "good.pem"}, {"file": "curve.pem"}]}}, {}, "P-256"),
        ({**PUBLIC, "cards": {"signing_key": {"file": "text"}}}, {}, "give a private key in PEM"),
        ({}, {"card": {"verify": {}}}, "give either `jwks_url` or `jwks_file`"),
        ({}, {"card": {"verify": None}}, "has no value"),
        ({}, {"card": {"verify": {"jwks_url": "http://keys.example"}}}, "use https"),
        ({}, {"card": {"verify": {"jwks_file": "text"}}}, "must hold a JSON key set"),
        ({}, {"extension_methods": ["tasks/search", "get_task"]}, "extension_methods.1: an agent may read this"),
        ({}, {"headers": {"return": ["Set-Cookie"]}}, "only the gateway may set this header"),
        ({}, {"headers": {"return": ["Access-Control-Allow-Origin"]}}, "only the gateway may set this header"),
        ({}, {"headers": {"return": ["Content-Length"]}}, "the gateway writes this header itself"),
    ],
)
def test_a_bad_setting_is_refused_with_its_reason(tmp_path, top, agent, said):
    write_key(tmp_path / "good.pem")
    write_key(tmp_path / "short.pem", rsa.generate_private_key(65537, 1024))
    write_key(tmp_path / "curve.pem", ec.generate_private_key(ec.SECP256K1()))
    (tmp_path / "text").write_text("hello")
    config = {"auth": {"anonymous": True}, "agents": {"a": {"url": "https://agent.example", **agent}}, **top}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(ConfigError) as refused:
        load(tmp_path / "config.yaml")
    assert said in str(refused.value)
