"""The demo from start to end: the tour, and then a gateway to try until Ctrl-C."""

import asyncio
import contextlib
import json
import shlex
import signal
import urllib.request

import click
import uvloop

from gateway.demo.agents import Agent
from gateway.demo.spellings import V0_3, V1_0, Spelling
from gateway.demo.stage import Stage, open_stage
from gateway.demo.tour import tour
from gateway.demo.traffic import keep_calling


def run(*, once: bool) -> None:
    """Raises `TourFailed` if the tour does not go as it should."""
    uvloop.run(_run(once))


async def _run(once: bool) -> None:
    async with open_stage() as stage:
        show = asyncio.create_task(_show(stage, once))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, show.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await show
    if show.cancelled():
        click.echo("\nStopped.")


async def _show(stage: Stage, once: bool) -> None:
    await tour(stage)
    if not once:
        _invite(stage)
        await keep_calling(stage)


def _invite(stage: Stage) -> None:
    # If the environment names a proxy, curl uses it even for loopback.
    curl = "curl --noproxy '*'" if urllib.request.getproxies_environment().keys() & {"http", "all"} else "curl"

    def call(spelling: Spelling, agent: Agent, *, streamed: bool) -> str:
        headers = "".join(f" -H '{name}: {value}'" for name, value in spelling.headers.items())
        body = json.dumps(spelling.request("hello from curl", "m1", streamed=streamed), separators=(",", ":"))
        return (
            f'{curl} -sN {stage.url}/agents/{agent.id} -H "Authorization: Bearer $TOKEN"{headers} \\\n'
            f"    -H 'Content-Type: application/json' -d {shlex.quote(body)}"
        )

    click.secho(
        "\nThe gateway stays up. In another terminal, get a token; then send, stream, or read a card:\n", bold=True
    )
    for command in (
        f"TOKEN=$({curl} -s {stage.issuer.url}/token)",
        call(V0_3, stage.v1_0, streamed=False),
        call(V1_0, stage.v0_3, streamed=True),
        f"{curl} -s {stage.url}/agents/{stage.v1_0.id}/.well-known/agent-card.json",
    ):
        click.echo(f"  {command}\n")
    click.echo(
        f"{click.style('Console:', bold=True)} {stage.console_url}  (a few clients keep calling, in both dialects)"
    )
    click.echo("Ctrl-C ends the demo.")
