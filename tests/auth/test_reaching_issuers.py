"""An issuer behind a private CA or a proxy."""

import asyncio
import datetime
import ipaddress
import ssl

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gateway.auth.authenticator import Authenticator
from gateway.config.auth import Auth
from tests.support.issuer import AUDIENCE
from tests.support.processes import free_port


def write_lax_ca(folder):
    """A CA without `keyUsage` or key identifiers, as old scripts make them, and a server's certificate from it."""
    now, pem = datetime.datetime.now(datetime.UTC), serialization.Encoding.PEM
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))

    def certificate(name, public, extension):
        names = map(x509.Name.from_rfc4514_string, ("CN=ca", name))
        builder = x509.CertificateBuilder(*names, public, x509.random_serial_number(), now, now + datetime.timedelta(1))
        return builder.add_extension(extension, False).sign(ca_key, hashes.SHA256()).public_bytes(pem)

    (folder / "ca.pem").write_bytes(certificate("CN=ca", ca_key.public_key(), x509.BasicConstraints(True, None)))
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "server.pem").write_bytes(certificate("CN=server", key.public_key(), host) + private)


@pytest.fixture
async def private_keys_url(issuer, tmp_path):
    write_lax_ca(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "server.pem")
    app, port = web.Application(), free_port()
    app.add_routes(issuer.routes())
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=context).start()
    yield f"https://127.0.0.1:{port}/jwks"
    await runner.cleanup()


async def test_an_unknown_ca_is_named_with_its_remedy(door, issuer, private_keys_url):
    problem = (await door(issuer.auth(jwks_url=private_keys_url)).check())[issuer.url]
    assert ("certificate" in problem.cause, "`tls.ca_file`" in problem.remedy) == (True, True)


@pytest.mark.parametrize("strict", [False, True])
async def test_a_ca_that_only_newer_pythons_refuse_is_named_as_such(
    outbound, issuer, private_keys_url, tmp_path, strict
):
    auth = Auth.model_validate(issuer.auth(jwks_url=private_keys_url, tls={"ca_file": tmp_path / "ca.pem"}))
    # This flag is what Python 3.13 added to its default context.
    auth.issuers[0].tls.context.verify_flags = ssl.VERIFY_X509_STRICT if strict else ssl.VERIFY_DEFAULT
    problem = (await Authenticator(auth, outbound).check())[issuer.url]
    assert "Python 3.13" in problem.remedy if strict else problem is None


async def test_keys_are_fetched_through_the_proxy(door, issuer, private_keys_url, tmp_path):
    asked = []

    async def pipe(reader, writer):
        while chunk := await reader.read(65536):
            writer.write(chunk)
        writer.close()

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).decode())
        server = await asyncio.open_connection("127.0.0.1", int(asked[0].split()[1].rpartition(":")[2]))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, server[1]), pipe(server[0], writer))

    proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    route = {"proxy_url": f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}", "token": "s3cret"}
    gate = door(issuer.auth(jwks_url=private_keys_url, tls={"ca_file": tmp_path / "ca.pem"}, **route))
    gate.config.issuers[0].tls.context.verify_flags = ssl.VERIFY_DEFAULT
    assert (await gate.admit(issuer.token("alice", AUDIENCE, []))).caller == "alice"
    proxy.close()
    assert [(head.split()[0], "s3cret" in head) for head in asked] == [("CONNECT", False)]
