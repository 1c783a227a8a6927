"""`check`: tries what a configuration depends on, by the code that a running gateway uses.

It sends no message, leaves no file, and prints no secret. Only what is known to be wrong fails: what cannot be tried
without a user or a call is `partly`.
"""

import asyncio
import importlib.util
import re
from collections import Counter

import click

from gateway.agents.directory import Agents
from gateway.commands import stores
from gateway.commands.check.agents import try_agent
from gateway.commands.check.identity import try_issuers
from gateway.commands.check.store import try_store
from gateway.commands.check.trial import Finding, Row, Trial
from gateway.commands.output import table
from gateway.config.schema import Config
from gateway.outbound.client import Client

_COLOURS = {"ok": "green", "partly": "yellow", "FAIL": "red"}
# A URL's query may hold a key.
_QUERY = re.compile(r"\?[^\s=]+=\S*?(?=[:;,]?(\s|$))")


def check(config: Config, seconds: float) -> bool:
    """Print the table, and say whether nothing failed. `seconds` bounds each try."""
    stores.silence_log()
    rows = asyncio.run(_try_all(config, seconds))
    cells = [("RESULT", "PART", "FOUND")]
    for part, finding in rows:
        cells.append((finding.result, part, _QUERY.sub("?...", finding.text)))
        cells += [("", "", f"-> {finding.remedy}")] if finding.remedy else []
    for (result, *_), line in zip(cells, table(cells), strict=True):
        click.echo(click.style(result, fg=_COLOURS.get(result), bold=True) + line[len(result) :])
    counts = Counter(finding.result for _, finding in rows)
    click.echo(f"\n{counts['ok']} ok, {counts['partly']} partly tried, {counts['FAIL']} failed. No message was sent.")
    return not counts["FAIL"]


async def _try_all(config: Config, seconds: float) -> list[Row]:
    async with Client() as http:
        trial = Trial(config, http, seconds)
        agents = Agents(config, http).by_name.values()
        parts = await asyncio.gather(try_store(trial), try_issuers(trial), *(try_agent(trial, it) for it in agents))
    if config.tracing.otlp_endpoint and not importlib.util.find_spec("opentelemetry"):
        parts.append([("tracing", Finding("FAIL", "its libraries are missing", "Install a2a-gateway[tracing]."))])
    return [row for rows in parts for row in rows]
