"""The command line. Exit 2 is for a wrong command or configuration, and 1 for any other failure.

Each command imports what it needs, so that the quick ones stay quick.
"""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from gateway.config.schema import Config

_FILE = click.Path(path_type=Path, dir_okay=False)
_config_option = click.option("--config", "path", type=_FILE, required=True, help="The configuration file.")


@contextlib.contextmanager
def _problems_end_with(status: int, *kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        click.echo(str(error), err=True)
        sys.exit(status)


def _load(path: Path) -> "Config":
    from gateway.config.loading import ConfigError, load_config

    with _problems_end_with(2, ConfigError):
        return load_config(path)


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


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="a2a-gateway", prog_name="a2a-gateway", message="%(prog)s %(version)s")
def main() -> None:
    """Lets any A2A caller use any A2A agent, whichever version each speaks."""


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
    with _problems_end_with(2, ConfigError), _problems_end_with(1, StartError):
        command.serve(file.load() if file else _one_agent(upstream or "", listen or "127.0.0.1:8080"), file)


@main.command()
@_config_option
def validate(path: Path) -> None:
    """Report every problem in a configuration, without using the network."""
    count = len(_load(path).agents)
    click.echo(f"{path} is valid: {count} agent{'' if count == 1 else 's'}")


@main.command()
@_config_option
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
@_config_option
@click.option("--dialect", type=click.Choice(["0.2", "0.3", "1.0"]), help="Only the calls in this dialect.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
def callers(path: Path, dialect: str | None, as_json: bool) -> None:
    """Show which clients spoke which dialect to which agent in the last 30 days."""
    from gateway.commands import callers as command

    with _problems_end_with(1, command.NoRecords):
        command.callers(_load(path), dialect, as_json=as_json)


@main.command()
@click.option("--once", is_flag=True, help="Exit after the tour.")
def demo(once: bool) -> None:
    """Run a gateway, a 0.3 agent, a 1.0 agent and a token issuer on loopback, and show what passes between them."""
    from gateway.app import StartError
    from gateway.demo.running import run
    from gateway.demo.tour import Wrong

    with _problems_end_with(1, StartError, Wrong):
        run(once=once)


@main.command()
@click.argument("name")
def keygen(name: str) -> None:
    """Make an API key, and the configuration lines for its hash."""
    import json

    from gateway.auth.keys import generate_key

    if not name.strip():
        raise click.BadParameter("name the caller, such as helpdesk", param_hint="NAME")
    key, digest = generate_key()
    click.echo(f"Give this key to the caller. It is not stored, and cannot be shown again:\n\n    {key}\n")
    click.echo("Add this line under `auth.api_keys`, with the caller's scopes:\n")
    click.echo(f'    - {{name: {json.dumps(name)}, sha256: "{digest}", scopes: []}}')
