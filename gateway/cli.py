"""The command line: each command's options, and its exit code. `commands` does the work.

Exit 2 is for a wrong command or configuration, and 1 for any other failure. Each command imports what it needs, so
that `--help` and the quick ones do not wait for the whole gateway to load.
"""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from gateway.protocol.operations import Operation

if TYPE_CHECKING:
    from gateway.commands.records.owners import Item
    from gateway.config.schema import Config

_MAX_TOKEN_BYTES = 1 << 20  # more than any header that the gateway would read
_FILE = click.Path(path_type=Path, dir_okay=False)
_DIALECT = click.Choice(["0.2", "0.3", "1.0"])
_CALLER_HELP = "A token's subject, or an API key's name."
_config = click.option("--config", "path", type=_FILE, required=True, help="The configuration file.")
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_task = click.option("--task", metavar="ID", help="A task's id.")
_context = click.option("--context", metavar="ID", help="A context's id, or the name that its caller chose.")
_issuer = click.option(
    "--issuer", help="The caller's issuer, Entra tenant id or `api_key`. Default: the only one that is configured."
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="a2a-gateway", prog_name="a2a-gateway", message="%(prog)s %(version)s")
def main() -> None:
    """Lets any A2A caller use any A2A agent, whichever version each speaks."""


@contextlib.contextmanager
def _exit_with(status: int, *kinds: type[Exception]) -> Iterator[None]:
    """An error of these kinds is printed without a traceback, and ends the process."""
    try:
        yield
    except kinds as error:
        click.echo(str(error), err=True)
        sys.exit(status)


def _load(path: Path) -> "Config":
    from gateway.config.loading import ConfigError, load_config

    with _exit_with(2, ConfigError):
        return load_config(path)


def _load_as_served(path: Path) -> "Config":
    """Load as `serve` does: an invalid file in `agents_dir` drops only its own agents. For read-only commands."""
    from gateway.config import loading

    with _exit_with(2, loading.ConfigError):
        loaded = loading.load(path)
    for problem in loaded.problems:
        click.echo(f"Left out: {problem}", err=True)
    return loaded.config


def _one_agent(upstream: str, listen: str) -> "Config":
    from pydantic import ValidationError

    from gateway.config.schema import Config
    from gateway.config.values import is_loopback

    try:
        config = Config.model_validate(
            {"listen": listen, "auth": {"anonymous": True}, "agents": {"default": {"url": upstream}}}
        )
    except ValidationError as error:
        problem = error.errors()[0]
        option = "--listen" if problem["loc"][0] == "listen" else "--upstream"
        raise click.BadParameter(str(problem["ctx"]["error"]), param_hint=option) from None
    if not is_loopback(config.listen.host):
        message = "--upstream admits everyone, so it serves loopback only; use --config for any other address"
        raise click.BadParameter(message, param_hint="--listen")
    return config


@main.command()
@click.option("--config", "path", type=_FILE, help="The configuration file; reloaded when it changes.")
@click.option("--upstream", metavar="URL", help="Instead of a file: one agent, anonymous callers, loopback only.")
@click.option("--listen", metavar="HOST:PORT", help="With --upstream. Default: 127.0.0.1:8080.")
def serve(path: Path | None, upstream: str | None, listen: str | None) -> None:
    """Run the gateway."""
    if (path is None) == (upstream is None):
        raise click.UsageError("Give either --config FILE or --upstream URL.")
    if path and listen:
        raise click.UsageError("--listen goes with --upstream. With --config, set `listen` in the file.")
    from gateway.app import StartError
    from gateway.commands import serve as command
    from gateway.commands.reloading import ConfigFile
    from gateway.config.loading import ConfigError

    file = ConfigFile(path) if path else None
    with _exit_with(2, ConfigError), _exit_with(1, StartError):
        command.serve(file.load() if file else _one_agent(upstream or "", listen or "127.0.0.1:8080"), file)


@main.command()
@click.option("--once", is_flag=True, help="Exit after the tour.")
def demo(once: bool) -> None:
    """Run a gateway, a 0.3 agent, a 1.0 agent and a token issuer on loopback, and show what passes between them."""
    from gateway.app import StartError
    from gateway.demo.running import run
    from gateway.demo.tour import TourFailed

    with _exit_with(1, StartError, TourFailed):
        run(once=once)


