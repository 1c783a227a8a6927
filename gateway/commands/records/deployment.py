"""What these commands share: the open store with the compiled agents, how callers are named, and the output."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import click

from gateway.agents.agent import Agent
from gateway.agents.directory import Agents
from gateway.auth.identity import owner_of
from gateway.commands import stores
from gateway.commands.entries import without_hooks
from gateway.commands.output import show
from gateway.commands.stores import Failed
from gateway.config.auth import API_KEY_ISSUER
from gateway.config.schema import Config
from gateway.outbound.client import Client
from gateway.store.contract import Store, StoreDown


class Identity(NamedTuple):
    """A caller, or a client, as the operator names it."""

    issuer: str
    name: str

    @property
    def owner(self) -> bytes:
        return owner_of(self.issuer, self.name)

    def __str__(self) -> str:
        return f"{self.name!r} of {self.issuer!r}"


class Deployment(NamedTuple):
    """The configuration, store and agents of the gateways that a command works on."""

    config: Config
    store: Store
    agents: Agents

    def agent(self, agent_id: str) -> Agent:
        if agent := self.agents.find(agent_id):
            return agent
        raise click.BadParameter(f"the configuration has no agent {agent_id!r}", param_hint="--agent")


def identify(
    config: Config, name: str, issuer: str | None, option: str = "--issuer", *, former: bool = False
) -> Identity:
    """With `former`, the issuer or API key may have left the configuration. `option` is where `issuer` was given."""
    auth, known = config.auth, config.auth.issuer_names
    found = known[0] if issuer is None and len(known) == 1 else issuer and auth.issuer_name(issuer)
    if found == API_KEY_ISSUER and not former and all(key.name != name for key in auth.api_keys):
        raise click.UsageError(f"No API key is named {name!r}.")
    if found := found or (issuer if former else None):
        return Identity(found, name)
    if not known:
        raise click.UsageError("This configuration has no `issuers` and no `api_keys`, so it knows no callers.")
    raise click.UsageError(f"Say whose name {name!r} is: {option} must be one of {', '.join(known)}.")


class Output(NamedTuple):
    """`facts` are printed as JSON, or else `lines` as text. With a `failure`, the command then exits with 1."""

    facts: object
    lines: list[str]
    failure: str = ""


def run(config: Config, command: Callable[[Deployment], Awaitable[Output]], *, as_json: bool) -> None:
    async def open_and_run() -> Output:
        stores.require_made(config)
        async with Client() as http, stores.opened(config) as store:
            return await command(Deployment(config, store, without_hooks(config, http)))

    stores.silence_log()
    try:
        output = asyncio.run(open_and_run())
    except StoreDown as error:
        raise Failed(f"The store cannot be used: {error}.") from None
    show(output.facts, output.lines, as_json=as_json)
    if output.failure:
        raise Failed(output.failure)
