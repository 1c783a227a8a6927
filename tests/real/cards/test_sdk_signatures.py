"""The released SDKs verify the gateway's cards, and it verifies theirs. JavaScript's 0.3 SDK can do neither."""

import asyncio
import json
from pathlib import Path
from unittest import mock

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from tests.cards.samples import awkward_card, write_key
from tests.guarantees.stage import keyed
from tests.interop import environments
from tests.support.processes import free_port
from tests.support.upstream import V1, Upstream, ask

SDKS = ("python-0.3", "python-1.0", "js-1.0")
PROGRAMS = Path(__file__).parent / "programs"


def command(sdk):
    name = sdk.replace("-", "_v").replace(".", "_")
    if sdk.startswith("js"):
        return ["node", PROGRAMS / f"{name}.mjs", environments.environment(sdk)]
    packages = [environments.PACKAGES[sdk][0].replace("[http-server]", "[http-server,grpc,signing]")]
    with mock.patch.dict(environments.PACKAGES, {f"signing-{sdk}": packages}):
        return [environments.environment(f"signing-{sdk}") / "bin/python", PROGRAMS / f"{name}.py"]


async def run(sdk, *words, given=None):
    pipe = asyncio.subprocess.PIPE
    program = await asyncio.to_thread(command, sdk)
    process = await asyncio.create_subprocess_exec(*program, *words, stdin=pipe, stdout=pipe, stderr=pipe)
    output, errors = await process.communicate(json.dumps(given).encode())
    assert process.returncode == 0, errors.decode()[-3000:]
    return json.loads(output)


@pytest.mark.parametrize("scopes", [[], ["ask"]])
@pytest.mark.parametrize("sdk", SDKS)
async def test_an_sdk_verifies_the_public_card_and_the_extended_card_over_each_binding(
    sdk, scopes, start_gateway, issuer, tmp_path
):
    port, grpc_address = free_port(), f"127.0.0.1:{free_port()}"
    [key] = keyed("alice")["api_keys"]
    extended = {**awkward_card(), "name": "Extended ü"}
    async with Upstream(card=awkward_card(), answer=lambda call: call.result(extended)) as upstream:
        config = {
            "public_url": f"http://127.0.0.1:{port}",
            "grpc": {"listen": grpc_address},
            "cards": {"signing_key": write_key(tmp_path / "key.pem")},
            "auth": {**issuer.auth(), "api_keys": [{**key, "scopes": scopes}]},
            "agents": {"a": upstream.agent(scopes=scopes)},
        }
        gateway = await start_gateway(config, port=port)
        seen = await run(sdk, "verify", f"{gateway.url}/agents/a", grpc_address, "key-alice")
    public = ["public"] if sdk == "python-0.3" else ["public", "both dialects"]
    bindings = ["jsonrpc", "rest"] if sdk == "js-1.0" else ["jsonrpc", "rest", "grpc"]
    assert seen == dict.fromkeys(public, "Umsätze 😀") | dict.fromkeys(bindings, "Extended ü") | {"changed": "refused"}


@pytest.mark.parametrize("sdk", SDKS)
async def test_the_gateway_verifies_a_card_that_an_sdk_signed(sdk, start_gateway, http, tmp_path):
    key, url = ec.generate_private_key(ec.SECP256R1()), "https://agent.example/rpc"
    (tmp_path / "keys.json").write_text(json.dumps({"keys": [ECAlgorithm.to_jwk(key.public_key(), as_dict=True)]}))
    flow = {"clientCredentials": {"tokenUrl": "https://id.example/token", "scopes": {"ask": "Ask"}}}
    if sdk == "python-0.3":
        more = {"url": url, "securitySchemes": {"o": {"type": "oauth2", "flows": flow}}, "security": [{"o": ["ask"]}]}
    else:
        more = {
            "supportedInterfaces": [
                {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": it} for it in ("1.0", "0.3")
            ],
            "securitySchemes": {"o": {"oauth2SecurityScheme": {"flows": flow}}},
            "securityRequirements": [{"schemes": {"o": {"list": ["ask"]}}}],
        }
    signed = await run(sdk, "sign", write_key(tmp_path / "key.pem", key)["file"], given=awkward_card(**more))
    async with Upstream(card=signed) as honest, Upstream(card={**signed, "name": "Another"}) as changed:
        agents = {"honest": {"url": honest.url}, "changed": {"url": changed.url}}
        gateway = await start_gateway({"defaults": {"card": {"verify": {"jwks_file": "keys.json"}}}, "agents": agents})
        used, refused = [
            await ask(http, f"{gateway.url}/agents/{it}/.well-known/agent.json", None, V1) for it in agents
        ]
    assert (used.json.get("name"), refused.status) == ("Umsätze 😀", 502)