@main.command()
@_config
@click.option("--no-secrets", is_flag=True, help="For a pull request: needs no named file, variable, hook or extra.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def validate(path: Path, no_secrets: bool, as_json: bool) -> None:
    """Report every problem in a configuration, and every rule that can never match, without using the network."""
    from gateway.commands import validate as command

    sys.exit(0 if command.validate(path, secrets=not no_secrets, as_json=as_json) else 2)


@main.command()
@_config
@click.option(
    "--timeout",
    type=click.FloatRange(0, 3600, min_open=True),
    default=15,
    metavar="SECONDS",
    help="How long each try may take. Default: 15.",
)
def check(path: Path, timeout: float) -> None:
    """Try the store, each issuer, each credential and each agent's card. No message is sent."""
    from gateway.commands import check as command

    sys.exit(0 if command.check(_load(path), timeout) else 1)


@main.command()
@click.argument("name")
def keygen(name: str) -> None:
    """Make an API key, and the configuration lines for its hash."""
    from gateway.auth.keys import generate_key

    if not name.strip():
        raise click.BadParameter("name the caller, such as helpdesk", param_hint="NAME")
    key, digest = generate_key()
    click.echo(f"Give this key to the caller. It is not stored, and cannot be shown again:\n\n    {key}\n")
    click.echo("Add this line under `auth.api_keys`, with the caller's scopes:\n")
    click.echo(f'    - {{name: {json.dumps(name)}, sha256: "{digest}", scopes: []}}')


@main.command()
@_config
@click.option("--agent", metavar="ID", help="The agent's id. Default: the default agent.")
@click.option(
    "--method",
    type=click.Choice([operation.value for operation in Operation], case_sensitive=False),
    default=Operation.SEND.value,
    metavar="NAME",
    help="The method, by its 1.0 name. Default: SendMessage.",
)
@click.option("--dialect", type=_DIALECT, default="1.0", help="The caller's. Default: 1.0.")
@click.option("--with-webhook", is_flag=True, help="The send carries a webhook.")
@click.option("--with-task", is_flag=True, help="The send names a task.")
@click.option(
    "--token-file", type=click.File("rb"), default="-", help="Holds the token or API key. Default: standard input."
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
def explain(
    path: Path,
    agent: str | None,
    method: str,
    dialect: str,
    with_webhook: bool,
    with_task: bool,
    token_file: BinaryIO,
    as_json: bool,
) -> None:
    """Say what a token or API key would get, and which rule decides. Exits with 1 for a refusal."""
    from gateway.commands import explain as command

    config = _load_as_served(path)
    if token_file.isatty():
        shown = click.prompt("Token or API key", default="", show_default=False, hide_input=True, err=True).encode()
    else:
        shown = token_file.read(_MAX_TOKEN_BYTES)
    question = command.Question(command.read_token(shown), agent, Operation(method), dialect, with_webhook, with_task)
    sys.exit(0 if command.explain(config, question, as_json=as_json) else 1)


def _item(agent_id: str, task: str | None, context: str | None) -> "Item":
    from gateway.commands.records.owners import Item

    if bool(task) == bool(context):
        raise click.UsageError("Give either --task or --context.")
    return Item(agent_id, "task" if task else "context", task or context or "")


@main.command()
@_config
@click.option("--dialect", type=_DIALECT, help="Only the calls in this dialect.")
@_json
def callers(path: Path, dialect: str | None, as_json: bool) -> None:
    """Show which clients spoke which dialect to which agent in the last 30 days."""
    from gateway.commands import callers as command

    command.callers(_load_as_served(path), dialect, as_json=as_json)


@main.command()
@_config
@click.option("--agent", "agent_id", metavar="ID", required=True, help="The agent, as callers name it.")
@_task
@_context
@click.option("--caller", help="The caller that chose the context's name.")
@_issuer
@_json
def owner(
    path: Path,
    agent_id: str,
    task: str | None,
    context: str | None,
    caller: str | None,
    issuer: str | None,
    as_json: bool,
) -> None:
    """Show who owns a task or context."""
    from gateway.commands.records import owners
    from gateway.commands.records.deployment import identify, run

    item, config = _item(agent_id, task, context), _load_as_served(path)
    named = identify(config, caller, issuer, former=True) if caller else None
    run(config, lambda it: owners.owner(it, item, named), as_json=as_json)


@main.command()
@_config
@click.option("--from", "giver", metavar="CALLER", help="The present owner.")
@click.option("--from-issuer", metavar="ISSUER", help="Its issuer, which may have left the configuration.")
@click.option("--to", "recipient", metavar="CALLER", required=True, help="The new owner.")
@click.option("--to-issuer", metavar="ISSUER", help="Its issuer. Default for both: the only one that is configured.")
@click.option("--agent", "agent_ids", metavar="ID", multiple=True, help="The item's agent. With --all, as in `forget`.")
@_task
@_context
@click.option("--all", "everything", is_flag=True, help="All of the present owner's records, at every agent.")
@_json
def give(
    path: Path,
    giver: str | None,
    from_issuer: str | None,
    recipient: str,
    to_issuer: str | None,
    agent_ids: tuple[str, ...],
    task: str | None,
    context: str | None,
    everything: bool,
    as_json: bool,
) -> None:
    """Give a task, a context with its tasks, or all of a caller's records to another caller."""
    from gateway.commands.records import giving
    from gateway.commands.records.deployment import identify, run

    config = _load(path)
    source = identify(config, giver, from_issuer, "--from-issuer", former=True) if giver else None
    target = identify(config, recipient, to_issuer, "--to-issuer")
    if source == target:
        raise click.UsageError("--from and --to name the same caller.")
    if everything and source and not (task or context):
        run(config, lambda it: giving.give_all(it, source, target, agent_ids), as_json=as_json)
    elif not everything and len(agent_ids) == 1:
        item = _item(agent_ids[0], task, context)
        run(config, lambda it: giving.give_one(it, item, source, target), as_json=as_json)
    else:
        raise click.UsageError("Give one --agent with a --task or a --context, or else --all with --from.")


@main.command()
@_config
@click.option("--caller", required=True, help=_CALLER_HELP)
@_issuer
@click.option("--agent", "agent_ids", metavar="ID", multiple=True, help='One behind "*" that it used only under 0.1.0.')
@click.option("--yes", is_flag=True, help="Do not ask first.")
@_json
def forget(path: Path, caller: str, issuer: str | None, agent_ids: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Take all of a caller's records from it, and delete its names, task lists and webhooks."""
    from gateway.commands.records import giving
    from gateway.commands.records.deployment import identify, run

    config = _load(path)
    named = identify(config, caller, issuer, former=True)
    if not yes:
        click.confirm(f"Forget {named} for good?", abort=True, err=True)
    run(config, lambda it: giving.forget(it, named, agent_ids), as_json=as_json)


@main.command()
@_config
@click.option("--caller", help=_CALLER_HELP)
@click.option("--client", help="A client id. With --caller, the client that the caller uses.")
@_issuer
@click.option("--agent", "agent_id", metavar="ID", help="Only this agent's quotas.")
@_json
def quota(
    path: Path, caller: str | None, client: str | None, issuer: str | None, agent_id: str | None, as_json: bool
) -> None:
    """Show how much of its quotas a caller or a client has used."""
    from gateway.commands.records import quotas
    from gateway.commands.records.deployment import identify, run

    config = _load_as_served(path)
    named_caller, named_client = (identify(config, name, issuer) if name else None for name in (caller, client))
    run(config, lambda it: quotas.quota(it, named_caller, named_client, agent_id), as_json=as_json)


@main.command("copy-store")
@_config
@click.option(
    "--from",
    "folder",
    type=click.Path(path_type=Path, file_okay=False),
    help="The folder of the SQLite file. Default: `state_dir`.",
)
@_json
def copy_store(path: Path, folder: Path | None, as_json: bool) -> None:
    """Copy a SQLite store into the configuration's Redis."""
    from gateway.commands.records import copying
    from gateway.commands.records.deployment import run

    config = _load(path)
    if not config.redis:
        raise click.UsageError("The configuration has no `redis` section to copy into. Add it first.")
    run(config, lambda it: copying.copy_store(it, folder), as_json=as_json)
