"""`validate`: every problem of a configuration, including those that `serve` would tolerate or only warn about."""

import json
from pathlib import Path

import click

from gateway.agents.hooks import HookError, build_hooks
from gateway.config.files import ConfigError, in_order
from gateway.config.loading import load
from gateway.config.values import Source


def validate(path: Path, *, secrets: bool, as_json: bool) -> bool:
    try:
        loaded = load(path, source=Source(path.parent, secrets))
    except ConfigError as error:
        agents, problems = [], error.problems
    else:
        agents, problems = list(loaded.config.agents), loaded.problems + loaded.warnings
        for name, agent in loaded.config.agents.items() if secrets else ():
            try:
                build_hooks(agent.hooks)
            except HookError as error:
                problems.append(loaded.files[loaded.entries[name].path].problem(("agents", name, "hooks"), str(error)))
        problems = in_order(problems)
    if as_json:
        listed = [{"file": str(it.file), "line": it.line, "key": it.key, "message": it.text} for it in problems]
        click.echo(json.dumps({"valid": not problems, "agents": agents, "problems": listed}, indent=2))
    elif problems:
        click.echo("\n".join(map(str, problems)), err=True)
    else:
        click.echo(f"{path} is valid: {len(agents)} agent{'' if len(agents) == 1 else 's'}")
    return not problems
