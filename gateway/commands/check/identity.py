"""Trying the issuers and the credentials."""

import asyncio

from gateway.agents.agent import Agent
from gateway.auth.authenticator import Authenticator
from gateway.commands.check.trial import Finding, Row, Trial, sentence
from gateway.config.credentials import OAuthClient
from gateway.credentials.vendor import VendorCredential
from gateway.outbound.fetching import FetchError
from gateway.protocol.errors import GatewayError


async def try_issuers(trial: Trial) -> list[Row]:
    authenticator = Authenticator(trial.config.auth, trial.http)
    try:
        async with asyncio.timeout(trial.seconds):
            problems = await authenticator.check()
    except TimeoutError:
        late = FetchError(
            f"no keys within {trial.seconds:g} s", "check the URL, and that the gateway may connect to it"
        )
        problems = {name: None if healthy else late for name, healthy in authenticator.health().items()}
    introspecting = {entry.issuer for entry in trial.config.auth.issuers if entry.introspection}
    rows = []
    for name, problem in problems.items():
        if problem:
            rows.append(("issuer", Finding("FAIL", f"{name}: {problem.cause}", sentence(problem.remedy))))
        else:
            works = "answers introspection" if name in introspecting else "serves its keys"
            rows.append(("issuer", Finding("ok", f"{name} {works}")))
    return rows


async def try_credential(trial: Trial, agent: Agent) -> list[Row]:
    if agent.config.credentials.type == "none":
        return []
    key = agent.config.credentials, agent.upstream.proxy
    if key not in trial.credentials:
        remedy = "Check `token_url`, and that the gateway may connect to it."
        trial.credentials[key] = asyncio.create_task(trial.bounded(lambda: _try_credential(agent), remedy))
    return [(f"credential {agent.name}", it) for it in await trial.credentials[key]]


async def _try_credential(agent: Agent) -> list[Finding]:
    config, personal = agent.config.credentials, agent.credential.personal
    try:
        await agent.credential.check()
    except GatewayError as error:
        return [Finding("FAIL", error.cause, sentence(error.remedy))]
    if isinstance(agent.credential, VendorCredential):
        why = "credentials are found; only the agent can judge their permissions"
    elif config.type == "passthrough":
        why = "it is each caller's own token"
    elif not isinstance(config, OAuthClient):
        why = "only the agent can judge it, on a guarded card or a call"
    elif personal:
        why = "the token endpoint accepts the client; a trade needs a user's token"
    else:
        return [Finding("ok", f"{config.type}: the token endpoint issues a token")]
    return [Finding("partly", f"{config.type}: {why}")]
