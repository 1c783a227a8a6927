"""The operator's hooks: building them, and running them so that one that fails or overruns refuses the call."""

import asyncio
import inspect
import logging
import pkgutil
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import NamedTuple

from gateway import hooks
from gateway.config.policy import Hook
from gateway.protocol.errors import GatewayError, Problem
from gateway.telemetry.call import CallReport

logger = logging.getLogger(__name__)


class HookError(Exception):
    """Says which hook could not be built, and why."""


class Step(NamedTuple):
    name: str
    run: Callable[..., Awaitable[None]]
    seconds: float


class Hooks(NamedTuple):
    on_call: list[Step]
    on_result: list[Step]


def build_hooks(configs: Sequence[Hook]) -> Hooks | None:
    """None if no hooks are configured. It imports the operator's code, so it must not run on the event loop."""
    built = Hooks([], [])
    for config in configs:
        try:
            hook = pkgutil.resolve_name(config.use)(**config.options)
        except Exception as error:
            raise HookError(f"the hook {config.use} cannot be made ({type(error).__name__}: {error})") from None
        methods = [getattr(hook, name, None) for name in Hooks._fields]
        if not any(methods) or not all(map(inspect.iscoroutinefunction, filter(None, methods))):
            raise HookError(f"the hook {config.use} needs `async def on_call` or `async def on_result`")
        for steps, method in zip(built, methods, strict=True):
            if method:
                steps.append(Step(config.use, method, config.timeout))
    return built if configs else None


async def run_hooks(steps: Sequence[Step], report: CallReport, *arguments: object) -> None:
    for step in steps:
        began = monotonic()
        try:
            async with asyncio.timeout(step.seconds) as limit:
                await step.run(*arguments)
        except hooks.Refuse as refusal:
            message = str(refusal) or "The call was refused by a rule of the gateway's operator."
            raise GatewayError(Problem.FORBIDDEN, message, cause=f"hook {step.name}", fault="hook_refused") from None
        except Exception as error:
            how = f"took over {step.seconds:g} s" if limit.expired() else f"raised {type(error).__name__}"
            logger.debug("the hook %s %s", step.name, how, exc_info=True)
            message = "A rule of the gateway's operator could not be applied. Try again."
            raise GatewayError(
                Problem.UNAVAILABLE, message, cause=f"hook {step.name} {how}", fault="hook_failed"
            ) from None
        finally:
            report.hook_seconds += monotonic() - began
